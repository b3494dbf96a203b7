//! Kueue's part of the invariants.

use std::collections::BTreeMap;

use towtank_kueue::api::{ClusterQueue, Cohort, Workload};
use towtank_runtime::{Cache, Context, Feed, View};

use super::quota;
use crate::running::invariants::Progress;

pub(crate) struct Admissions {
    workloads: Feed<Workload>,
    queues: Cache<ClusterQueue>,
    cohorts: Cache<Cohort>,
    /// By the UID of each Job that has had a Workload.
    ever_admitted: BTreeMap<String, bool>,
}

impl Admissions {
    pub fn new(cx: &Context) -> Self {
        Self { workloads: cx.feed(), queues: cx.cache(), cohorts: cx.cache(), ever_admitted: BTreeMap::new() }
    }

    /// Takes in what has become of the Workloads, and gives each excess over a quota.
    pub fn observe(&mut self, progress: &Progress) -> Vec<String> {
        let mut excesses = Vec::new();
        for change in self.workloads.drain() {
            progress.see(&change, Workload::is_finished);
            let Some(workload) = &change.new else { continue };
            if workload.is_evicted() && change.alters(Workload::is_evicted) {
                progress.see_eviction();
            }
            if let Some(job) = workload.controller().filter(|owner| owner.kind == "Job") {
                *self.ever_admitted.entry(job.uid.to_string()).or_default() |= workload.is_admitted();
            }
            if workload.has_quota() && change.old.as_ref().is_some_and(|old| !old.has_quota()) {
                let (queues, cohorts) = (self.queues.list(), self.cohorts.list());
                excesses.extend(quota::excess(workload, &self.workloads.list(), &queues, &cohorts));
            }
        }
        excesses
    }

    /// Whether the Job of that UID has had a Workload, and none was admitted.
    pub fn has_never_admitted(&self, job: &str) -> bool {
        self.ever_admitted.get(job) == Some(&false)
    }
}
