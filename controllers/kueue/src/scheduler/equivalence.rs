//! Sets aside, untried, the Workloads that are like one which has just failed.
//!
//! Follows `handleInadmissibleHash` in `pkg/cache/queue/cluster_queue.go`, and `computeSchedulingHash` in
//! `pkg/workload/workload.go`. Upstream moves them all at once. Here they are moved as they reach the head, which
//! comes to the same and needs no pass over the heap.

use std::sync::Arc;

use towtank_runtime::{Key, Lookup, fingerprint};

use super::heap::{ClusterQueueHeap, PendingWorkload};
use crate::{api::Workload, pending::PendingStatus};

pub struct Failure {
    pub workload: Arc<Workload>,
    pub status: Arc<PendingStatus>,
}

/// Since the ClusterQueue's inadmissible Workloads were last retried.
#[derive(Default)]
pub struct Failures(Lookup<u64, Arc<Failure>>);

impl Failures {
    pub fn record(&mut self, pending: &PendingWorkload) {
        if let Some((hash, status)) = pending.scheduling_hash().zip(pending.outcome.status.clone()) {
            self.0.insert(hash, Arc::new(Failure { workload: pending.workload.clone(), status }));
        }
    }

    pub fn like(&self, pending: &PendingWorkload) -> Option<Arc<Failure>> {
        self.0.get(&pending.scheduling_hash()?).cloned()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

impl ClusterQueueHeap {
    /// Sets aside all that come before the next Workload which is like no failure, or before the sort after `most`.
    pub fn set_aside_equivalents(&mut self, most: usize, consumption: impl Fn(&Key) -> f64) {
        let fronts = self.fronts(most.saturating_add(1), consumption).unwrap_or_default();
        let failures = fronts.iter().take(most).map_while(|front| self.failures.like(self.get(&front.ticket)?.0));
        let failures: Vec<_> = failures.collect();
        let end = fronts.get(failures.len()).copied();
        for (front, failure) in fronts.into_iter().zip(failures) {
            self.park_alike(front, end, |outcome, _| outcome.set_aside_for = Some(failure.clone()));
        }
    }
}

impl PendingWorkload {
    /// There is none while `SchedulingEquivalenceHashing` is off.
    pub fn scheduling_hash(&self) -> Option<u64> {
        Some(fingerprint((self.demand.shape?, self.ticket.rank().priority)))
    }
}
