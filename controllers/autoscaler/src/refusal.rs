//! Why a ProvisioningRequest has no capacity: what was found, and the room that was there but not to be had.

use std::{collections::BTreeSet, fmt, sync::Arc};

use towtank_fit::{ClosedNodes, NodeState, PreFilterState, Snapshot};
use towtank_objects::Pod;
use towtank_runtime::{Cache, Clock, Key, Timestamp, View, duration, elapsed, journal::Reason};

use crate::{hinting_simulator::HintingSimulator, requests::consumed_by, verdict::CapacityNotFound};

const MOST_NAMED: usize = 3;

/// It tells of the last try, and of what has become of the bookings since.
pub(crate) struct NotProvisioned {
    pub cause: CapacityNotFound,
    pub unseen: Unseen,
    pub next_try: Option<Timestamp>,
    pub clock: Clock,
    pub pods: Cache<Pod>,
}

#[derive(Default)]
pub(crate) struct Unseen {
    closed: Vec<ClosedNodes>,
    bookings: Option<Bookings>,
}

struct Bookings {
    named: Vec<Key>,
    count: usize,
    /// The first and the last, of those that are Provisioned.
    expiries: Option<(Timestamp, Timestamp)>,
    /// How many of the request's pods would fit without them, out of how many.
    would_fit: (usize, usize),
}

impl Unseen {
    /// For pods of which only `placed` fit in `trial`, which this spoils.
    pub fn to(
        pods: &[Arc<Pod>],
        placed: usize,
        trial: &mut Snapshot,
        expiry: impl Fn(&Key) -> Option<Timestamp>,
    ) -> Self {
        let closed = pods.last().map(|pod| ClosedNodes::to(pod, trial)).unwrap_or_default();
        Self { closed, bookings: Bookings::against(pods, placed, trial, expiry) }
    }
}

impl Bookings {
    fn against(
        pods: &[Arc<Pod>],
        placed: usize,
        trial: &mut Snapshot,
        expiry: impl Fn(&Key) -> Option<Timestamp>,
    ) -> Option<Self> {
        let booked: Vec<_> = trial.nodes().flat_map(|node| booked_on(node)).collect();
        if booked.is_empty() {
            return None;
        }
        for (slot, pod) in &booked {
            let node = trial.at(*slot).node().clone();
            trial.remove_pod(node.name(), pod);
        }
        let probes: Vec<_> = pods.chunk_by(Arc::ptr_eq).map(|set| PreFilterState::new(trial, &set[0])).collect();
        let is_in_the_way = |slot: usize| probes.iter().any(|probe| probe.check(trial.at(slot)).is_ok());
        let in_the_way = booked.iter().filter(|(slot, _)| is_in_the_way(*slot));
        let requests: BTreeSet<_> =
            in_the_way.filter_map(|(_, pod)| Some(Key::new(pod.namespace(), consumed_by(pod)?))).collect();
        if requests.is_empty() {
            return None;
        }
        let would_fit = pods.len() - HintingSimulator::default().try_schedule_pods(trial, pods, &|_| true).len();
        let expiries: BTreeSet<_> = requests.iter().filter_map(expiry).collect();
        (would_fit > placed).then(|| Self {
            count: requests.len(),
            named: requests.into_iter().take(MOST_NAMED).collect(),
            expiries: expiries.first().copied().zip(expiries.last().copied()),
            would_fit: (would_fit, pods.len()),
        })
    }
}

/// Bookings are the last pods that a loop puts on a node.
fn booked_on(node: &NodeState) -> impl Iterator<Item = (usize, Arc<Pod>)> {
    let is_booking = |pod: &&Arc<Pod>| !pod.is_bound() && pod.is_controlled_by("ProvisioningRequest");
    node.pods().iter().rev().take_while(is_booking).map(|pod| (node.slot(), pod.clone()))
}

impl NotProvisioned {
    fn time(&self, time: Timestamp) -> String {
        duration::format(elapsed(self.clock.started(), time))
    }

    fn booking_lines(&self, Bookings { named, count, expiries, would_fit: (fit, of) }: &Bookings) -> Vec<String> {
        let more = (*count > named.len()).then(|| format!("and {} more", count - named.len()));
        let names = Vec::from_iter(named.iter().map(Key::to_string).chain(more)).join(", ");
        let (s, takes) = if *count == 1 { ("", "takes") } else { ("s", "take") };
        let is_over = expiries.is_some_and(|(_, last)| last <= self.clock.now());
        let mut lines = vec![format!(
            "the booking{s} of earlier ProvisioningRequest{s} {names} {} room that would hold {fit}/{of} of its pods",
            if is_over { "took" } else { takes }
        )];
        let is_used = |request: &Key| {
            let uses = |pod: &Arc<Pod>| pod.is_bound() && !pod.is_finished() && consumed_by(pod) == Some(&request.name);
            self.pods.in_namespace(&request.namespace).iter().any(uses)
        };
        if !is_over && named.iter().any(is_used) {
            lines.push("a booking counts beside its running pods, so their room is counted twice".to_owned());
        }
        lines.extend(expiries.map(|(first, last)| {
            let expires = if is_over { "expired" } else { "will expire" };
            match (self.time(first), self.time(last)) {
                (first, last) if first == last => format!("the booking{s} {expires} at {last}"),
                (first, last) => format!("the bookings {expires} from {first} to {last}"),
            }
        }));
        lines
    }
}

impl Reason for NotProvisioned {
    fn lines(&self) -> Vec<String> {
        self.cause.lines()
    }

    fn workings(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.unseen.closed.iter().map(ToString::to_string).collect();
        if let Some(bookings) = &self.unseen.bookings {
            lines.extend(self.booking_lines(bookings));
            let next_try = self.next_try.filter(|time| *time > self.clock.now());
            lines.extend(next_try.map(|time| format!("it is not tried again before {}", self.time(time))));
        }
        lines
    }
}

impl fmt::Debug for NotProvisioned {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("NotProvisioned").field("cause", &self.cause).finish_non_exhaustive()
    }
}
