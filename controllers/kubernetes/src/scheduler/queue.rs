//! The order in which pods are tried, and when those that failed are tried again.
//!
//! Upstream: `PriorityQueue` in `pkg/scheduler/backend/queue/scheduling_queue.go`. The sweep is its
//! `flushUnschedulablePodsLeftover`.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use towtank_fit::NamespaceLabels;
use towtank_objects::Pod;
use towtank_runtime::{Clock, Key, Lookup, Timestamp, View, later};

use super::{fit_error::FitError, hints::ClusterEvent};

/// A pod that nothing has woken for this long is tried at the next sweep.
const MAX_IN_UNSCHEDULABLE_PODS: Duration = Duration::from_secs(300);
const SWEEP: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub initial: Duration,
    pub max: Duration,
}

impl Backoff {
    fn after(self, failures: u32) -> Duration {
        crate::doubled(self.initial, failures, self.max)
    }
}

pub struct QueuedPodInfo {
    pub pod: Arc<Pod>,
    failures: u32,
}

struct Entry {
    queued: QueuedPodInfo,
    /// Counts up as pods enter the queue, for the first time or after a failure.
    serial: u64,
    entered: Timestamp,
    place: Place,
}

/// Each is the pod's position in one of the lines of the queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Active(Reverse<i32>, u64),
    /// These go when their second has passed, or sooner if no pod is active.
    BackingOff(i64, Reverse<i32>, u64),
    /// A request failed, so it waits out its whole backoff.
    Delayed(Timestamp, u64),
    Unschedulable(u64),
}

struct Unschedulable {
    key: Key,
    pod: Arc<Pod>,
    fit_error: Arc<FitError>,
    since: Timestamp,
}

pub struct SchedulingQueue {
    clock: Clock,
    backoff: Backoff,
    entries: Lookup<Key, Entry>,
    lines: BTreeMap<Place, Key>,
    unschedulable: BTreeMap<u64, Unschedulable>,
    /// How many unschedulable pods another pod's arrival could help.
    awaiting_pod_add: usize,
    serial: u64,
    /// Pods set aside after this serial have seen the cluster as it is, so a sweep would change nothing for them.
    last_change: u64,
}

impl SchedulingQueue {
    pub fn new(clock: Clock, backoff: Backoff) -> Self {
        let (entries, lines, unschedulable) = Default::default();
        Self { clock, backoff, entries, lines, unschedulable, awaiting_pod_add: 0, serial: 0, last_change: 0 }
    }

    pub fn upsert(&mut self, pod: &Arc<Pod>) {
        let key = pod.key();
        let Some(entry) = self.entries.get_mut(&key) else {
            let place = Place::Active(Reverse(pod.priority()), self.serial + 1);
            return self.enter(QueuedPodInfo { pod: pod.clone(), failures: 0 }, place);
        };
        let old = std::mem::replace(&mut entry.queued.pod, pod.clone());
        if old.metadata.labels != pod.metadata.labels || old.spec != pod.spec {
            self.activate(&key);
        }
    }

    pub fn remove(&mut self, key: &Key) -> Option<QueuedPodInfo> {
        let entry = self.entries.remove(key)?;
        self.vacate(entry.place);
        Some(entry.queued)
    }

    pub fn pop(&mut self) -> Option<QueuedPodInfo> {
        let now = self.clock.now();
        while let Some(key) = self.oldest_unschedulable().filter(|(_, sweep)| *sweep <= now).map(|(key, _)| key.clone())
        {
            self.activate(&key);
        }
        let backed_off =
            Place::BackingOff(i64::MIN, Reverse(i32::MAX), 0)..Place::BackingOff(now.as_second(), Reverse(i32::MAX), 0);
        let waited = Place::Delayed(Timestamp::MIN, 0)..=Place::Delayed(now, u64::MAX);
        let due: Vec<Key> =
            self.lines.range(backed_off).chain(self.lines.range(waited)).map(|(_, key)| key.clone()).collect();
        due.iter().for_each(|key| {
            self.relocate(key, |entry| Place::Active(Reverse(entry.queued.pod.priority()), entry.serial))
        });
        let (_, key) = self.lines.first_key_value().filter(|(place, _)| !matches!(place, Place::Delayed(..)))?;
        self.remove(&key.clone())
    }

