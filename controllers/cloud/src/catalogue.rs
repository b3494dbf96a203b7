//! The instance types on offer: the clouds' own sizes (see `data/README.md`), and the user's.

use std::collections::BTreeMap;

use crate::{
    CapacityType, Config, InstanceType, NodeSettings, PROFILES, Profile, Provider,
    profile::{PLAIN, PoolSettings},
};

pub(crate) struct Catalogue {
    own: Vec<InstanceType>,
    prices: BTreeMap<String, BTreeMap<CapacityType, f64>>,
    spot_price_ratio: Option<f64>,
}

/// Where a catalogue has no spot price. It is this project's own figure.
const SPOT_PRICE_RATIO: f64 = 0.2;

impl Catalogue {
    pub fn new(config: &Config) -> Self {
        Self {
            own: config.instance_types.clone(),
            prices: config.prices.clone(),
            spot_price_ratio: config.spot_price_ratio,
        }
    }

    /// One of the user's hides a built-in size of the same name, and is plain.
    pub fn seller_of(&self, name: &str) -> Option<&'static Profile> {
        match self.own.iter().any(|own| own.name == name) {
            true => Some(&PLAIN),
            false => row_of(name).map(|(seller, _)| seller),
        }
    }

    /// As a pool's node has it. Without a provider there are no real nodes to go by, so Karpenter's estimate serves.
    pub fn find(&self, name: &str, provider: Provider, settings: PoolSettings) -> Option<InstanceType> {
        if let Some(own) = self.own.iter().find(|own| own.name == name) {
            return Some(self.repriced(own.clone()));
        }
        let (seller, row) = row_of(name)?;
        let NodeSettings { disk_gb, max_pods } = seller.node_defaults;
        let estimated = NodeSettings {
            disk_gb: settings.disk_gib.unwrap_or(disk_gb),
            max_pods: settings.max_pods.unwrap_or(max_pods),
        };
        let size = if provider == Provider::Plain {
            (seller.read_size)(row, estimated)
        } else {
            (seller.read_pool_size)(row, settings)
        };
        size.map(|size| self.priced(size))
    }

    /// What Karpenter can buy of a cloud, which is only what has a price.
    pub fn all(&self, seller: &Profile, settings: NodeSettings) -> Vec<InstanceType> {
        let visible = rows(seller).filter(|row| self.own.iter().all(|own| own.name != name_of(row)));
        let built_in = visible.filter_map(|row| (seller.read_size)(row, settings)).map(|size| self.priced(size));
        let own = self.own.iter().map(|own| self.repriced(own.clone()));
        own.chain(built_in.filter(|size| !size.prices.is_empty())).collect()
    }

    /// Every size of a cloud, as a pool's node has it.
    pub fn of_pools(&self, seller: &Profile) -> Vec<InstanceType> {
        rows(seller)
            .filter_map(|row| (seller.read_pool_size)(row, PoolSettings::default()))
            .map(|size| self.priced(size))
            .collect()
    }

    pub fn names(&self) -> Vec<&str> {
        let built_in = PROFILES.into_iter().flat_map(rows).map(name_of);
        self.own.iter().map(|own| own.name.as_str()).chain(built_in.map(|name| name as &str)).collect()
    }

    fn priced(&self, mut size: InstanceType) -> InstanceType {
        // The catalogue's spot price would not go with the user's ratio, or with their on-demand price.
        if self.spot_price_ratio.is_some() || self.prices.contains_key(&size.name) {
            size.prices.remove(&CapacityType::Spot);
        }
        let mut size = self.repriced(size);
        if let Some(on_demand) = size.prices.get(&CapacityType::OnDemand).copied() {
            size.prices
                .entry(CapacityType::Spot)
                .or_insert(on_demand * self.spot_price_ratio.unwrap_or(SPOT_PRICE_RATIO));
        }
        size
    }

    fn repriced(&self, mut size: InstanceType) -> InstanceType {
        size.prices.extend(self.prices.get(&size.name).into_iter().flatten());
        size
    }
}

fn rows(seller: &Profile) -> impl Iterator<Item = &'static str> + use<> {
    seller.sizes.lines().skip(1)
}

