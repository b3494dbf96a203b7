//! What tells one cloud's provider for Karpenter from another's, apart from its node class.

use std::time::Duration;

use towtank_runtime::Labels;

use super::{PROFILES, Profile, Provider};
use crate::{InstanceType, RefusalKind};

#[derive(Debug)]
pub struct KarpenterProfile {
    pub provider: Provider,
    pub node_class_group: &'static str,
    pub node_class_kind: &'static str,
    /// On a NodeClaim: the hash of its node class at launch.
    pub node_class_hash_annotation: &'static str,
    /// Before a NodeClaim's name, it makes the name of its Node.
    pub node_name_prefix: &'static str,
    pub labels: ProviderLabels,
    /// After a region's name, they make those of zones that only some regions have.
    pub rare_zone_suffixes: &'static [&'static str],
    /// The zone label of a machine that is in no zone, if the cloud has such machines.
    pub regional_zone: Option<&'static str>,
    /// How many sizes one request offers the cloud to choose from. Without it, a request names one offering.
    pub fleet_size: Option<usize>,
    /// Such a size is launched only if no other will do.
    pub is_exotic: fn(&InstanceType) -> bool,
    /// Whether the provider itself hears a spot notice, tells of it and shuns that offering.
    pub hears_interruptions: bool,
    pub out_of_stock: LaunchFailure,
    pub over_quota: LaunchFailure,
    /// A refusal also rules out the larger sizes that have the same value of this label.
    pub series_label: Option<&'static str>,
}

/// The labels that a provider adds to Karpenter's own.
#[derive(Debug)]
pub struct ProviderLabels {
    /// The provider sets the labels of these domains by itself.
    pub domains: &'static [&'static str],
    /// In these a NodePool may use only well-known labels.
    pub restricted_domains: &'static [&'static str],
    /// Before each name of the next two lists, it makes the key of a label that describes a size.
    pub size_prefix: &'static str,
    pub of_sizes: &'static [&'static str],
    /// The catalogue has no values for these.
    pub without_data: &'static [&'static str],
    /// Each key, with its values for on-demand and for spot.
    pub capacity_type: &'static [(&'static str, &'static str, &'static str)],
    /// Every size can be had with any of the values. A node gets the first that is allowed.
    pub choices: &'static [(&'static str, &'static [&'static str])],
    /// Those that follow from a machine's zone.
    pub of_zone: fn(&str) -> Labels,
}

/// What a provider makes of one kind of refusal.
#[derive(Debug)]
pub struct LaunchFailure {
    /// Of the NodeClaim's condition `Launched`.
    pub reason: &'static str,
    pub unavailable_for: Duration,
}

impl KarpenterProfile {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        PROFILES.into_iter().filter_map(|it| it.karpenter)
    }

    pub fn of_node_class(group: &str, kind: &str) -> Option<&'static Self> {
        Self::all().find(|it| it.node_class_group == group && it.node_class_kind == kind)
    }

    pub fn cloud(&self) -> &'static Profile {
        self.provider.profile()
    }

    pub fn failure(&self, kind: RefusalKind) -> &LaunchFailure {
        match kind {
            RefusalKind::OutOfStock => &self.out_of_stock,
            RefusalKind::Quota => &self.over_quota,
        }
    }

    /// Nothing unless the name is one that the cloud could give a zone.
    pub fn region_of<'a>(&self, zone: &'a str) -> Option<&'a str> {
        let region = (self.cloud().region_of)(zone)?;
        let suffix = zone.strip_prefix(region)?;
        (self.cloud().zone_suffixes.contains(&suffix) || self.rare_zone_suffixes.contains(&suffix)).then_some(region)
    }
}

impl ProviderLabels {
    pub fn size_keys(&self) -> impl Iterator<Item = String> {
        self.of_sizes.iter().chain(self.without_data).map(|name| [self.size_prefix, *name].concat())
    }

    pub fn lacks_data_for(&self, key: &str) -> bool {
        key.strip_prefix(self.size_prefix).is_some_and(|name| self.without_data.contains(&name))
    }
}
