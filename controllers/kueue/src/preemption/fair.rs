//! Preemption under fair sharing: victims come from whichever branch has the highest share.
//!
//! Follows `fairPreemptions`, `runFirstFsStrategy` and `runSecondFsStrategy` in `pkg/scheduler/preemption/preemption.go`.
//! Upstream weighs every candidate. Here a strategy ends as soon as it is plain that it would refuse all the rest.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::borrowers::Borrowers;
use super::ordering::{Holders, TargetClusterQueueOrdering};
use super::{PreemptionReason, Search};
use crate::journal::{Protection, Shares};
use crate::quota::{Amount, NodeId};
use crate::snapshot::WorkloadInfo;
use crate::{config::PreemptionStrategy, release::FeatureGate};

/// `own` are the candidates in the preemptor's queue.
pub(super) fn search(search: &mut Search, own: Vec<Arc<WorkloadInfo>>, strategies: &[PreemptionStrategy]) -> bool {
    let borrowers = Borrowers::facing(search.snapshot, search.preemptor);
    // Shares are compared as they would be with the preemptor admitted.
    assume_preemptor(search, 1);
    let found = run_first_fs_strategy(search, &borrowers, own.into(), strategies[0])
        || (strategies.len() > 1 && run_second_fs_strategy(search, &borrowers));
    assume_preemptor(search, -1);
    if found {
        search.fill_back_workloads(true);
    }
    found
}

pub(super) fn assume_preemptor(search: &mut Search, sign: Amount) {
    search.snapshot.tree.charge(search.preemptor.queue, search.preemptor.charges, sign);
}

/// Takes a victim, and says whether that is enough.
pub(super) fn take(search: &mut Search, holder: &Arc<WorkloadInfo>, reason: PreemptionReason) -> bool {
    search.take(holder, reason);
    assume_preemptor(search, -1);
    let fits = search.fits(true);
    assume_preemptor(search, 1);
    fits
}

fn run_first_fs_strategy(search: &mut Search, borrowers: &Borrowers, own: Holders, rule: PreemptionStrategy) -> bool {
    let preemptor = search.preemptor;
    let within_nominal = search.snapshot.config.enabled(FeatureGate::FairSharingPreemptWithinNominal)
        && !search.snapshot.tree.borrows_any(preemptor.queue, preemptor.frs_need_preemption);
    let mut targets = TargetClusterQueueOrdering::new(borrowers, preemptor.queue);
    if own.is_empty() && !within_nominal && !may_allow_any(search, rule, borrowers, &targets) {
        return false;
    }
    targets.open(&search.snapshot.tree, preemptor.queue, own);
    while let Some((queue, mut holders)) = targets.next(&search.snapshot.tree) {
        while let Some(holder) = holders.pop_front() {
            let reason = if queue == preemptor.queue {
                PreemptionReason::Priority
            } else if within_nominal {
                PreemptionReason::Reclamation
            } else if allows(search, rule, &holder) {
                PreemptionReason::FairSharing
            } else {
                continue;
            };
            if take(search, &holder, reason) {
                return true;
            }
            break;
        }
        targets.open(&search.snapshot.tree, queue, holders);
        let has_own = targets.left(preemptor.queue).is_some_and(|own| !own.is_empty());
        if !has_own && !within_nominal && !may_allow_any(search, rule, borrowers, &targets) {
            break;
        }
    }
    false
}