fn row_of(name: &str) -> Option<(&'static Profile, &'static str)> {
    let is_it = |row: &&str| row.strip_prefix(name).is_some_and(|rest| rest.starts_with(','));
    PROFILES.into_iter().find_map(|seller| Some((seller, rows(seller).find(is_it)?)))
}

fn name_of(row: &str) -> &str {
    row.split_once(',').map_or(row, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use towtank_runtime::{
        CPU, MEMORY, PODS,
        json::{Value, json},
    };

    use super::*;
    use crate::profile::AKS;

    fn catalogue(config: Value) -> Catalogue {
        Catalogue::new(&Config::deserialize(&config).unwrap())
    }

    fn figures(name: &str, provider: Provider) -> (i64, i64, i64) {
        let room = catalogue(json!({})).find(name, provider, PoolSettings::default()).unwrap().allocatable;
        (room[CPU].milli(), room[MEMORY].value() >> 20, room[PODS].value())
    }

    #[test]
    fn every_size_can_be_read_in_both_ways() {
        for (seller, count) in PROFILES.into_iter().zip([806, 1_363, 536]) {
            let read = |row| {
                [(seller.read_size)(row, seller.node_defaults), (seller.read_pool_size)(row, PoolSettings::default())]
            };
            let sizes: Vec<InstanceType> = rows(seller).flat_map(read).flatten().collect();
            assert_eq!(sizes.len(), 2 * count);
            sizes.iter().for_each(|size| assert_eq!(size.check_resources(), Ok(()), "{}", size.name));
        }
    }

    /// AWS's figures are from its Karpenter provider's list of instance types.
    #[test]
    fn allocatable_follows_each_clouds_formula() {
        assert_eq!(figures("m5.large", Provider::Eks), (1_930, 6_903, 29));
        assert_eq!(figures("m6gd.large", Provider::Eks), (1_930, 6_844, 29));
        assert_eq!(figures("p4d.24xlarge", Provider::Plain), (95_690, 1_082_712, 737));
        assert_eq!(figures("p4d.24xlarge", Provider::Eks).2, 250);
        assert_eq!(figures("Standard_D8s_v3", Provider::Aks), (7_820, 32_112 - 5_150, 250));
        assert_eq!(figures("Standard_D4s_v3", Provider::Aks), (3_860, 16_056 - 4_196, 250));
        assert_eq!(figures("Standard_D4s_v3", Provider::Plain), (3_860, 12_313_637_683 >> 20, 250));
        assert_eq!(figures("e2-medium", Provider::Gke), (940, 2_833, 110));
        assert_eq!(figures("n2-standard-8", Provider::Gke), (7_910, 28_470, 110));
    }

    #[test]
    fn a_users_type_hides_the_size_of_its_name() {
        let own = json!({"name": "Standard_D4s_v3", "capacity": {"cpu": 4, "memory": "1Gi"}, "prices": {"spot": 1}});
        let catalogue = catalogue(json!({"instanceTypes": [own]}));
        assert_eq!(catalogue.seller_of("Standard_D4s_v3").unwrap().provider, Provider::Plain);
        let all = catalogue.all(&AKS, AKS.node_defaults);
        let named: Vec<_> = all
            .iter()
            .filter(|size| size.name == "Standard_D4s_v3")
            .map(|size| size.allocatable[CPU].milli())
            .collect();
        assert_eq!(named, [4_000]);
    }

    #[test]
    fn the_users_prices_come_before_the_catalogues() {
        let prices = |config: Value, name| {
            Vec::from_iter(
                catalogue(config).find(name, Provider::Gke, PoolSettings::default()).unwrap().prices.into_values(),
            )
        };
        assert_eq!(prices(json!({}), "n2-standard-8"), [0.388472, 0.18424]);
        assert_eq!(prices(json!({"spotPriceRatio": 0.5}), "n2-standard-8"), [0.388472, 0.194236]);
        assert_eq!(prices(json!({}), "a4-highgpu-8g"), [0.0; 0]);
        assert_eq!(prices(json!({"prices": {"a4-highgpu-8g": {"on-demand": 100}}}), "a4-highgpu-8g"), [100.0, 20.0]);
    }
}
