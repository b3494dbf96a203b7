//! The borrowers of a tree and their candidates, kept in the orders in which searches go through them.
//!
//! Upstream collects and sorts them for each search. Here the preemptors that contest the same FlavorResources under the
//! same policy share a register, in which only the queues that have changed are entered anew.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Preemptor;
use super::candidates::{self, Allowed, ByCost};
use crate::quota::{DominantResourceShare, FlavorResource, NodeId, Tree};
use crate::snapshot::{Snapshot, WorkloadInfo};

/// Beyond so many for a tree, the oldest register makes way.
const MOST_REGISTERS: usize = 32;

/// By the root of their tree.
#[derive(Default)]
pub struct Registers(BTreeMap<NodeId, Vec<Arc<Borrowers>>>);

#[derive(Clone)]
pub(super) struct Borrowers {
    allowed: Allowed,
    contested: Vec<FlavorResource>,
    /// The moment, among the snapshot's changes, up to which it is true.
    seen: u64,
    /// Of each active queue that borrows what is contested, best first. No list is empty.
    candidates: BTreeMap<NodeId, Vec<Arc<WorkloadInfo>>>,
    /// The queues whose order goes by their LocalQueues' consumption, which moves by itself.
    restless: BTreeSet<NodeId>,
    /// How each node stands in its parent's branch.
    standings: BTreeMap<NodeId, Standing>,
    branches: BTreeMap<NodeId, Branch>,
}

/// What lies below a Cohort. Its children count only while they borrow and have candidates.
#[derive(Clone, Default)]
pub(super) struct Branch {
    pub queues: BTreeSet<QueueTurn>,
    pub cohorts: BTreeSet<CohortTurn>,
    /// Under fair sharing, the highest share that each child could be left with by one eviction.
    pub final_shares: BTreeSet<(DominantResourceShare, NodeId)>,
    /// Those of all queues below it.
    pub candidates: BTreeSet<ByCost>,
}

/// The least is the queue to take from under fair sharing.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QueueTurn {
    pub share: Reverse<DominantResourceShare>,
    stays: bool,
    is_own: bool,
    first: ByCost,
}

/// The same among Cohorts.
pub(super) type CohortTurn = Reverse<(DominantResourceShare, NodeId)>;

#[derive(Clone)]
struct Standing {
    share: DominantResourceShare,
    final_share: Option<DominantResourceShare>,
    /// Only a queue has one.
    turn: Option<QueueTurn>,
}

impl QueueTurn {
    pub fn new(share: DominantResourceShare, first: &Arc<WorkloadInfo>, is_own: bool) -> Self {
        Self { share: Reverse(share), stays: !first.evicted, is_own, first: ByCost(first.clone()) }
    }

    pub fn queue(&self) -> NodeId {
        self.first.0.queue
    }
}

impl Borrowers {
    /// As they are now. The preemptor's own queue may be among them, and is then to be passed over.
    pub fn facing(snapshot: &mut Snapshot, preemptor: &Preemptor) -> Arc<Self> {
        let (cq, contested) = (snapshot.queue(preemptor.queue), preemptor.frs_need_preemption);
        let (root, now) = (cq.root, snapshot.changes.now());
        let allowed = match root == cq.id {
            true => Allowed::Nobody,
            false => Allowed::by(cq.spec().preemption.reclaim_within_cohort, preemptor.rank, &snapshot.config),
        };
        let kept = snapshot.registers.0.entry(root).or_default();
        let mut register = match kept.iter().position(|it| it.allowed == allowed && it.contested == contested) {
            Some(index) if kept[index].seen == now && kept[index].restless.is_empty() => return kept[index].clone(),
            Some(index) => kept.remove(index),
            None => Arc::new(Self::new(allowed, contested)),
        };
        if kept.len() == MOST_REGISTERS {
            kept.remove(0);
        }
        Arc::make_mut(&mut register).catch_up(snapshot, root);
        snapshot.registers.0.entry(root).or_default().push(register.clone());
        register
    }

    fn new(allowed: Allowed, contested: &[FlavorResource]) -> Self {
        let (candidates, restless, standings, branches) = Default::default();
        Self { allowed, contested: contested.to_vec(), seen: 0, candidates, restless, standings, branches }
    }

    pub fn candidates(&self, queue: NodeId) -> &[Arc<WorkloadInfo>] {
        self.candidates.get(&queue).map_or(&[], Vec::as_slice)
    }

    pub fn below(&self, cohort: NodeId) -> &Branch {
        static BARE: Branch = Branch {
            queues: BTreeSet::new(),
            cohorts: BTreeSet::new(),
            final_shares: BTreeSet::new(),
            candidates: BTreeSet::new(),
        };
        self.branches.get(&cohort).unwrap_or(&BARE)
    }