    /// Keeps a pod aside until something happens that could help it.
    pub fn add_unschedulable(&mut self, queued: QueuedPodInfo, fit_error: Arc<FitError>) {
        self.awaiting_pod_add += usize::from(fit_error.awaits_pod_add());
        let unschedulable =
            Unschedulable { key: queued.pod.key(), pod: queued.pod.clone(), fit_error, since: self.clock.now() };
        self.unschedulable.insert(self.serial + 1, unschedulable);
        self.enter(QueuedPodInfo { failures: queued.failures + 1, ..queued }, Place::Unschedulable(self.serial + 1));
    }

    pub fn retry_later(&mut self, queued: QueuedPodInfo) {
        let queued = QueuedPodInfo { failures: queued.failures + 1, ..queued };
        let place = Place::Delayed(self.clock.after(self.backoff.after(queued.failures)), self.serial + 1);
        self.enter(queued, place);
    }

    pub fn requeue_on(&mut self, events: &[ClusterEvent], namespaces: &NamespaceLabels) {
        if !events.is_empty() {
            self.last_change = self.serial;
        }
        let matters =
            |event: &&ClusterEvent| self.awaiting_pod_add > 0 || !matches!(event, ClusterEvent::AssignedPodAdd(_));
        let events: Vec<&ClusterEvent> = events.iter().filter(matters).collect();
        if events.is_empty() {
            return;
        }
        let is_helped = |unschedulable: &&Unschedulable| {
            events.iter().any(|it| it.may_help(&unschedulable.pod, &unschedulable.fit_error, namespaces))
        };
        let helped: Vec<Key> =
            self.unschedulable.values().filter(is_helped).map(|unschedulable| unschedulable.key.clone()).collect();
        helped.iter().for_each(|key| self.activate(key));
    }

    /// Lets an unschedulable pod be tried again.
    pub fn activate(&mut self, key: &Key) {
        let backoff = self.backoff;
        self.relocate(key, |entry| match entry.place {
            Place::Unschedulable(serial) => {
                let until = later(entry.entered, backoff.after(entry.queued.failures));
                Place::BackingOff(until.as_second(), Reverse(entry.queued.pod.priority()), serial)
            }
            other => other,
        });
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        let in_line = self.lines.keys().next().map(|place| match place {
            Place::Delayed(time, _) => *time,
            _ => self.clock.now(),
        });
        in_line.into_iter().chain(self.oldest_unschedulable().map(|(_, sweep)| sweep)).min()
    }

    /// With the time of the sweep that will take it.
    fn oldest_unschedulable(&self) -> Option<(&Key, Timestamp)> {
        let (_, unschedulable) = self.unschedulable.range(..=self.last_change).next()?;
        let overdue = later(unschedulable.since, MAX_IN_UNSCHEDULABLE_PODS);
        Some((&unschedulable.key, self.clock.next_tick(self.clock.started(), SWEEP, overdue)))
    }

    fn enter(&mut self, queued: QueuedPodInfo, place: Place) {
        self.serial += 1;
        let key = queued.pod.key();
        if !matches!(place, Place::Unschedulable(_)) {
            self.lines.insert(place, key.clone());
        }
        self.entries.insert(key, Entry { queued, serial: self.serial, entered: self.clock.now(), place });
    }

    fn relocate(&mut self, key: &Key, to: impl Fn(&Entry) -> Place) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        let (from, to) = (entry.place, to(entry));
        entry.place = to;
        self.vacate(from);
        self.lines.insert(to, key.clone());
    }

    fn vacate(&mut self, place: Place) {
        if let Place::Unschedulable(serial) = place {
            let unschedulable = self.unschedulable.remove(&serial);
            self.awaiting_pod_add -=
                usize::from(unschedulable.is_some_and(|unschedulable| unschedulable.fit_error.awaits_pod_add()));
        } else {
            self.lines.remove(&place);
        }
    }
}
