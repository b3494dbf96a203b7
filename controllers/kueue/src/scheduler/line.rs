//! The Workloads that wait in one ClusterQueue.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use towtank_runtime::{Key, Timestamp, View};

use super::reports::Wording;
use crate::{api::Workload, demand::Demand, ledger::Rank, nomination::FlavorMemory};

/// Orders a line, and finds a Workload in it. Comparing two seldom reaches the part that is behind a pointer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    priority: Reverse<i64>,
    since: Timestamp,
    uid_start: u64,
    owner: Arc<Owner>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Owner {
    uid: String,
    local_queue: Key,
}

impl Ticket {
    pub fn new(workload: &Workload, rank: Rank) -> Self {
        let uid = workload.uid().to_owned();
        let uid_start = u64::from_be_bytes(std::array::from_fn(|index| *uid.as_bytes().get(index).unwrap_or(&0)));
        let owner = Arc::new(Owner { uid, local_queue: workload.local_queue() });
        Self { priority: Reverse(rank.priority), since: rank.since, uid_start, owner }
    }

    pub fn rank(&self) -> Rank {
        Rank { priority: self.priority.0, since: self.since }
    }
}

pub struct Waiter {
    pub workload: Arc<Workload>,
    pub key: Key,
    /// The reason for waiting that the Workload shows.
    pub shown: Option<Wording>,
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
    Ready,
    /// It was tried and did not fit, and is passed over until quota may have been freed.
    Parked,
}

#[derive(Default)]
pub struct Line {
    /// By LocalQueue, since admission fair sharing orders those anew for each head.
    lanes: BTreeMap<Key, Lane>,
    /// A Workload that has preempted others goes first until it is admitted.
    pub sticky: Option<Ticket>,
}

type Waiters = BTreeMap<Ticket, Box<Waiter>>;

#[derive(Default)]
struct Lane {
    ready: Waiters,
    parked: Waiters,
}

impl Line {
    pub fn len(&self) -> usize {
        self.lanes.keys().map(|local_queue| self.len_of(local_queue)).sum()
    }

    pub fn len_of(&self, local_queue: &Key) -> usize {
        self.lanes.get(local_queue).map_or(0, |lane| lane.ready.len() + lane.parked.len())
    }

    pub fn put(&mut self, waiter: Box<Waiter>, standing: Standing) {
        let local_queue = &waiter.ticket.owner.local_queue;
        let lane = match self.lanes.get_mut(local_queue) {
            Some(lane) => lane,
            None => self.lanes.entry(local_queue.clone()).or_default(),
        };
        let waiters = if standing == Standing::Ready { &mut lane.ready } else { &mut lane.parked };
        waiters.insert(waiter.ticket.clone(), waiter);
    }

    pub fn take(&mut self, ticket: &Ticket) -> Option<(Box<Waiter>, Standing)> {
        let lane = self.lanes.get_mut(&ticket.owner.local_queue)?;
        let ready = lane.ready.remove(ticket).map(|waiter| (waiter, Standing::Ready));
        ready.or_else(|| lane.parked.remove(ticket).map(|waiter| (waiter, Standing::Parked)))
    }

    /// The first Workload that is not parked.
    pub fn head(&self, consumption: impl Fn(&Key) -> f64) -> Option<Ticket> {
        let is_ready = |ticket: &&Ticket| {
            self.lanes.get(&ticket.owner.local_queue).is_some_and(|lane| lane.ready.contains_key(*ticket))
        };
        let firsts = self.lanes.values().filter_map(|lane| lane.ready.keys().next());
        firsts.chain(self.sticky.iter().filter(is_ready)).min_by(|a, b| self.compare(a, b, &consumption)).cloned()
    }

    /// Every Workload, parked or not, in turn.
    pub fn in_order(&self, consumption: impl Fn(&Key) -> f64) -> Vec<(&Waiter, Standing)> {
        let parts =
            self.lanes.values().flat_map(|lane| [(&lane.ready, Standing::Ready), (&lane.parked, Standing::Parked)]);
        let mut all: Vec<_> =
            parts.flat_map(|(part, standing)| part.values().map(move |waiter| (&**waiter, standing))).collect();
        all.sort_by(|(a, _), (b, _)| self.compare(&a.ticket, &b.ticket, &consumption));
        all
    }

    fn compare(&self, a: &Ticket, b: &Ticket, consumption: impl Fn(&Key) -> f64) -> std::cmp::Ordering {
        let turn = |ticket| (self.sticky.as_ref() != Some(ticket), ticket);
        consumption(&a.owner.local_queue)
            .total_cmp(&consumption(&b.owner.local_queue))
            .then_with(|| turn(a).cmp(&turn(b)))
    }

    /// Makes the chosen parked Workloads ready, and says whether there were any.
    pub fn unpark(&mut self, chosen: impl Fn(&Waiter) -> bool) -> bool {
        let mut moved = false;
        for lane in self.lanes.values_mut() {
            let stay = lane.parked.extract_if(.., |_, waiter| waiter.barred || !chosen(waiter)).collect();
            moved |= !lane.parked.is_empty();
            lane.ready.append(&mut std::mem::replace(&mut lane.parked, stay));
        }
        moved
    }

    pub fn tickets(&self) -> impl Iterator<Item = (&Arc<Workload>, &Ticket)> {
        let waiters = self.lanes.values().flat_map(|lane| lane.ready.values().chain(lane.parked.values()));
        waiters.map(|waiter| (&waiter.workload, &waiter.ticket))
    }
}