/// Looks again at the refused candidates, and takes at most one from each queue.
///
/// In a queue that still borrows, those are all that have not been taken.
fn run_second_fs_strategy(search: &mut Search, borrowers: &Borrowers) -> bool {
    let (rule, own) = (PreemptionStrategy::LessThanInitialShare, search.preemptor.queue);
    let mut targets = TargetClusterQueueOrdering::new(borrowers, own);
    if !may_allow_any(search, rule, borrowers, &targets) {
        return false;
    }
    let taken: BTreeSet<_> = search.taken.iter().map(|target| Arc::as_ptr(&target.holder)).collect();
    let losers: BTreeSet<_> = search.taken.iter().map(|target| target.holder.queue).collect();
    for queue in losers.into_iter().filter(|queue| *queue != own) {
        let refused = borrowers.candidates(queue).iter().filter(|holder| !taken.contains(&Arc::as_ptr(holder)));
        targets.open(&search.snapshot.tree, queue, refused.cloned().collect());
    }
    targets.open(&search.snapshot.tree, own, Holders::new());
    while let Some((_, holders)) = targets.next(&search.snapshot.tree) {
        if allows(search, rule, &holders[0]) && take(search, &holders[0], PreemptionReason::FairSharing) {
            return true;
        } else if !may_allow_any(search, rule, borrowers, &targets) {
            break;
        }
    }
    false
}

/// False only if the rule refuses all that is left in other queues. No share is higher than the register has it.
fn may_allow_any(
    search: &mut Search,
    rule: PreemptionStrategy,
    borrowers: &Borrowers,
    targets: &TargetClusterQueueOrdering,
) -> bool {
    let mut mine = search.preemptor.queue;
    while let Some(ancestor) = search.snapshot.tree.node(mine).parent {
        let (my_share, branch) = (search.snapshot.tree.share(mine), borrowers.below(ancestor));
        let may_lose = |theirs: NodeId| match targets.left(theirs) {
            _ if theirs == mine || targets.is_pruned(theirs) => false,
            Some(left) => left.iter().any(|holder| allows(search, rule, holder)),
            None => true,
        };
        let found = match rule {
            PreemptionStrategy::LessThanOrEqualToFinalShare => {
                let high_enough = branch.final_shares.iter().rev().take_while(|(share, _)| my_share <= *share);
                high_enough.map(|(_, id)| *id).any(may_lose)
            }
            PreemptionStrategy::LessThanInitialShare => {
                let queues = branch.queues.iter().take_while(|turn| my_share < turn.share.0);
                let cohorts = branch.cohorts.iter().take_while(|turn| my_share < turn.0.0);
                queues.map(|turn| turn.queue()).chain(cohorts.map(|turn| turn.0.1)).any(may_lose)
            }
        };
        if found {
            return true;
        }
        mine = ancestor;
    }
    false
}

/// Why a search that has failed has left a candidate alone.
pub(super) fn protection(search: &mut Search, strategies: &[PreemptionStrategy], holder: &WorkloadInfo) -> Protection {
    assume_preemptor(search, 1);
    let is_refused = !strategies.iter().any(|rule| allows(search, *rule, holder));
    let shares = branches(search, holder).filter(|_| is_refused).map(|(mine, theirs)| {
        let tree = &mut search.snapshot.tree;
        let [mine, shown] = [mine, theirs].map(|node| (tree.owner(node), tree.share(node).rounded()));
        let theirs_without = tree.share_with(theirs, holder.queue, &holder.usage.quota, -1).rounded();
        Box::new(Shares { mine, theirs: shown, theirs_without, strategies: strategies.to_vec() })
    });
    assume_preemptor(search, -1);
    shares.map_or(Protection::WeighedOnce, Protection::Shares)
}

/// The two children of the common ancestor that lead to the preemptor and to the holder.
fn branches(search: &Search, holder: &WorkloadInfo) -> Option<(NodeId, NodeId)> {
    let (tree, queue) = (&search.snapshot.tree, search.preemptor.queue);
    tree.branch(queue, holder.queue).last().zip(tree.branch(holder.queue, queue).last())
}

pub(super) fn allows(search: &mut Search, rule: PreemptionStrategy, holder: &WorkloadInfo) -> bool {
    let Some((mine, theirs)) = branches(search, holder) else { return false };
    let tree = &mut search.snapshot.tree;
    let my_share = tree.share(mine);
    match rule {
        PreemptionStrategy::LessThanInitialShare => my_share < tree.share(theirs),
        PreemptionStrategy::LessThanOrEqualToFinalShare => {
            my_share <= tree.share_with(theirs, holder.queue, &holder.usage.quota, -1)
        }
    }
}
