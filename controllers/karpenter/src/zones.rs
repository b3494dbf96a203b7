//! Where Karpenter can launch.

use std::collections::BTreeSet;

use towtank_cloud::{Cloud, KarpenterProfile};
use towtank_objects::ZONE_LABEL;

use crate::{
    Config,
    api::REGION_LABEL,
    requirements::{Requirement, Requirements},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Zones {
    pub region: String,
    pub names: Vec<String>,
}

/// The zones and regions that NodePools and StorageClasses have named, in the order of their coming. Machines outlast a change of mind.
#[derive(Default)]
pub struct Named {
    zones: Vec<String>,
    regions: Vec<String>,
}

impl Named {
    pub fn note(&mut self, requirements: &Requirements) {
        for (key, known) in [(ZONE_LABEL, &mut self.zones), (REGION_LABEL, &mut self.regions)] {
            for value in requirements.get(key).map_or(&[][..], Requirement::values) {
                if !known.iter().any(|it| **it == **value) {
                    known.push(value.to_string());
                }
            }
        }
    }

    /// `karpenter.zones`, or else those of `cloud.region`, or else those of the first region that the input names.
    pub fn zones(&self, profile: &KarpenterProfile, config: &Config, cloud: &Cloud) -> Zones {
        let of_sizes = config.instance_types.iter().flat_map(|size| &size.zones);
        let reserved = config.capacity_reservations.iter().map(|it| &it.zone);
        let of_pools = cloud.pools().flat_map(|pool| &pool.zones);
        let named: Vec<&String> = of_pools.chain(of_sizes).chain(reserved).chain(&self.zones).collect();
        let region = (config.zones.iter().find_map(|zone| (profile.cloud().region_of)(zone)))
            .or(cloud.config().region.as_deref())
            .or_else(|| named.iter().find_map(|zone| profile.region_of(zone)))
            .or(self.regions.first().map(String::as_str))
            .unwrap_or(profile.cloud().default_region);
        let mut names = config.zones.clone();
        if names.is_empty() {
            let in_region =
                named.iter().filter(|zone| profile.region_of(zone) == Some(region)).map(|zone| zone.to_string());
            names.extend(in_region.chain(profile.cloud().zones_in(region)).collect::<BTreeSet<_>>());
        }
        Zones { region: region.to_owned(), names }
    }
}