    fn catch_up(&mut self, snapshot: &mut Snapshot, root: NodeId) {
        let seen = std::mem::replace(&mut self.seen, snapshot.changes.now());
        if self.allowed == Allowed::Nobody {
            return;
        }
        let mut stale = std::mem::take(&mut self.restless);
        stale.extend(snapshot.changes.since(root, seen));
        let mut deepest_first = BTreeSet::new();
        for queue in stale {
            self.list(snapshot, queue);
            let tree = &snapshot.tree;
            deepest_first.extend(tree.path(queue).map(|id| (Reverse(tree.path(id).count()), id)));
        }
        deepest_first.into_iter().for_each(|(_, id)| self.rank(snapshot, id));
    }

    fn list(&mut self, snapshot: &Snapshot, queue: NodeId) {
        let cq = snapshot.queue(queue);
        let new = match cq.is_active() && snapshot.tree.borrows_any(queue, &self.contested) {
            true => candidates::of(snapshot, queue, self.allowed, &self.contested),
            false => Vec::new(),
        };
        let old = self.candidates.remove(&queue).unwrap_or_default();
        let (gone, come) = differing(&old, &new);
        for cohort in snapshot.tree.path(queue).skip(1) {
            let branch = self.branches.entry(cohort).or_default();
            gone.iter().for_each(|holder| _ = branch.candidates.remove(&ByCost(holder.clone())));
            branch.candidates.extend(come.iter().cloned().map(ByCost));
        }
        if cq.orders_by_consumption && new.iter().any(|holder| holder.local_queue != new[0].local_queue) {
            self.restless.insert(queue);
        }
        if !new.is_empty() {
            self.candidates.insert(queue, new);
        }
    }

    /// Enters a node anew in its parent's branch.
    fn rank(&mut self, snapshot: &mut Snapshot, id: NodeId) {
        let Some(parent) = snapshot.tree.node(id).parent else { return };
        let new = self.standing(snapshot, id);
        let branch = self.branches.entry(parent).or_default();
        if let Some(Standing { share, final_share, turn }) = self.standings.remove(&id) {
            final_share.into_iter().for_each(|share| _ = branch.final_shares.remove(&(share, id)));
            match turn {
                Some(turn) => branch.queues.remove(&turn),
                None => branch.cohorts.remove(&Reverse((share, id))),
            };
        }
        if let Some(standing) = new {
            branch.final_shares.extend(standing.final_share.map(|share| (share, id)));
            match &standing.turn {
                Some(turn) => branch.queues.insert(turn.clone()),
                None => branch.cohorts.insert(Reverse((standing.share, id))),
            };
            self.standings.insert(id, standing);
        }
    }

    fn standing(&self, snapshot: &mut Snapshot, id: NodeId) -> Option<Standing> {
        let (own, branch, tree) = (self.candidates(id), self.below(id), &mut snapshot.tree);
        if own.is_empty() && branch.queues.is_empty() && branch.cohorts.is_empty() {
            return None;
        }
        let (share, is_fair) = (tree.share(id), snapshot.config.fair_sharing.is_some());
        let borrows = if is_fair { share.borrows } else { tree.borrows_any(id, &self.contested) };
        let all = own.iter().chain(branch.candidates.iter().map(|it| &it.0));
        borrows.then(|| Standing {
            share,
            final_share: is_fair.then(|| highest_final_share(tree, id, all)).flatten(),
            turn: own.first().map(|first| QueueTurn::new(share, first, false)),
        })
    }
}

fn highest_final_share<'a>(
    tree: &mut Tree,
    id: NodeId,
    holders: impl Iterator<Item = &'a Arc<WorkloadInfo>>,
) -> Option<DominantResourceShare> {
    let unlike: BTreeSet<_> = holders.map(|holder| (holder.queue, &holder.usage.quota)).collect();
    unlike.into_iter().map(|(queue, charges)| tree.share_with(id, queue, charges, -1)).max()
}

/// Both lists without what they begin and end with alike.
fn differing<'a, T>(old: &'a [Arc<T>], new: &'a [Arc<T>]) -> (&'a [Arc<T>], &'a [Arc<T>]) {
    let start = old.iter().zip(new).take_while(|(a, b)| Arc::ptr_eq(a, b)).count();
    let (old, new) = (&old[start..], &new[start..]);
    let end = old.iter().rev().zip(new.iter().rev()).take_while(|(a, b)| Arc::ptr_eq(a, b)).count();
    (&old[..old.len() - end], &new[..new.len() - end])
}
