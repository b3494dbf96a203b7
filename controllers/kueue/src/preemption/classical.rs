//! Preemption without fair sharing: first what others borrow of the preemptor's due, then by priority.
//!
//! Follows `classicalPreemptions` in `pkg/scheduler/preemption/preemption.go` and, in `classical/` beside it,
//! `NewCandidateIterator` and `candidateIsValid` in `candidate_generator.go` and
//! `collectCandidatesForHierarchicalReclaim` and `classifyPreemptionVariant` in `hierarchical_preemption.go`.

use std::sync::Arc;

use super::{PreemptionReason, Search, cheaper};
use crate::api::BorrowPolicy;
use crate::journal::BorrowRule;
use crate::quota::NodeId;
use crate::snapshot::WorkloadInfo;

/// In the order in which they are tried.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    /// The request is within the quota of a node between the preemptor and the common ancestor.
    Entitled,
    OtherQueue,
    OwnQueue,
}

struct Candidate {
    holder: Arc<WorkloadInfo>,
    class: Class,
    reason: PreemptionReason,
    /// The lowest node above both it and the preemptor.
    ancestor: NodeId,
}

pub(super) fn search(search: &mut Search) -> bool {
    let candidates = candidates(search);
    for &may_borrow in passes(search, &candidates) {
        for candidate in &candidates {
            if !candidate_is_valid(search, candidate, may_borrow) {
                continue;
            }
            search.take(&candidate.holder, candidate.reason);
            if search.fits(may_borrow) {
                search.fill_back_workloads(may_borrow);
                return true;
            }
        }
        search.put_back();
    }
    false
}

/// Takes all that the most promising pass of a search that fails would take.
pub(super) fn exhaust(search: &mut Search) {
    let (candidates, preemptor) = (candidates(search), search.preemptor);
    let tries_without_borrowing = passes(search, &candidates).contains(&false);
    let (own, others): (Vec<_>, Vec<_>) = candidates.iter().partition(|it| it.class == Class::OwnQueue);
    own.iter().for_each(|candidate| search.take(&candidate.holder, candidate.reason));
    let borrows =
        preemptor.charges.iter().any(|(fr, amount)| search.snapshot.tree.borrows_with(preemptor.queue, *fr, *amount));
    for candidate in others {
        if candidate_is_valid(search, candidate, borrows || !tries_without_borrowing) {
            search.take(&candidate.holder, candidate.reason);
        }
    }
}

/// What keeps a preemptor that borrows from a holder in another queue, if anything does.
pub(super) fn borrow_rule_against(search: &Search, holder: &WorkloadInfo) -> Option<BorrowRule> {
    let rule = &search.snapshot.queue(search.preemptor.queue).spec().preemption.borrow_within_cohort;
    let (theirs, mine) = (holder.rank.priority, search.preemptor.rank.priority);
    match rule.max_priority_threshold {
        _ if rule.policy == BorrowPolicy::Never => Some(BorrowRule::Never),
        _ if theirs >= mine => Some(BorrowRule::NotLower { theirs, mine }),
        Some(threshold) if theirs > threshold.into() => Some(BorrowRule::Threshold { theirs, threshold }),
        _ => None,
    }
}

/// For each pass over the candidates, whether the preemptor may borrow in it.
fn passes(search: &Search, candidates: &[Candidate]) -> &'static [bool] {
    let (snapshot, preemptor) = (&search.snapshot, search.preemptor);
    let has = |class| candidates.iter().any(|candidate| candidate.class == class);
    let forbidden =
        snapshot.queue(preemptor.queue).spec().preemption.borrow_within_cohort.policy == BorrowPolicy::Never;
    let nominal_is_used =
        preemptor.frs_need_preemption.iter().any(|fr| snapshot.tree.borrows_with(preemptor.queue, *fr, 1));
    if !(has(Class::Entitled) || has(Class::OtherQueue)) || (forbidden && nominal_is_used) {
        &[true]
    } else if forbidden && !has(Class::Entitled) {
        &[false, true]
    } else {
        &[true, false]
    }
}

fn candidate_is_valid(search: &Search, candidate: &Candidate, may_borrow: bool) -> bool {
    if may_borrow && candidate.class == Class::OtherQueue && candidate.reason == PreemptionReason::Reclamation {
        return false;
    }
    let tree = &search.snapshot.tree;
    let mut below_ancestor = tree.path(candidate.holder.queue).take_while(|node| *node != candidate.ancestor);
    below_ancestor.all(|node| tree.borrows_any(node, search.preemptor.frs_need_preemption))
}

fn candidates(search: &Search) -> Vec<Candidate> {
    let (tree, preemptor) = (&search.snapshot.tree, search.preemptor);
    let mut found = Vec::new();
    let mut contributors = 0;
    let mut request = preemptor.charges.clone();
    let mut entitled = false;
    for (child, ancestor) in tree.path(preemptor.queue).zip(tree.path(preemptor.queue).skip(1)) {
        entitled |= request.iter().all(|(fr, amount)| !tree.borrows_with(child, *fr, *amount));
        for (fr, amount) in &mut request {
            *amount = tree.passed_up(child, *fr, *amount);
        }
        for queue in borrowers(search, ancestor, child) {
            let holders = search.candidates(queue);
            contributors += usize::from(!holders.is_empty());
            found.extend(holders.into_iter().map(|holder| from_other_queue(search, holder, ancestor, entitled)));
        }
    }
    // The order within one queue also goes by its LocalQueues' usage, which says nothing across queues.
    if contributors > 1 {
        found.sort_by(|a, b| cheaper(&a.holder, &b.holder));
    }
    let own = |holder| Candidate {
        holder,
        class: Class::OwnQueue,
        reason: PreemptionReason::Priority,
        ancestor: preemptor.queue,
    };
    found.extend(search.candidates(preemptor.queue).into_iter().map(own));
    found.sort_by_key(|candidate| (!candidate.holder.evicted, candidate.class));
    found
}

/// The active queues below `cohort`, but not below `except`, that borrow what is contested all the way up to it.
fn borrowers(search: &Search, cohort: NodeId, except: NodeId) -> Vec<NodeId> {
    let (snapshot, node) = (&search.snapshot, search.snapshot.tree.node(cohort));
    let borrows = |id: &NodeId| *id != except && snapshot.tree.borrows_any(*id, search.preemptor.frs_need_preemption);
    let deeper = node.cohorts.iter().copied().filter(borrows).flat_map(|child| borrowers(search, child, except));
    let queues = node.queues.iter().copied().filter(borrows).filter(|queue| snapshot.queue(*queue).is_active());
    deeper.chain(queues).collect()
}

fn from_other_queue(search: &Search, holder: Arc<WorkloadInfo>, ancestor: NodeId, entitled: bool) -> Candidate {
    let yields_to_borrower = borrow_rule_against(search, &holder).is_none();
    let (class, reason) = match (entitled, yields_to_borrower) {
        (true, _) => (Class::Entitled, PreemptionReason::Reclamation),
        (false, true) => (Class::OtherQueue, PreemptionReason::ReclaimWhileBorrowing),
        (false, false) => (Class::OtherQueue, PreemptionReason::Reclamation),
    };
    Candidate { holder, class, reason, ancestor }
}
