//! Preemption under fair sharing: victims come from whichever branch has the highest share.
//!
//! Follows `fairPreemptions`, `runFirstFsStrategy` and `runSecondFsStrategy` in
//! `pkg/scheduler/preemption/preemption.go`, and `TargetClusterQueueOrdering` in `fairsharing/ordering.go` beside it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::{PreemptionReason, Search, cheaper};
use crate::journal::{Protection, Shares};
use crate::quota::{Amount, DominantResourceShare, NodeId, Tree};
use crate::snapshot::WorkloadInfo;
use crate::{config::PreemptionStrategy, release::FeatureGate};

type Candidates = BTreeMap<NodeId, VecDeque<Arc<WorkloadInfo>>>;

pub(super) fn search(search: &mut Search, strategies: &[PreemptionStrategy]) -> bool {
    let candidates = candidates(search, search.snapshot.tree.root(search.preemptor.queue));
    if candidates.is_empty() {
        return false;
    }
    // Shares are compared as they would be with the preemptor admitted.
    assume_preemptor(search, 1);
    let mut refused = Candidates::new();
    let found = run_first_fs_strategy(search, candidates, strategies[0], &mut refused)
        || (strategies.len() > 1 && run_second_fs_strategy(search, refused));
    assume_preemptor(search, -1);
    if found {
        search.fill_back_workloads(true);
    }
    found
}

fn assume_preemptor(search: &mut Search, sign: Amount) {
    search.snapshot.tree.charge(search.preemptor.queue, search.preemptor.charges, sign);
}

fn candidates(search: &Search, id: NodeId) -> Candidates {
    let (snapshot, preemptor) = (&search.snapshot, search.preemptor);
    let node = snapshot.tree.node(id);
    let is_source = |queue: &NodeId| {
        *queue == preemptor.queue
            || (snapshot.queue(*queue).is_active() && snapshot.tree.borrows_any(*queue, preemptor.frs_need_preemption))
    };
    let queues = if id == preemptor.queue { &[id] } else { &node.queues[..] };
    let own = queues.iter().copied().filter(is_source).map(|queue| (queue, VecDeque::from(search.candidates(queue))));
    let deeper = node.cohorts.iter().flat_map(|cohort| candidates(search, *cohort));
    own.filter(|(_, holders)| !holders.is_empty()).chain(deeper).collect()
}

/// Takes a victim, and says whether that is enough.
fn take(search: &mut Search, holder: &Arc<WorkloadInfo>, reason: PreemptionReason) -> bool {
    search.take(holder, reason);
    assume_preemptor(search, -1);
    let fits = search.fits(true);
    assume_preemptor(search, 1);
    fits
}

fn run_first_fs_strategy(
    search: &mut Search,
    candidates: Candidates,
    rule: PreemptionStrategy,
    refused: &mut Candidates,
) -> bool {
    let preemptor = search.preemptor;
    let within_nominal = search.snapshot.config.enabled(FeatureGate::FairSharingPreemptWithinNominal)
        && !search.snapshot.tree.borrows_any(preemptor.queue, preemptor.frs_need_preemption);
    let mut targets = TargetClusterQueueOrdering { candidates, pruned: BTreeSet::new() };
    while let Some(queue) = targets.next(search) {
        while let Some(holder) = targets.pop(queue) {
            let reason = if queue == preemptor.queue {
                PreemptionReason::Priority
            } else if within_nominal {
                PreemptionReason::Reclamation
            } else if allows(search, rule, &holder) {
                PreemptionReason::FairSharing
            } else {
                refused.entry(queue).or_default().push_back(holder);
                continue;
            };
            if take(search, &holder, reason) {
                return true;
            }
            break;
        }
    }
    false
}

