//! Under fair sharing, names the queue to take from next, by the shares as they are by then.
//!
//! Follows `TargetClusterQueueOrdering` in `pkg/scheduler/preemption/fairsharing/ordering.go`. A node's share moves only
//! when a search takes from below it, so the register has the order of all the nodes that the search has yet to open.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use super::borrowers::{Borrowers, CohortTurn, QueueTurn};
use crate::quota::{DominantResourceShare, NodeId, Tree};
use crate::snapshot::WorkloadInfo;

pub(super) type Holders = VecDeque<Arc<WorkloadInfo>>;

pub(super) struct TargetClusterQueueOrdering<'a> {
    borrowers: &'a Borrowers,
    /// The preemptor's queue.
    own: NodeId,
    /// The candidates that the opened queues have left.
    left: BTreeMap<NodeId, Holders>,
    opened: BTreeMap<NodeId, Opened<'a>>,
    pruned: BTreeSet<NodeId>,
}

/// The children of a Cohort that have been opened, and how far that has got in the register.
#[derive(Default)]
struct Opened<'a> {
    queues: BTreeSet<QueueTurn>,
    cohorts: BTreeSet<NodeId>,
    last_queue: Option<&'a QueueTurn>,
    last_cohort: Option<&'a CohortTurn>,
}

impl<'a> TargetClusterQueueOrdering<'a> {
    pub fn new(borrowers: &'a Borrowers, own: NodeId) -> Self {
        let (left, opened, pruned) = Default::default();
        Self { borrowers, own, left, opened, pruned }
    }

    /// Gives a queue a turn with these candidates, whatever the register says of it and of the Cohorts above it.
    pub fn open(&mut self, tree: &Tree, queue: NodeId, holders: Holders) {
        for (child, parent) in tree.path(queue).zip(tree.path(queue).skip(1)) {
            let opened = self.opened.entry(parent).or_default();
            if child != queue {
                opened.cohorts.insert(child);
            } else if let Some(first) = holders.front() {
                let (share, is_own) = (tree.share(queue), queue == self.own);
                opened.queues.extend((share.borrows || is_own).then(|| QueueTurn::new(share, first, is_own)));
            }
        }
        self.left.insert(queue, holders);
    }

    /// The candidates that a queue has left, if it has been opened.
    pub fn left(&self, queue: NodeId) -> Option<&Holders> {
        self.left.get(&queue)
    }

    pub fn is_pruned(&self, cohort: NodeId) -> bool {
        self.pruned.contains(&cohort)
    }

    /// A queue and its candidates. It has no further turn unless it is opened again.
    pub fn next(&mut self, tree: &Tree) -> Option<(NodeId, Holders)> {
        let root = tree.root(self.own);
        if root == self.own {
            return self.left.remove(&root).filter(|left| !left.is_empty()).map(|left| (root, left));
        }
        let mut cohort = root;
        while !self.pruned.contains(&root) {
            match (self.highest_cohort(tree, cohort), self.highest_queue(cohort)) {
                (rival, Some(turn)) if rival.is_none_or(|(share, _)| turn.share.0 > share) => {
                    let queue = turn.queue();
                    self.opened.entry(cohort).or_default().queues.remove(&turn);
                    let left = self.left.insert(queue, Holders::new());
                    return Some((queue, left.unwrap_or_else(|| self.borrowers.candidates(queue).to_vec().into())));
                }
                (Some((_, child)), _) => {
                    self.opened.entry(cohort).or_default().cohorts.insert(child);
                    cohort = child;
                }
                (None, _) => {
                    self.pruned.insert(cohort);
                    if let Some(parent) = tree.node(cohort).parent {
                        self.opened.entry(parent).or_default().cohorts.remove(&cohort);
                    }
                    cohort = root;
                }
            }
        }
        None
    }

    fn highest_queue(&mut self, cohort: NodeId) -> Option<QueueTurn> {
        let opened = self.opened.entry(cohort).or_default();
        let is_opened = |turn: &QueueTurn| self.left.contains_key(&turn.queue());
        let listed = first_unopened(&self.borrowers.below(cohort).queues, &mut opened.last_queue, is_opened);
        listed.into_iter().chain(opened.queues.first()).min().cloned()
    }

    /// Among those that borrow or lead to the preemptor.
    fn highest_cohort(&mut self, tree: &Tree, cohort: NodeId) -> Option<(DominantResourceShare, NodeId)> {
        let opened = self.opened.entry(cohort).or_default();
        let is_opened = |Reverse((_, id)): &CohortTurn| opened.cohorts.contains(id) || self.pruned.contains(id);
        let listed = first_unopened(&self.borrowers.below(cohort).cohorts, &mut opened.last_cohort, is_opened);
        let shares = opened.cohorts.iter().map(|id| (tree.share(*id), *id));
        let borrowers = shares.filter(|(share, id)| share.borrows || tree.path(self.own).any(|node| node == *id));
        borrowers.chain(listed.map(|turn| turn.0)).max()
    }
}

/// Moves `last` past the turns that have been opened, and gives the next.
fn first_unopened<'a, T: Ord>(
    turns: &'a BTreeSet<T>,
    last: &mut Option<&'a T>,
    is_opened: impl Fn(&T) -> bool,
) -> Option<&'a T> {
    for turn in turns.range::<T, _>((last.map_or(Unbounded, Excluded), Unbounded)) {
        if !is_opened(turn) {
            return Some(turn);
        }
        *last = Some(turn);
    }
    None
}
