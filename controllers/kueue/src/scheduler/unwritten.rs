//! Reasons for waiting that count as written, while nobody can read a Workload.
//!
//! Behind a mixed backlog each retry changes the amount that many Workloads lack, and nearly every such message is
//! replaced before anyone has seen it. Unless Kueue has the instant to itself, a batch of reports still writes to one
//! Workload of each LocalQueue. That takes as long as the whole batch, and sets off all that it would, so nothing else
//! comes sooner or later.

use std::{collections::BTreeSet, sync::Arc};

use towtank_runtime::{Key, OrderedMap, View};

use super::{Report, Scheduler, Seat};
use crate::{
    api::Workload,
    demand::Demand,
    pending::{Digest, PendingStatus},
    workload::QUOTA_RESERVED,
};

/// Only those that have been written to since the readers left. Each has so been looked at since a user last acted.
#[derive(Default)]
pub struct Unwritten {
    entries: OrderedMap<Key, Entry>,
    /// How often the devices have changed. A write has a Workload's claims counted anew, so the next is not left out.
    device_changes: u64,
}

struct Entry {
    /// As the last report left it.
    workload: Arc<Workload>,
    local_queue: Key,
    demand: Arc<Demand>,
    stored: Arc<PendingStatus>,
    /// What it counts as showing.
    due: Arc<PendingStatus>,
    device_changes: u64,
}

impl Entry {
    /// Whether a report changes the message and nothing else.
    fn is_routine(&self, workload: &Arc<Workload>, (status, demand): &Report, device_changes: u64) -> bool {
        Arc::ptr_eq(&self.workload, workload)
            && self.demand == *demand
            && self.device_changes == device_changes
            && self.due.digest.message != status.digest.message
    }
}

impl Unwritten {
    /// What a Workload counts as showing, given what is stored.
    pub(super) fn shown(&self, key: &Key, stored: Option<Digest>) -> Option<Digest> {
        let stored = stored?;
        let entry = self.entries.get(key).filter(|entry| entry.stored.digest.message == stored.message);
        Some(entry.map_or(stored, |entry| entry.due.digest))
    }

    /// What to store for a report, if anything. `stirred` has the LocalQueues in which its batch changes a Workload.
    pub fn what_to_store(
        &mut self,
        key: &Key,
        workload: &Arc<Workload>,
        report @ (status, _): &Report,
        stirred: &mut BTreeSet<Key>,
    ) -> Option<Arc<PendingStatus>> {
        let Some(entry) = self.entries.get_mut(key) else { return Some(status.clone()) };
        if stirred.contains(&entry.local_queue) && entry.is_routine(workload, report, self.device_changes) {
            entry.due = status.clone();
            return None;
        } else if !says(workload, &entry.stored) {
            return Some(status.clone());
        }
        // The write must change the Workload exactly if it would have, had every message been stored.
        if status.digest.message == entry.due.digest.message {
            return Some(entry.stored.clone());
        }
        stirred.insert(workload.local_queue());
        Some(if status.digest.message == entry.stored.digest.message { entry.due.clone() } else { status.clone() })
    }

    /// Counts the reports as written, if they all change only messages.
    pub fn put_off<'a>(&mut self, reports: impl Iterator<Item = (&'a Arc<Workload>, &'a Report)> + Clone) -> bool {
        let are_routine = reports.clone().all(|(workload, report)| {
            self.entries.get(&workload.key()).is_some_and(|it| it.is_routine(workload, report, self.device_changes))
        });
        for (workload, (status, _)) in reports.filter(|_| are_routine) {
            self.entries.get_mut(&workload.key()).into_iter().for_each(|entry| entry.due = status.clone());
        }
        are_routine
    }

    /// Takes in a Workload as a report has left it.
    pub fn record(&mut self, workload: Arc<Workload>, stored: Arc<PendingStatus>, (due, demand): Report) {
        let (key, local_queue, device_changes) = (workload.key(), workload.local_queue(), self.device_changes);
        if says(&workload, &stored) {
            self.entries.insert(&key, Entry { workload, local_queue, demand, stored, due, device_changes });
        } else {
            self.remove(&key);
        }
    }

    pub fn remove(&mut self, key: &Key) {
        self.entries.remove(key);
    }

    pub fn note_device_change(&mut self) {
        self.device_changes += 1;
    }

    /// Gives the Workloads that must be written to before anybody reads them, and what they are to say.
    pub fn take(
        &mut self,
        current: impl Fn(&Key) -> Option<Arc<Workload>>,
    ) -> Vec<(Arc<Workload>, Arc<PendingStatus>)> {
        let entries = std::mem::take(&mut self.entries);
        let owed = entries.iter().filter(|(_, entry)| entry.due.digest.message != entry.stored.digest.message);
        owed.filter_map(|(key, entry)| Some((current(key).filter(|it| says(it, &entry.stored))?, entry.due.clone())))
            .collect()
    }
}

impl Scheduler {
    /// Takes in a Workload that now shows what it has counted as showing.
    pub fn track_rewording(&mut self, workload: &Arc<Workload>, shown: Digest) {
        if let Some(Seat::Waiting(queue, ticket)) = self.seats.get(&workload.key())
            && let Some((mut pending, standing)) = self.heaps[queue.index()].take(ticket)
        {
            (pending.workload, pending.shown) = (workload.clone(), Some(shown));
            self.heaps[queue.index()].put(pending, standing);
        }
    }
}

fn says(workload: &Workload, status: &PendingStatus) -> bool {
    workload.condition(QUOTA_RESERVED).is_some_and(|said| said.message == status.message)
}
