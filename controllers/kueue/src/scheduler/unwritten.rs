//! Reasons for waiting that count as written, while nobody can read a Workload.
//!
//! Behind a mixed backlog each retry changes the amount that many Workloads lack, and nearly every such message is
//! replaced before anyone has seen it. Each batch of reports still writes to one Workload of each LocalQueue. That
//! takes as long as the whole batch, and sets off all that it would, so nothing else comes sooner or later.

use std::{collections::BTreeSet, sync::Arc};

use towtank_runtime::{Key, OrderedMap, View};

use super::{Report, Scheduler, Seat};
use crate::{
    api::Workload,
    demand::Demand,
    dra,
    pending::{Digest, PendingStatus},
    workload::QUOTA_RESERVED,
};

/// Only those that have been written to since the readers left. Each has so been looked at since a user last acted.
#[derive(Default)]
pub struct Unwritten(OrderedMap<Key, Entry>);

struct Entry {
    /// As the last report left it.
    workload: Arc<Workload>,
    local_queue: Key,
    demand: Arc<Demand>,
    stored: Arc<PendingStatus>,
    /// What it counts as showing.
    due: Arc<PendingStatus>,
}

impl Entry {
    fn is_owed(&self) -> bool {
        self.due.digest.message != self.stored.digest.message
    }
}

impl Unwritten {
    /// What a Workload counts as showing, given what is stored.
    pub(super) fn shown(&self, key: &Key, stored: Option<Digest>) -> Option<Digest> {
        let stored = stored?;
        let entry = self.0.get(key).filter(|entry| entry.stored.digest.message == stored.message);
        Some(entry.map_or(stored, |entry| entry.due.digest))
    }

    /// What to store for a report, if anything. `stirred` has the LocalQueues in which its batch changes a Workload.
    pub fn to_store(
        &mut self,
        key: &Key,
        workload: &Arc<Workload>,
        (status, demand): &Report,
        stirred: &mut BTreeSet<Key>,
    ) -> Option<Arc<PendingStatus>> {
        let Some(entry) = self.0.get_mut(key) else { return Some(status.clone()) };
        if !Arc::ptr_eq(&entry.workload, workload) {
            if !says(workload, &entry.stored) {
                return Some(status.clone());
            }
        } else if entry.demand == *demand && stirred.contains(&entry.local_queue) {
            entry.due = status.clone();
            return None;
        }
        // The write must change the Workload exactly if it would have, had every message been stored.
        if status.digest.message == entry.due.digest.message {
            return Some(entry.stored.clone());
        }
        stirred.insert(workload.local_queue());
        Some(if status.digest.message == entry.stored.digest.message { entry.due.clone() } else { status.clone() })
    }

    /// Takes in a Workload as a report has left it. One with claims is counted anew at each write, so it misses none.
    pub fn record(&mut self, workload: Arc<Workload>, stored: Arc<PendingStatus>, (due, demand): Report) {
        let (key, local_queue) = (workload.key(), workload.local_queue());
        if says(&workload, &stored) && !dra::has_claims(&workload) {
            self.0.insert(&key, Entry { workload, local_queue, demand, stored, due });
        } else {
            self.remove(&key);
        }
    }

    pub fn remove(&mut self, key: &Key) {
        self.0.remove(key);
    }
}

impl Scheduler {
    /// Gives the Workloads that must be written to before anybody reads them, and what they are to say.
    pub fn take_unwritten(
        &mut self,
        current: impl Fn(&Key) -> Option<Arc<Workload>>,
    ) -> Vec<(Arc<Workload>, Arc<PendingStatus>)> {
        let (Unwritten(entries), mut owed) = (std::mem::take(&mut self.unreported.unwritten), Vec::new());
        for (key, entry) in entries.iter().filter(|(_, entry)| entry.is_owed()) {
            let Some(workload) = current(key).filter(|workload| says(workload, &entry.stored)) else { continue };
            // The cause of a message cannot be read back from it.
            if let Some(Seat::Waiting(queue, ticket)) = self.seats.get(key)
                && let Some((mut pending, standing)) = self.heaps[queue.index()].take(ticket)
            {
                pending.shown = Some(entry.due.digest);
                self.heaps[queue.index()].put(pending, standing);
            }
            owed.push((workload, entry.due.clone()));
        }
        owed
    }
}

fn says(workload: &Workload, status: &PendingStatus) -> bool {
    workload.condition(QUOTA_RESERVED).is_some_and(|said| said.message == status.message)
}
