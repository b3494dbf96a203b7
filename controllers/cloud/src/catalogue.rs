//! The instance types on offer: Azure's sizes (see `data/README.md`), and the user's own.

use std::collections::BTreeMap;

use towtank_runtime::{CPU, EPHEMERAL_STORAGE, GPU, Labels, MEMORY, PODS, Quantity, ResourceList, quantity::Format};

use crate::{CapacityType, Config, InstanceType};

const SIZES: &str = include_str!("../data/azure-sizes.csv");
const DEFAULT_DISK_GB: u32 = 128;
const DEFAULT_MAX_PODS: u32 = 250;

const MIB: i64 = 1 << 20;
const EVICTION_THRESHOLD_MIB: i64 = 750;
/// Each bracket's upper end, and the percentage of it that AKS keeps for itself.
const RESERVED_MILLICORES: [(i64, i64); 4] = [(1_000, 6), (2_000, 4), (4_000, 2), (i64::MAX, 1)];
const RESERVED_MIB: [(i64, i64); 5] = [(4 << 10, 25), (8 << 10, 20), (16 << 10, 10), (128 << 10, 6), (i64::MAX, 2)];

pub(crate) struct Catalogue {
    own: Vec<InstanceType>,
    spot_price_ratio: f64,
}

impl Catalogue {
    pub fn new(config: &Config) -> Self {
        Self { own: config.instance_types.clone(), spot_price_ratio: config.spot_price_ratio }
    }

    /// One of the user's hides a built-in size of the same name.
    pub fn find(&self, name: &str) -> Option<InstanceType> {
        let built_in = || rows().find(|row| name_of(row) == name);
        let own = self.own.iter().find(|own| own.name == name).cloned();
        own.or_else(|| self.read(built_in()?, DEFAULT_DISK_GB, DEFAULT_MAX_PODS))
    }

    pub fn all(&self, disk_gb: u32, max_pods: u32) -> Vec<InstanceType> {
        let visible = rows().filter(|row| self.own.iter().all(|own| own.name != name_of(row)));
        self.own.iter().cloned().chain(visible.filter_map(|row| self.read(row, disk_gb, max_pods))).collect()
    }

    pub fn names(&self) -> Vec<&str> {
        let mut names: Vec<&str> = rows().map(name_of).collect();
        names.extend(self.own.iter().map(|own| own.name.as_str()));
        names
    }

    fn read(&self, row: &str, disk_gb: u32, max_pods: u32) -> Option<InstanceType> {
        let columns: Vec<&str> = row.split(',').collect();
        let [name, family, series, version, cores, memory_mib, arch, gpus, gpu_name, price] = columns[..] else {
            return None;
        };
        let mut labels: Labels = [
            ("name", name),
            ("family", family),
            ("series", series),
            ("version", version),
            ("cpu", cores),
            ("memory", memory_mib),
            ("gpu-count", gpus),
            ("gpu-name", gpu_name),
            ("gpu-manufacturer", if gpu_name.is_empty() { "" } else { "nvidia" }),
        ]
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(key, value)| (format!("karpenter.azure.com/sku-{key}"), value.to_owned()))
        .collect();
        labels.insert("kubernetes.azure.com/sku-cpu", cores);
        labels.insert("kubernetes.azure.com/sku-memory", memory_mib);

        let (capacity, allocatable) = resources(cores.parse().ok()?, memory_mib.parse().ok()?);
        let counted = [
            (PODS, i64::from(max_pods)),
            (EPHEMERAL_STORAGE, i64::from(disk_gb) * 1_000_000_000),
            (GPU, gpus.parse().ok()?),
        ];
        let counted = counted.into_iter().filter(|(_, amount)| *amount > 0);
        let counted = counted.map(|(name, amount)| (name.to_owned(), Quantity::from_value(amount, Format::Decimal)));
        let price: f64 = price.parse().ok()?;
        let size = InstanceType {
            name: name.to_owned(),
            arch: arch.to_owned(),
            capacity: capacity.into_iter().chain(counted).collect(),
            allocatable,
            labels,
            prices: BTreeMap::from([
                (CapacityType::OnDemand, price),
                (CapacityType::Spot, price * self.spot_price_ratio),
            ]),
            zones: Vec::new(),
        };
        Some(size.completed())
    }
}

fn rows() -> impl Iterator<Item = &'static str> {
    SIZES.lines().skip(1)
}

fn name_of(row: &str) -> &str {
    row.split_once(',').map_or(row, |(name, _)| name)
}

/// The capacity and allocatable of a nominal size.
fn resources(cores: i64, memory_mib: i64) -> (ResourceList, ResourceList) {
    let list = |millicores, bytes| {
        let (cpu, memory) = (Quantity::from_milli(millicores), Quantity::from_value(bytes, Format::Binary));
        ResourceList::from([(CPU.to_owned(), cpu), (MEMORY.to_owned(), memory)])
    };
    let (millicores, whole_gib) = (cores * 1_000, memory_mib / 1_024 * 1_024);
    // The hypervisor keeps 7.5%.
    let bytes = whole_gib * MIB * 925 / 1_000;
    let kept_bytes = (reserved(whole_gib, &RESERVED_MIB) + EVICTION_THRESHOLD_MIB) * MIB;
    (list(millicores, bytes), list(millicores - reserved(millicores, &RESERVED_MILLICORES), bytes - kept_bytes))
}

fn reserved(amount: i64, brackets: &[(i64, i64)]) -> i64 {
    let starts = std::iter::once(0).chain(brackets.iter().map(|(end, _)| *end));
    let shares = brackets.iter().zip(starts).map(|((end, percent), start)| (amount.min(*end) - start).max(0) * percent);
    shares.sum::<i64>() / 100
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use towtank_runtime::json::json;

    use super::*;

    #[test]
    fn every_size_can_be_read() {
        let all = Catalogue::new(&Config::default()).all(128, 250);
        assert_eq!(all.len(), 105);
        assert!(all.iter().all(|size| size.check().is_ok()));
    }

    #[test]
    fn allocatable_follows_the_providers_formula() {
        let catalogue = Catalogue::new(&Config::default());
        let figures = |name| {
            let size = catalogue.find(name).unwrap();
            (size.capacity[MEMORY].value(), size.allocatable[CPU].milli(), size.allocatable[MEMORY].value())
        };
        assert_eq!(figures("Standard_D2pls_v5"), (3_972_844_748, 1_900, 2_112_670_924));
        assert_eq!(figures("Standard_D4s_v3"), (15_891_378_995, 3_860, 12_313_637_683));
        assert_eq!(figures("Standard_NC96ads_A100_v4"), (874_025_844_736, 94_940, 847_083_732_992));
    }

    #[test]
    fn a_users_type_hides_the_size_of_its_name() {
        let own = json!({"name": "Standard_D4s_v3", "capacity": {"cpu": 4, "memory": "1Gi"}, "prices": {"spot": 1}});
        let catalogue = Catalogue::new(&Config::deserialize(&json!({"instanceTypes": [own]})).unwrap());
        assert_eq!(catalogue.find("Standard_D4s_v3").unwrap().allocatable[CPU].milli(), 4_000);
        assert_eq!(catalogue.all(128, 250).len(), 105);
    }
}
