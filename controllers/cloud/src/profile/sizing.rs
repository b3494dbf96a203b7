//! What every cloud needs to turn a row of its catalogue into a size.

use std::collections::BTreeMap;

use towtank_runtime::{
    CPU, EPHEMERAL_STORAGE, Labels, MEMORY, PODS, Quantity, ResourceList, Resources, quantity::Format,
};

use crate::{CapacityType, InstanceType};

pub const MIB: i64 = 1 << 20;
pub const GIB: i64 = 1 << 30;
/// The kubelet's `memory.available`, on all three clouds.
pub const EVICTION_THRESHOLD: i64 = 100 * MIB;
/// Of EKS and GKE. Each bracket has its upper end, and what is kept of it in hundredths of a percent.
pub const RESERVED_MILLICORES: [(i64, i64); 4] = [(1_000, 600), (2_000, 100), (4_000, 50), (i64::MAX, 25)];

/// What a kubelet keeps of an amount.
pub fn reserved(amount: i64, brackets: &[(i64, i64)]) -> i64 {
    let starts = std::iter::once(0).chain(brackets.iter().map(|(end, _)| *end));
    let shares = brackets.iter().zip(starts).map(|((end, share), start)| (amount.min(*end) - start).max(0) * share);
    shares.sum::<i64>() / 10_000
}

pub fn columns<const N: usize>(row: &str) -> Option<[&str; N]> {
    row.split(',').collect::<Vec<_>>().try_into().ok()
}

/// Those with a value.
pub fn labels(prefix: &str, values: &[(&str, &str)]) -> Labels {
    values
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(key, value)| ([prefix, key].concat(), (*value).to_owned()))
        .collect()
}

/// Millicores and bytes: as sold, as the kubelet finds them, and as it offers them.
pub struct Amounts {
    pub nominal: [i64; 2],
    pub capacity: [i64; 2],
    pub allocatable: [i64; 2],
    pub pods: i64,
    /// Capacity and allocatable.
    pub disk: [Quantity; 2],
}

/// A disk of which the kubelet keeps a tenth, and some bytes more.
pub fn disk(bytes: i64, kept: i64) -> [Quantity; 2] {
    [bytes, (bytes - bytes / 10 - kept).max(0)].map(|bytes| Quantity::from_value(bytes, Format::Binary))
}

impl Amounts {
    /// `prices` are on-demand and spot. One that is empty is unknown.
    pub fn size(
        self,
        name: &str,
        arch: &str,
        devices: &[(&str, i64)],
        labels: Labels,
        prices: [&str; 2],
    ) -> InstanceType {
        let list = |[cpu, memory]: [i64; 2], disk: Quantity| -> ResourceList {
            let counted = [(CPU, cpu), (MEMORY, memory.max(0)), (PODS, self.pods)].into_iter();
            let all = counted.chain(devices.iter().copied().filter(|(_, count)| *count > 0));
            let all = all.map(|(name, amount)| (name.to_owned(), Resources::quantity(name, amount)));
            all.chain([(EPHEMERAL_STORAGE.to_owned(), disk)]).collect()
        };
        let prices = [CapacityType::OnDemand, CapacityType::Spot].into_iter().zip(prices);
        InstanceType {
            name: name.to_owned(),
            arch: arch.to_owned(),
            nominal: Some(self.nominal),
            capacity: list(self.capacity, self.disk[0]),
            allocatable: list(self.allocatable, self.disk[1]),
            labels,
            prices: prices.filter_map(|(kind, price)| Some((kind, price.parse().ok()?))).collect::<BTreeMap<_, _>>(),
            ..InstanceType::default()
        }
    }
}
