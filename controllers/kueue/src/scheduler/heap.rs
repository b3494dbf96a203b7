//! The Workloads that wait in one ClusterQueue.
//!
//! Follows `queueOrderingFunc` and `stickyWorkload` in `pkg/cache/queue/cluster_queue.go`, and
//! `queueInadmissibleWorkloads` in `inadmissible_workloads.go` beside it.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use towtank_runtime::{Key, Timestamp, View, fingerprint};

use super::equivalence::{Failure, Failures};
use crate::{
    api::Workload,
    demand::Demand,
    flavorassigner::FlavorMemory,
    pending::{Digest, PendingStatus},
    snapshot::Rank,
};

const UUID_LENGTH: usize = 36;

/// Orders a heap, and finds a Workload in it. It holds no pointer, as each retry goes through a whole heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    priority: Reverse<i64>,
    since: Timestamp,
    /// The UID, which settles a tie, and its fingerprint, which tells apart any that are longer than a UUID.
    uid: ([u8; UUID_LENGTH], u64),
    /// Its LocalQueue's index in the heap that gave the ticket.
    local: usize,
}

impl Ticket {
    fn new(workload: &Workload, rank: Rank, local: usize) -> Self {
        let uid = workload.uid();
        let uid = (std::array::from_fn(|index| *uid.as_bytes().get(index).unwrap_or(&0)), fingerprint(uid));
        Self { priority: Reverse(rank.priority), since: rank.since, uid, local }
    }

    pub fn rank(&self) -> Rank {
        Rank { priority: self.priority.0, since: self.since }
    }
}

pub struct PendingWorkload {
    pub workload: Arc<Workload>,
    pub key: Key,
    /// The reason for waiting that the Workload shows.
    pub shown: Option<Digest>,
    /// What its last cycle came to, whether or not that is written yet.
    pub status: Option<Arc<PendingStatus>>,
    /// The equivalent Workload for whose sake it was last passed over, unless it has been tried since.
    pub set_aside_for: Option<Arc<Failure>>,
    pub has_failed_check: bool,
    pub ticket: Ticket,
    pub demand: Arc<Demand>,
    pub memory: FlavorMemory,
    /// The queue's count of releases when `memory` was made.
    pub memory_age: u64,
    /// It may not be tried, whatever quota is freed.
    pub barred: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Active,
    /// It was tried and did not fit, and is passed over until quota may have been freed.
    Inadmissible,
}

#[derive(Default)]
pub struct ClusterQueueHeap {
    /// One for each LocalQueue, since admission fair sharing orders those anew for each head.
    locals: Vec<LocalQueueHeap>,
    by_local_queue: BTreeMap<Key, usize>,
    /// A Workload that has preempted others goes first until it is admitted.
    pub sticky: Option<Ticket>,
    /// The Workload that was nominated last.
    pub last_head: Option<Ticket>,
    pub failures: Failures,
}

type PendingWorkloads = BTreeMap<Ticket, Box<PendingWorkload>>;

#[derive(Default)]
struct LocalQueueHeap {
    local_queue: Key,
    active: PendingWorkloads,
    inadmissible: PendingWorkloads,
}

impl LocalQueueHeap {
    fn len(&self) -> usize {
        self.active.len() + self.inadmissible.len()
    }
}

impl ClusterQueueHeap {
    pub fn ticket(&mut self, workload: &Workload, rank: Rank) -> Ticket {
        let local = self.by_local_queue.entry(workload.local_queue()).or_insert_with_key(|local_queue| {
            self.locals.push(LocalQueueHeap { local_queue: local_queue.clone(), ..LocalQueueHeap::default() });
            self.locals.len() - 1
        });
        Ticket::new(workload, rank, *local)
    }

    pub fn len(&self) -> usize {
        self.locals.iter().map(LocalQueueHeap::len).sum()
    }

    pub fn len_of(&self, local_queue: &Key) -> usize {
        self.by_local_queue.get(local_queue).map_or(0, |index| self.locals[*index].len())
    }

