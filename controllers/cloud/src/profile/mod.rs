//! The data that tells one cloud from another. Only a node class and an autoscaler's preset are code, in their crates.

mod aks;
mod eks;
mod gke;
mod plain;
mod sizing;

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use towtank_objects::Taint;
use towtank_runtime::Labels;

pub use self::{aks::AKS, eks::EKS, gke::GKE, plain::PLAIN};
use crate::{CapacityType, InstanceType, RefusalKind};

/// Every cloud that is imitated.
pub static PROFILES: [&Profile; 3] = [&AKS, &EKS, &GKE];

/// A label's key and value.
pub type Label = (&'static str, &'static str);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    Aks,
    Eks,
    Gke,
    /// No provider's agents, taints or extra labels.
    Plain,
}

#[derive(Debug)]
pub struct Profile {
    pub provider: Provider,
    /// As in "Azure's sizes".
    pub vendor: &'static str,
    /// The catalogue: a header, then a row for each size, which starts with its name.
    pub(crate) sizes: &'static str,
    /// Gives a row's size as Karpenter reckons it, with its labels, allocatable and prices.
    pub(crate) read_size: fn(&str, NodeSettings) -> Option<InstanceType>,
    /// Gives a row's size as the node of a node pool has it.
    pub(crate) read_pool_size: fn(&str, PoolSettings) -> Option<InstanceType>,
    /// For a node pool that names no size.
    pub(crate) default_size: &'static str,
    pub node_defaults: NodeSettings,
    pub default_region: &'static str,
    /// After a region's name, they make those of its zones.
    pub zone_suffixes: &'static [&'static str],
    /// Over how many of those a pool that names no zone is dealt.
    pub(crate) default_zone_count: usize,
    pub region_of: fn(&str) -> Option<&str>,
    /// A label of these domains shows that the input is meant for this cloud.
    pub label_domains: &'static [&'static str],
    /// The label by which the cloud itself names a node's pool.
    pub pool_label: &'static str,
    /// On the spot nodes of a node pool.
    pub spot_label: Label,
    /// What else the cloud puts on a pool's node.
    pub(crate) dress: fn(&PoolNode<'_>, &mut Labels, &mut Vec<Taint>),
    /// They run on every node.
    pub(crate) agents: &'static [Agent],
    /// From the notice of a spot eviction to the machine's end.
    pub spot_notice: Duration,
    pub autoscaler: AutoscalerProfile,
    pub karpenter: &'static KarpenterProfile,
}

/// What decides a built-in size's resources under Karpenter, besides the size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeSettings {
    pub disk_gb: u32,
    pub max_pods: u32,
}

/// The same for a node pool. The cloud has a default for each.
#[derive(Clone, Copy, Default)]
pub(crate) struct PoolSettings {
    pub disk_gib: Option<u32>,
    pub max_pods: Option<u32>,
}

pub(crate) struct PoolNode<'a> {
    pub pool: &'a str,
    pub size: &'a InstanceType,
    pub capacity_type: CapacityType,
    /// Empty for none.
    pub zone: &'a str,
}

impl PoolNode<'_> {
    fn is_spot(&self) -> bool {
        self.capacity_type == CapacityType::Spot
    }

    fn has(&self, resource: &str) -> bool {
        self.size.allocatable.get(resource).is_some_and(|amount| !amount.is_zero())
    }
}

/// A DaemonSet's name, and the millicores and MiB that it requests.
#[derive(Debug)]
pub(crate) struct Agent(pub &'static str, pub i64, pub i64);

#[derive(Debug)]
pub struct AutoscalerProfile {
    /// A node's type of GPU is the value of the first of these that it has.
    pub gpu_labels: &'static [&'static str],
    /// Pools may differ in these and still be balanced, as they may in those that every cloud ignores.
    pub balancing_ignored_labels: &'static [&'static str],
    pub defaults: AutoscalerDefaults,
}

/// The flags whose defaults a managed autoscaler changes.
#[derive(Debug)]
pub struct AutoscalerDefaults {
    pub expander: &'static str,
    pub enforce_node_group_min_size: bool,
    pub skip_nodes_with_local_storage: bool,
    /// `scale-down-delay-after-delete`, in scan intervals.
    pub scans_after_delete: u32,
}

/// The cloud's provider for Karpenter.
#[derive(Debug)]
pub struct KarpenterProfile {
    pub node_class_group: &'static str,
    pub node_class_kind: &'static str,
    /// On a NodeClaim: the hash of its node class at launch.
    pub node_class_hash_annotation: &'static str,
    /// Before a NodeClaim's name, it makes the name of its Node.
    pub node_name_prefix: &'static str,
    pub labels: ProviderLabels,
    pub out_of_stock: LaunchFailure,
    pub over_quota: LaunchFailure,
    /// A refusal also rules out the larger sizes that have the same value of this label.
    pub series_label: Option<&'static str>,
}

/// The labels that a provider adds to Karpenter's own, besides those of its sizes.
#[derive(Debug)]
pub struct ProviderLabels {
    /// The provider sets the labels of these domains by itself.
    pub domains: &'static [&'static str],
    /// In these a NodePool may use only well-known labels.
    pub restricted_domains: &'static [&'static str],
    /// Each key, with its values for on-demand and for spot.
    pub capacity_type: &'static [(&'static str, &'static str, &'static str)],
    /// Well known, but the catalogue has no values for them, so they rule out no size.
    pub without_data: &'static [&'static str],
    /// Gives a zone's region.
    pub region_of: fn(&str) -> Option<&str>,
}

/// What a provider makes of one kind of refusal.
#[derive(Debug)]
pub struct LaunchFailure {
    /// Of the NodeClaim's condition `Launched`.
    pub reason: &'static str,
    pub unavailable_for: Duration,
}

impl Provider {
    pub fn profile(self) -> &'static Profile {
        match self {
            Self::Aks => &AKS,
            Self::Eks => &EKS,
            Self::Gke => &GKE,
            Self::Plain => &PLAIN,
        }
    }
}

impl Profile {
    /// The cloud of a pool that names no size, in a cluster that names no cloud.
    pub fn fallback() -> &'static Self {
        &AKS
    }

    pub fn of_label(key: &str) -> Option<&'static Self> {
        let (domain, _) = key.split_once('/')?;
        PROFILES.into_iter().find(|it| it.label_domains.iter().any(|known| domain.ends_with(known)))
    }

    pub fn zones_in(&self, region: &str) -> Vec<String> {
        self.zone_suffixes.iter().map(|suffix| [region, suffix].concat()).collect()
    }

    pub fn of_node_class(group: &str, kind: &str) -> Option<&'static Self> {
        PROFILES.into_iter().find(|it| it.karpenter.has_node_class(group, kind))
    }

    pub fn is_node_class_group(group: &str) -> bool {
        PROFILES.iter().any(|it| it.karpenter.node_class_group == group)
    }
}

impl KarpenterProfile {
    pub fn has_node_class(&self, group: &str, kind: &str) -> bool {
        self.node_class_group == group && self.node_class_kind == kind
    }

    pub fn failure(&self, kind: RefusalKind) -> &LaunchFailure {
        match kind {
            RefusalKind::OutOfStock => &self.out_of_stock,
            RefusalKind::Quota => &self.over_quota,
        }
    }
}

impl ProviderLabels {
    /// For a catalogue of the user's own, which is no provider's.
    pub const PLAIN: Self =
        Self { domains: &[], restricted_domains: &[], capacity_type: &[], without_data: &[], region_of: |_| None };
}
