//! Chooses the Workloads to evict so that another fits. Every search leaves the snapshot as it found it.
//!
//! Follows `GetTargets`, `workloadFits` and `fillBackWorkloads` in `pkg/scheduler/preemption/preemption.go`.

mod borrowers;
mod candidates;
mod classical;
mod fair;
mod ordering;
mod review;

use std::sync::Arc;

pub use borrowers::Registers;
use candidates::Allowed;
pub use review::{Review, review};

use crate::api::PreemptionPolicy;
use crate::quota::{Amount, FlavorResource, FlavorResourceQuantities, NodeId};
use crate::snapshot::{Rank, Snapshot, WorkloadInfo};
use crate::topology::PodSetOrder;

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

impl PartialEq for Target {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.holder, &other.holder) && self.reason == other.reason
    }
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
    if !snapshot.queue(preemptor.queue).preempts() {
        return Vec::new();
    }
    let config = snapshot.config.clone();
    let mut search = Search { snapshot, preemptor, taken: Vec::new() };
    let own = search.own_candidates();
    let found = search.could_fit(&own, true)
        && match &config.fair_sharing {
            Some(sharing) => fair::search(&mut search, own, &sharing.preemption_strategies),
            None => classical::search(&mut search, &own),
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
        self.snapshot.charge_unnoted(holder.queue, &holder.usage, -1);
        self.taken.push(Target { holder: holder.clone(), reason });
    }

    fn put_back(&mut self) -> Vec<Target> {
        for Target { holder, .. } in &self.taken {
            self.snapshot.charge_unnoted(holder.queue, &holder.usage, 1);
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

    /// False if the preemptor's own queue would be over its limit without these holders, whoever else were to go.
    fn could_fit(&self, own: &[Arc<WorkloadInfo>], may_borrow: bool) -> bool {
        self.preemptor.charges.iter().all(|(fr, amount)| {
            let account = self.snapshot.tree.resource_node(self.preemptor.queue, *fr);
            let freed: Amount = own.iter().filter_map(|holder| holder.usage.quota.get(fr)).sum();
            let borrowing = if may_borrow { account.limits.borrowing } else { Some(0) };
            *amount <= 0 || borrowing.is_none_or(|limit| account.usage - freed + amount <= account.quota + limit)
        })
    }

    /// Lets go of each victim that turned out not to be needed, latest first. The last one taken always is.
    fn fill_back_workloads(&mut self, may_borrow: bool) {
        for index in (0..self.taken.len().saturating_sub(1)).rev() {
            let holder = self.taken[index].holder.clone();
            self.snapshot.charge_unnoted(holder.queue, &holder.usage, 1);
            if self.fits(may_borrow) {
                self.taken.remove(index);
            } else {
                self.snapshot.charge_unnoted(holder.queue, &holder.usage, -1);
            }
        }
    }

    fn policy_towards(&self, queue: NodeId) -> PreemptionPolicy {
        let policies = &self.snapshot.queue(self.preemptor.queue).spec().preemption;
        if queue == self.preemptor.queue { policies.within_cluster_queue } else { policies.reclaim_within_cohort }
    }

    fn allowed_in(&self, queue: NodeId) -> Allowed {
        Allowed::by(self.policy_towards(queue), self.preemptor.rank, &self.snapshot.config)
    }

    fn own_candidates(&self) -> Vec<Arc<WorkloadInfo>> {
        let Preemptor { queue, frs_need_preemption, .. } = *self.preemptor;
        candidates::of(self.snapshot, queue, self.allowed_in(queue), frs_need_preemption)
    }
}

/// Looks at the snapshot as it will be once the victims have gone.
pub fn without<T>(snapshot: &mut Snapshot, targets: &[Target], look: impl FnOnce(&Snapshot) -> T) -> T {
    targets.iter().for_each(|Target { holder, .. }| snapshot.charge_unnoted(holder.queue, &holder.usage, -1));
    let seen = look(snapshot);
    targets.iter().for_each(|Target { holder, .. }| snapshot.charge_unnoted(holder.queue, &holder.usage, 1));
    seen
}

#[cfg(test)]
mod tests;