    pub fn put(&mut self, pending: Box<PendingWorkload>, standing: Standing) {
        let local = &mut self.locals[pending.ticket.local];
        let workloads = if standing == Standing::Active { &mut local.active } else { &mut local.inadmissible };
        workloads.insert(pending.ticket, pending);
    }

    pub fn take(&mut self, ticket: &Ticket) -> Option<(Box<PendingWorkload>, Standing)> {
        let local = &mut self.locals[ticket.local];
        let active = local.active.remove(ticket).map(|pending| (pending, Standing::Active));
        active.or_else(|| local.inadmissible.remove(ticket).map(|pending| (pending, Standing::Inadmissible)))
    }

    pub fn get(&self, ticket: &Ticket) -> Option<&PendingWorkload> {
        let local = &self.locals[ticket.local];
        local.active.get(ticket).or_else(|| local.inadmissible.get(ticket)).map(Box::as_ref)
    }

    /// The first Workload that is not inadmissible.
    pub fn head(&self, consumption: impl Fn(&Key) -> f64) -> Option<Ticket> {
        let is_active = |ticket: &&Ticket| self.locals[ticket.local].active.contains_key(*ticket);
        let firsts = self.locals.iter().filter_map(|local| local.active.keys().next());
        firsts.chain(self.sticky.iter().filter(is_active)).min_by(|a, b| self.compare(a, b, &consumption)).copied()
    }

    /// Every Workload, inadmissible or not, in turn.
    pub fn in_order(&self, consumption: impl Fn(&Key) -> f64) -> Vec<(&PendingWorkload, Standing)> {
        let parts = self
            .locals
            .iter()
            .flat_map(|local| [(&local.active, Standing::Active), (&local.inadmissible, Standing::Inadmissible)]);
        let mut all: Vec<_> =
            parts.flat_map(|(part, standing)| part.values().map(move |pending| (&**pending, standing))).collect();
        all.sort_by(|(a, _), (b, _)| self.compare(&a.ticket, &b.ticket, &consumption));
        all
    }

    fn compare(&self, a: &Ticket, b: &Ticket, consumption: impl Fn(&Key) -> f64) -> std::cmp::Ordering {
        let consumption = |ticket: &Ticket| consumption(&self.locals[ticket.local].local_queue);
        let turn = |ticket| (self.sticky.as_ref() != Some(ticket), ticket);
        consumption(a).total_cmp(&consumption(b)).then_with(|| turn(a).cmp(&turn(b)))
    }

    /// Makes the chosen inadmissible Workloads active, and says whether there were any.
    pub fn queue_inadmissible_workloads(&mut self, chosen: impl Fn(&PendingWorkload) -> bool) -> bool {
        self.failures.clear();
        let mut moved = false;
        for local in &mut self.locals {
            let stay = local.inadmissible.extract_if(.., |_, pending| pending.barred || !chosen(pending)).collect();
            moved |= !local.inadmissible.is_empty();
            local.active.append(&mut std::mem::replace(&mut local.inadmissible, stay));
        }
        moved
    }

    pub fn tickets(&self) -> impl Iterator<Item = (&Arc<Workload>, &Ticket)> {
        let workloads = self.locals.iter().flat_map(|local| local.active.values().chain(local.inadmissible.values()));
        workloads.map(|pending| (&pending.workload, &pending.ticket))
    }
}

#[cfg(test)]
mod tests {
    use towtank_runtime::json::json;

    use super::*;

    #[test]
    fn a_tie_goes_by_the_whole_uid() {
        let ticket = |last: u32| {
            let metadata = json!({"uid": format!("00000000-0000-0000-0000-00000000000{last}")});
            let workload = Workload::read(&json!({"metadata": metadata, "spec": {"podSets": []}})).unwrap();
            Ticket::new(&workload, Rank { priority: 0, since: Timestamp::UNIX_EPOCH }, 0)
        };
        assert!((0..10).map(ticket).is_sorted_by(|one, next| one < next));
    }
}
