//! Sharing an increase among pools that are alike.
//!
//! Follows `IsCloudProviderNodeInfoSimilar` in `processors/nodegroupset/compare_nodegroups.go`, and
//! `BalanceScaleUpBetweenGroups` in `balancing_processor.go` beside it.

use std::collections::BTreeSet;

use towtank_fit::NodeState;
use towtank_runtime::{MEMORY, Resources};

use super::ScaleUpInfo;
use crate::{Config, pools::NodeGroup};

/// On every cloud. Each profile adds its own.
const IGNORED_LABELS: [&str; 7] = [
    "kubernetes.io/hostname",
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
    "beta.kubernetes.io/fluentd-ds-ready",
    "kops.k8s.io/instancegroup",
];

pub(super) fn are_similar(a: &NodeState, b: &NodeState, config: &Config) -> bool {
    let (ours, theirs) = (a.labels(), b.labels());
    if let chosen @ [_, ..] = config.balancing_label.values() {
        return chosen.iter().all(|key| ours.contains_key(key) && ours.get(key) == theirs.get(key));
    }
    let of_cloud = config.cloud.autoscaler.balancing_ignored_labels;
    let is_ignored = |key: &str| {
        IGNORED_LABELS.contains(&key)
            || towtank_objects::CloudDisk::is_zone_key(key)
            || of_cloud.contains(&key)
            || config.balancing_ignore_label.has(key)
    };
    let capacity = |node: &NodeState| Resources::from(&node.node().status.capacity);
    let memory_only = |name: &str| if name == MEMORY { config.memory_difference_ratio } else { 0.0 };
    ours.keys().chain(theirs.keys()).all(|key| is_ignored(key) || ours.get(key) == theirs.get(key))
        && are_close(&capacity(a), &capacity(b), memory_only)
        && are_close(a.allocatable(), b.allocatable(), |_| config.max_allocatable_difference_ratio)
        && are_close(&a.free(), &b.free(), |_| config.max_free_difference_ratio)
}

fn are_close(a: &Resources, b: &Resources, tolerance: impl Fn(&str) -> f64) -> bool {
    let names: BTreeSet<&str> = a.iter().chain(b.iter()).map(|(name, _)| name).collect();
    names.into_iter().all(|name| {
        let (a, b) = (a.get(name), b.get(name));
        a.abs_diff(b) as f64 <= a.max(b) as f64 * tolerance(name)
    })
}

/// Hands out nodes one at a time, each to the smallest of these pools that has room.
pub(super) fn balance_scale_up_between_groups(nodes: u32, among: &[usize], pools: &[NodeGroup]) -> Vec<ScaleUpInfo> {
    let unchanged = |&pool: &usize| ScaleUpInfo { pool, from: pools[pool].target(), to: pools[pool].target() };
    let mut steps: Vec<ScaleUpInfo> = among.iter().map(unchanged).collect();
    steps.sort_by_key(|step| step.from);
    for _ in 0..nodes {
        let with_room = steps.iter_mut().filter(|step| step.to < pools[step.pool].max);
        let Some(smallest) = with_room.min_by_key(|step| step.to) else { break };
        smallest.to += 1;
    }
    steps.retain(|step| step.to > step.from);
    steps
}
