//! kube-scheduler's plugins, and which of them filter nodes.
//!
//! Upstream: `getDefaultPlugins` in `pkg/scheduler/apis/config/v1/default_plugins.go` orders them. The order shows, as
//! a node reports only the first filter that it fails.

use std::sync::{Arc, LazyLock};

use towtank_objects::NodeSelector;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plugin {
    SchedulingGates,
    PrioritySort,
    NodeUnschedulable,
    NodeName,
    TaintToleration,
    NodeAffinity,
    NodePorts,
    NodeResourcesFit,
    VolumeRestrictions,
    NodeVolumeLimits,
    VolumeBinding,
    VolumeZone,
    PodTopologySpread,
    InterPodAffinity,
    DynamicResources,
    DefaultPreemption,
    NodeResourcesBalancedAllocation,
    ImageLocality,
    DefaultBinder,
}

impl Plugin {
    /// In the default order, as are the other lists.
    pub const ALL: [Self; 19] = [
        Self::SchedulingGates,
        Self::PrioritySort,
        Self::NodeUnschedulable,
        Self::NodeName,
        Self::TaintToleration,
        Self::NodeAffinity,
        Self::NodePorts,
        Self::NodeResourcesFit,
        Self::VolumeRestrictions,
        Self::NodeVolumeLimits,
        Self::VolumeBinding,
        Self::VolumeZone,
        Self::PodTopologySpread,
        Self::InterPodAffinity,
        Self::DynamicResources,
        Self::DefaultPreemption,
        Self::NodeResourcesBalancedAllocation,
        Self::ImageLocality,
        Self::DefaultBinder,
    ];
    /// From `NodeUnschedulable` to `DynamicResources`.
    pub const FILTERS: &[Self] = Self::ALL.split_at(15).0.split_at(2).1;
    /// From `NodeAffinity` on.
    pub const PRE_FILTERS: &[Self] = Self::FILTERS.split_at(3).1;

    pub fn name(self) -> String {
        format!("{self:?}")
    }
}

/// The part of a scheduler's profile that decides which nodes can take a pod.
#[derive(Debug)]
pub struct Filters {
    /// These can refuse a pod before any node is tried. It includes each of `order` that has such a step.
    pub pre_filters: Vec<Plugin>,
    pub order: Vec<Plugin>,
    pub added_affinity: Option<NodeSelector>,
    pub ignored_resources: Vec<String>,
    pub ignored_resource_groups: Vec<String>,
}

impl Filters {
    /// Those of the default profile, which the autoscalers simulate whatever the scheduler runs.
    pub fn defaults() -> &'static Arc<Self> {
        static DEFAULTS: LazyLock<Arc<Filters>> = LazyLock::new(|| {
            Arc::new(Filters {
                pre_filters: Plugin::PRE_FILTERS.into(),
                order: Plugin::FILTERS.into(),
                added_affinity: None,
                ignored_resources: Vec::new(),
                ignored_resource_groups: Vec::new(),
            })
        });
        &DEFAULTS
    }

    /// Only an extended resource can be ignored.
    pub(crate) fn ignores(&self, resource: &str) -> bool {
        let is_in = |names: &[String], name: &str| names.iter().any(|listed| listed == name);
        !(self.ignored_resources.is_empty() && self.ignored_resource_groups.is_empty())
            && resource.split_once('/').is_some_and(|(group, _)| {
                !group.ends_with("kubernetes.io")
                    && (is_in(&self.ignored_resources, resource) || is_in(&self.ignored_resource_groups, group))
            })
    }
}
