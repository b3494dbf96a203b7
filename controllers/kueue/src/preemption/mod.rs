//! Chooses the Workloads to evict so that another fits. Every search leaves the snapshot as it found it.
//!
//! Follows `GetTargets`, `workloadFits` and `fillBackWorkloads` in `pkg/scheduler/preemption/preemption.go`, and
//! `CandidatesOrdering` in `common/ordering.go` beside it.

mod classical;
mod fair;
mod review;

use std::cmp::{Ordering, Reverse};
use std::sync::Arc;
use std::time::Duration;

pub use review::{Review, review};

use crate::api::PreemptionPolicy;
use crate::quota::{FlavorResource, FlavorResourceQuantities, NodeId};
use crate::release::FeatureGate;
use crate::snapshot::{Rank, Snapshot, WorkloadInfo};
use crate::topology::PodSetOrder;

const TIMESTAMP_BUFFER: Duration = Duration::from_secs(5 * 60);

/// What the preemptor needs.
pub struct Preemptor<'a> {
    pub queue: NodeId,
    pub rank: Rank,
    pub charges: &'a FlavorResourceQuantities,
    /// The FlavorResources that it cannot have without preemption.
    pub frs_need_preemption: &'a [FlavorResource],
    pub placements: &'a [PodSetOrder<'a>],
}

#[derive(Clone)]
pub struct Target {
    pub holder: Arc<WorkloadInfo>,
    pub reason: PreemptionReason,
}

impl Target {
    pub fn is_among(&self, targets: &[Target]) -> bool {
        targets.iter().any(|other| Arc::ptr_eq(&self.holder, &other.holder))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PreemptionReason {
    Priority,
    Reclamation,
    ReclaimWhileBorrowing,
    FairSharing,
}

impl PreemptionReason {
    /// The reason of the `Preempted` condition, and the words for it in the message.
    pub fn spelled(self) -> (&'static str, &'static str) {
        match self {
            Self::Priority => ("InClusterQueue", "prioritization in the ClusterQueue"),
            Self::Reclamation => ("InCohortReclamation", "reclamation within the cohort"),
            Self::ReclaimWhileBorrowing => {
                ("InCohortReclaimWhileBorrowing", "reclamation within the cohort while borrowing")
            }
            Self::FairSharing => ("InCohortFairSharing", "Fair Sharing within the cohort"),
        }
    }
}

/// Empty where no evictions that the policies allow would make room.
pub fn get_targets(snapshot: &mut Snapshot, preemptor: &Preemptor) -> Vec<Target> {
    let config = snapshot.config.clone();
    let mut search = Search { snapshot, preemptor, taken: Vec::new() };
    let found = match &config.fair_sharing {
        Some(sharing) => fair::search(&mut search, &sharing.preemption_strategies),
        None => classical::search(&mut search),
    };
    let taken = search.put_back();
    if found { taken } else { Vec::new() }
}

/// A snapshot from which some holders have been taken out.
struct Search<'a> {
    snapshot: &'a mut Snapshot,
    preemptor: &'a Preemptor<'a>,
    taken: Vec<Target>,
}

impl Search<'_> {
    fn take(&mut self, holder: &Arc<WorkloadInfo>, reason: PreemptionReason) {
        self.snapshot.charge(holder.queue, &holder.usage, -1);
        self.taken.push(Target { holder: holder.clone(), reason });
    }

    fn put_back(&mut self) -> Vec<Target> {
        for Target { holder, .. } in &self.taken {
            self.snapshot.charge(holder.queue, &holder.usage, 1);
        }
        std::mem::take(&mut self.taken)
    }

    fn fits(&self, may_borrow: bool) -> bool {
        let (tree, queue) = (&self.snapshot.tree, self.preemptor.queue);
        let has_quota = self.preemptor.charges.iter().all(|(fr, amount)| {
            *amount <= tree.available(queue, *fr) && (may_borrow || !tree.borrows_with(queue, *fr, *amount))
        });
        has_quota && self.snapshot.topologies.place(self.preemptor.placements).is_ok()
    }

    /// Lets go of each victim that turned out not to be needed, latest first. The last one taken always is.
    fn fill_back_workloads(&mut self, may_borrow: bool) {
        for index in (0..self.taken.len().saturating_sub(1)).rev() {
            let holder = self.taken[index].holder.clone();
            self.snapshot.charge(holder.queue, &holder.usage, 1);
            if self.fits(may_borrow) {
                self.taken.remove(index);
            } else {
                self.snapshot.charge(holder.queue, &holder.usage, -1);
            }
        }
    }

    fn policy_towards(&self, queue: NodeId) -> PreemptionPolicy {
        let policies = &self.snapshot.queue(self.preemptor.queue).spec().preemption;
        if queue == self.preemptor.queue { policies.within_cluster_queue } else { policies.reclaim_within_cohort }
    }

    /// Whether the preemptor's policy lets it evict a holder of a queue that has some rank.
    fn allowed_in(&self, queue: NodeId) -> impl Fn(&Rank) -> bool + use<> {
        let (rank, policy) = (self.preemptor.rank, self.policy_towards(queue));
        let buffered = self.snapshot.config.enabled(FeatureGate::SchedulerTimestampPreemptionBuffer);
        let older_than = rank.since + if buffered { TIMESTAMP_BUFFER } else { Duration::ZERO };
        move |other| match policy {
            PreemptionPolicy::Never => false,
            PreemptionPolicy::LowerOrNewerEqualPriority if other.priority == rank.priority => other.since > older_than,
            PreemptionPolicy::Any => true,
            _ => other.priority < rank.priority,
        }
    }

    fn contends(&self, holder: &WorkloadInfo) -> bool {
        self.preemptor.frs_need_preemption.iter().any(|fr| holder.usage.quota.contains_key(fr))
    }

    /// The holders of a queue that use what is contested and that the preemptor's policy lets it evict, best first.
    fn candidates(&self, queue: NodeId) -> Vec<Arc<WorkloadInfo>> {
        if self.policy_towards(queue) == PreemptionPolicy::Never {
            return Vec::new();
        }
        let (allowed, holders) = (self.allowed_in(queue), self.snapshot.queue(queue).holders.values());
        let mut found: Vec<_> =
            holders.filter(|holder| allowed(&holder.rank) && self.contends(holder)).cloned().collect();
        found.sort_by(|a, b| {
            let consumed = |holder: &WorkloadInfo| self.snapshot.consumption_of(queue, &holder.local_queue);
            b.evicted.cmp(&a.evicted).then(consumed(b).total_cmp(&consumed(a))).then_with(|| cheaper(a, b))
        });
        found
    }
}

/// Orders holders by how little is lost in evicting them.
fn cheaper(a: &WorkloadInfo, b: &WorkloadInfo) -> Ordering {
    let cost = |holder: &WorkloadInfo| (!holder.evicted, holder.rank.priority, Reverse(holder.reserved_at));
    cost(a).cmp(&cost(b)).then_with(|| a.workload.metadata.uid.cmp(&b.workload.metadata.uid))
}

/// Looks at the snapshot as it will be once the victims have gone.
pub fn without<T>(snapshot: &mut Snapshot, targets: &[Target], look: impl FnOnce(&Snapshot) -> T) -> T {
    targets.iter().for_each(|Target { holder, .. }| snapshot.charge(holder.queue, &holder.usage, -1));
    let seen = look(snapshot);
    targets.iter().for_each(|Target { holder, .. }| snapshot.charge(holder.queue, &holder.usage, 1));
    seen
}
