//! The holders of one ClusterQueue that a preemptor may evict, and their order.
//!
//! Follows `SatisfiesPreemptionPolicy` and `CandidatesOrdering` in `pkg/scheduler/preemption/common/`.

use std::cmp::{Ordering, Reverse};
use std::sync::Arc;
use std::time::Duration;

use towtank_runtime::Timestamp;

use crate::api::PreemptionPolicy;
use crate::config::Config;
use crate::quota::{FlavorResource, NodeId};
use crate::release::FeatureGate;
use crate::snapshot::{Rank, Snapshot, WorkloadInfo};

const TIMESTAMP_BUFFER: Duration = Duration::from_secs(5 * 60);

/// Whom a policy lets one preemptor evict.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Allowed {
    Nobody,
    Lower(i64),
    LowerOrNewer(i64, Timestamp),
    Anybody,
}

impl Allowed {
    pub fn by(policy: PreemptionPolicy, rank: Rank, config: &Config) -> Self {
        match policy {
            PreemptionPolicy::Never => Self::Nobody,
            PreemptionPolicy::LowerPriority => Self::Lower(rank.priority),
            PreemptionPolicy::LowerOrNewerEqualPriority => {
                let buffered = config.enabled(FeatureGate::SchedulerTimestampPreemptionBuffer);
                Self::LowerOrNewer(rank.priority, rank.since + if buffered { TIMESTAMP_BUFFER } else { Duration::ZERO })
            }
            PreemptionPolicy::Any => Self::Anybody,
        }
    }

    pub fn includes(self, other: Rank) -> bool {
        match self {
            Self::Nobody => false,
            Self::LowerOrNewer(priority, since) if other.priority == priority => other.since > since,
            Self::Lower(priority) | Self::LowerOrNewer(priority, _) => other.priority < priority,
            Self::Anybody => true,
        }
    }
}

pub(super) fn contends(holder: &WorkloadInfo, contested: &[FlavorResource]) -> bool {
    contested.iter().any(|fr| holder.usage.quota.contains_key(fr))
}

/// The holders of a queue that use what is contested and that may be evicted, best first.
pub(super) fn of(
    snapshot: &Snapshot,
    queue: NodeId,
    allowed: Allowed,
    contested: &[FlavorResource],
) -> Vec<Arc<WorkloadInfo>> {
    if allowed == Allowed::Nobody {
        return Vec::new();
    }
    let holders = snapshot.queue(queue).holders.values();
    let mut found: Vec<_> =
        holders.filter(|holder| allowed.includes(holder.rank) && contends(holder, contested)).cloned().collect();
    found.sort_by(|a, b| {
        let consumed = |holder: &WorkloadInfo| snapshot.consumption_of(queue, &holder.local_queue);
        b.evicted.cmp(&a.evicted).then(consumed(b).total_cmp(&consumed(a))).then_with(|| cheaper(a, b))
    });
    found
}

/// Orders holders by how little is lost in evicting them.
pub(super) fn cheaper(a: &WorkloadInfo, b: &WorkloadInfo) -> Ordering {
    let cost = |holder: &WorkloadInfo| (!holder.evicted, holder.rank.priority, Reverse(holder.reserved_at));
    cost(a).cmp(&cost(b)).then_with(|| a.workload.metadata.uid.cmp(&b.workload.metadata.uid))
}

/// A holder in the order of [`cheaper`].
#[derive(Clone)]
pub(super) struct ByCost(pub Arc<WorkloadInfo>);

impl Ord for ByCost {
    fn cmp(&self, other: &Self) -> Ordering {
        // A Workload that has moved may be entered for its new queue before it is struck off for the old.
        cheaper(&self.0, &other.0).then(self.0.queue.cmp(&other.0.queue))
    }
}

impl PartialOrd for ByCost {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ByCost {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for ByCost {}
