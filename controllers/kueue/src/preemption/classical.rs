//! Preemption without fair sharing: first what others borrow of the preemptor's due, then by priority.

use std::sync::Arc;

use super::{Ground, Search, cheaper};
use crate::api::BorrowPolicy;
use crate::ledger::Holder;
use crate::quota::NodeId;

/// In the order in which they are tried.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    /// The request is within the quota of a node between the preemptor and the common ancestor.
    Entitled,
    OtherQueue,
    OwnQueue,
}

struct Candidate {
    holder: Arc<Holder>,
    class: Class,
    ground: Ground,
    /// The lowest node above both it and the preemptor.
    ancestor: NodeId,
}

pub(super) fn search(search: &mut Search) -> bool {
    let candidates = candidates(search);
    for &may_borrow in passes(search, &candidates) {
        for candidate in &candidates {
            if !is_still_fair_game(search, candidate, may_borrow) {
                continue;
            }
            search.take(&candidate.holder, candidate.ground);
            if search.fits(may_borrow) {
                search.spare(may_borrow);
                return true;
            }
        }
        search.put_back();
    }
    false
}

/// For each pass over the candidates, whether the preemptor may borrow in it.
fn passes(search: &Search, candidates: &[Candidate]) -> &'static [bool] {
    let (ledger, claim) = (&search.ledger, search.claim);
    let has = |class| candidates.iter().any(|candidate| candidate.class == class);
    let forbidden = ledger.queue(claim.queue).spec().preemption.borrow_within_cohort.policy == BorrowPolicy::Never;
    let nominal_is_used = claim.contested.iter().any(|cell| ledger.tree.borrows_with(claim.queue, *cell, 1));
    if !(has(Class::Entitled) || has(Class::OtherQueue)) || (forbidden && nominal_is_used) {
        &[true]
    } else if forbidden && !has(Class::Entitled) {
        &[false, true]
    } else {
        &[true, false]
    }
}

fn is_still_fair_game(search: &Search, candidate: &Candidate, may_borrow: bool) -> bool {
    if may_borrow && candidate.class == Class::OtherQueue && candidate.ground == Ground::Reclamation {
        return false;
    }
    let tree = &search.ledger.tree;
    let mut below_ancestor = tree.path(candidate.holder.queue).take_while(|node| *node != candidate.ancestor);
    below_ancestor.all(|node| tree.borrows_any(node, search.claim.contested))
}

fn candidates(search: &Search) -> Vec<Candidate> {
    let (tree, claim) = (&search.ledger.tree, search.claim);
    let mut found = Vec::new();
    let mut contributors = 0;
    let mut request = claim.charges.clone();
    let mut entitled = false;
    for (child, ancestor) in tree.path(claim.queue).zip(tree.path(claim.queue).skip(1)) {
        entitled |= request.iter().all(|(cell, amount)| !tree.borrows_with(child, *cell, *amount));
        for (cell, amount) in &mut request {
            *amount = tree.passed_up(child, *cell, *amount);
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
    let own = |holder| Candidate { holder, class: Class::OwnQueue, ground: Ground::Priority, ancestor: claim.queue };
    found.extend(search.candidates(claim.queue).into_iter().map(own));
    found.sort_by_key(|candidate| (!candidate.holder.evicted, candidate.class));
    found
}

/// The active queues below `cohort`, other than below `except`, that borrow a contested cell all the way up to it.
fn borrowers(search: &Search, cohort: NodeId, except: NodeId) -> Vec<NodeId> {
    let (ledger, node) = (&search.ledger, search.ledger.tree.node(cohort));
    let borrows = |id: &NodeId| *id != except && ledger.tree.borrows_any(*id, search.claim.contested);
    let deeper = node.cohorts.iter().copied().filter(borrows).flat_map(|child| borrowers(search, child, except));
    let queues = node.queues.iter().copied().filter(borrows).filter(|queue| ledger.queue(*queue).is_active());
    deeper.chain(queues).collect()
}

fn from_other_queue(search: &Search, holder: Arc<Holder>, ancestor: NodeId, entitled: bool) -> Candidate {
    let rule = &search.ledger.queue(search.claim.queue).spec().preemption.borrow_within_cohort;
    let priority = holder.rank.priority;
    let yields_to_borrower = rule.policy != BorrowPolicy::Never
        && priority < search.claim.rank.priority
        && rule.max_priority_threshold.is_none_or(|threshold| priority <= threshold.into());
    let (class, ground) = match (entitled, yields_to_borrower) {
        (true, _) => (Class::Entitled, Ground::Reclamation),
        (false, true) => (Class::OtherQueue, Ground::ReclaimWhileBorrowing),
        (false, false) => (Class::OtherQueue, Ground::Reclamation),
    };
    Candidate { holder, class, ground, ancestor }
}