/// Looks again at the refused candidates, and takes at most one from each queue.
fn run_second_fs_strategy(search: &mut Search, candidates: Candidates) -> bool {
    let mut targets = TargetClusterQueueOrdering { candidates, pruned: BTreeSet::new() };
    while let Some(queue) = targets.next(search) {
        targets.pruned.insert(queue);
        if let Some(holder) = targets.pop(queue)
            && allows(search, PreemptionStrategy::LessThanInitialShare, &holder)
            && take(search, &holder, PreemptionReason::FairSharing)
        {
            return true;
        }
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
        let theirs_without = final_share(tree, theirs, holder).rounded();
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

fn final_share(tree: &mut Tree, node: NodeId, holder: &WorkloadInfo) -> DominantResourceShare {
    tree.charge(holder.queue, &holder.usage.quota, -1);
    let share = tree.share(node);
    tree.charge(holder.queue, &holder.usage.quota, 1);
    share
}

fn allows(search: &mut Search, rule: PreemptionStrategy, holder: &WorkloadInfo) -> bool {
    let Some((mine, theirs)) = branches(search, holder) else { return false };
    let tree = &mut search.snapshot.tree;
    let my_share = tree.share(mine);
    match rule {
        PreemptionStrategy::LessThanInitialShare => my_share.compare(&tree.share(theirs)).is_lt(),
        PreemptionStrategy::LessThanOrEqualToFinalShare => my_share.compare(&final_share(tree, theirs, holder)).is_le(),
    }
}

/// Names the queue to take from next, by the shares as they are by then.
struct TargetClusterQueueOrdering {
    candidates: Candidates,
    pruned: BTreeSet<NodeId>,
}

impl TargetClusterQueueOrdering {
    fn pop(&mut self, queue: NodeId) -> Option<Arc<WorkloadInfo>> {
        self.candidates.get_mut(&queue)?.pop_front()
    }

    fn first(&self, queue: NodeId) -> Option<&Arc<WorkloadInfo>> {
        self.candidates.get(&queue)?.front()
    }

    fn next(&mut self, search: &Search) -> Option<NodeId> {
        let root = search.snapshot.tree.root(search.preemptor.queue);
        if root == search.preemptor.queue {
            return self.first(root).map(|_| root);
        }
        let mut cohort = root;
        while !self.pruned.contains(&root) {
            let queue = self.highest_queue(search, cohort);
            match (self.highest_cohort(search, cohort), queue) {
                (Some((_, of_cohort)), Some((queue, of_queue))) if of_queue.compare(&of_cohort).is_gt() => {
                    return Some(queue);
                }
                (Some((child, _)), _) => cohort = child,
                (None, Some((queue, _))) => return Some(queue),
                (None, None) => {
                    self.pruned.insert(cohort);
                    cohort = root;
                }
            }
        }
        None
    }

    fn highest_queue(&self, search: &Search, cohort: NodeId) -> Option<(NodeId, DominantResourceShare)> {
        let queues = self.borrowers(search, &search.snapshot.tree.node(cohort).queues);
        let with_candidate = queues.filter_map(|(queue, share)| Some((queue, share, self.first(queue)?)));
        let highest = with_candidate.min_by(|(a, a_share, a_first), (b, b_share, b_first)| {
            let turn = |queue: &NodeId, first: &WorkloadInfo| (!first.evicted, *queue == search.preemptor.queue);
            b_share
                .compare(a_share)
                .then(turn(a, a_first).cmp(&turn(b, b_first)))
                .then_with(|| cheaper(a_first, b_first))
        });
        highest.map(|(queue, share, _)| (queue, share))
    }

    fn highest_cohort(&self, search: &Search, cohort: NodeId) -> Option<(NodeId, DominantResourceShare)> {
        self.borrowers(search, &search.snapshot.tree.node(cohort).cohorts).max_by(|a, b| a.1.compare(&b.1))
    }

    /// Those of the nodes that borrow or lead to the preemptor, with their shares.
    fn borrowers(&self, search: &Search, nodes: &[NodeId]) -> impl Iterator<Item = (NodeId, DominantResourceShare)> {
        let tree = &search.snapshot.tree;
        let shares = nodes.iter().filter(|id| !self.pruned.contains(id)).map(|id| (*id, tree.share(*id)));
        shares.filter(|(id, share)| share.borrows || tree.path(search.preemptor.queue).any(|node| node == *id))
    }
}
