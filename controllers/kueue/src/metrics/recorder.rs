//! Counts and times what happens to Workloads.
//!
//! Follows `recordWorkloadAdmissionEvents` in `pkg/scheduler/scheduler.go`, `reportEvictedWorkload` in
//! `pkg/workload/evict/evict.go`, and the reports in `pkg/controller/core/workload_controller.go`.

use std::sync::Arc;

use towtank_objects::Pod;
use towtank_runtime::{
    ApiError, Change, Context, Controller, Feed, Key, Partial, Queue, Resource, Timestamp, View, Wake, elapsed,
};

use super::{
    Source,
    families::*,
    lineage::Lineage,
    local_labels,
    registry::{Family, Labels},
};
use crate::{
    api::{EvictionCount, LocalQueue, WORKLOAD_ANNOTATION, Workload},
    jobs::keys::GROUP_LABEL,
    release::{FeatureGate, rules::metrics as rules},
    workload::{self, EVICTED, PODS_READY, PREEMPTED, QUOTA_RESERVED, REQUEUED},
};

const GATE_PREFIX: &str = "kueue.x-k8s.io/";

pub(super) struct Recorder {
    cx: Context,
    source: Arc<Source>,
    workloads: Feed<Workload>,
    local_queues: Feed<LocalQueue>,
    lineage: Lineage,
    pods: Option<Feed<Pod>>,
    /// The Workloads that it finds at its start are not new.
    has_started: bool,
}

impl Recorder {
    pub fn new(cx: Context, source: Arc<Source>) -> Self {
        let pods = source.config.follows(rules::MEASURES_GATE_REMOVAL).then(|| cx.feed());
        let (workloads, local_queues, lineage) = (cx.feed(), cx.feed(), Lineage::new(&cx));
        Self { cx, source, workloads, local_queues, lineage, pods, has_started: false }
    }

    fn add(&self, family: Family, labels: &Labels, value: f64) {
        self.source.counted.lock().add(family, labels, value);
    }

    /// Adds to the series of the Workload's ClusterQueue, and to that of its LocalQueue.
    fn add_both(&self, pair: Pair, workload: &Workload, more: &Labels, value: f64) {
        let more = more.with(&class_label(workload));
        self.add(pair.cluster, &queue_label(workload).with(&more), value);
        if let Some(queue) = self.local_queues.get(&workload.local_queue()).filter(|queue| self.source.exposes(queue)) {
            self.add(pair.local, &local_labels(&queue).with(&more), value);
        }
    }

    fn seconds_since(&self, time: Option<Timestamp>) -> f64 {
        time.map_or(0.0, |time| elapsed(time, self.cx.now()).as_secs_f64())
    }

    /// The ClusterQueue for whose sake Kueue's scheduler last decided about the Workload.
    fn take_decider(&self, workload: &Workload) -> Option<String> {
        self.source.scheduler.lock().cycles.as_mut()?.deciders.remove(&workload.key())
    }

    fn on_the_way_in(&self, old: &Workload, new: &Workload) {
        let add = |pair, value| self.add_both(pair, new, &Labels::default(), value);
        let queued = || self.seconds_since(since(new, REQUEUED).or(Some(new.created())));
        let is_scheduled = !old.has_quota() && new.has_quota() && self.take_decider(new).is_some();
        if is_scheduled {
            add(RESERVED_TOTAL, 1.0);
            add(RESERVED_WAIT, queued());
        }
        if !old.is_admitted() && new.is_admitted() && (is_scheduled || old.has_quota()) {
            add(ADMITTED_TOTAL, 1.0);
            add(ADMISSION_WAIT, queued());
            if old.status.admission == new.status.admission {
                add(CHECKS_WAIT, self.seconds_since(since(new, QUOTA_RESERVED)));
            } else if !new.status.admission_checks.is_empty() {
                add(CHECKS_WAIT, 0.0);
            }
            for cohort in self.lineage.cohorts_above(new) {
                self.add(SUBTREE_ADMITTED_TOTAL, &class_label(new).and("cohort", &cohort), 1.0);
            }
        }
        let has_started = |it: &Workload| it.true_condition(PODS_READY).is_some_and(|ready| ready.reason == "Started");
        if !has_started(old) && has_started(new) && new.is_admitted() {
            add(READY_WAIT, queued());
            add(ADMITTED_TO_READY, self.seconds_since(since(new, workload::ADMITTED)));
        }
    }

    /// As upstream's, it is a running count, which stays behind when a Cohort or a queue moves to another parent.
    fn count_in_cohorts(&self, change: &Change<Workload>) {
        for (state, step) in [(&change.old, -1.0), (&change.new, 1.0)] {
            let running = state.iter().filter(|workload| workload.is_admitted() && workload.is_live());
            for cohort in running.flat_map(|workload| self.lineage.cohorts_above(workload)) {
                self.add(SUBTREE_ADMITTED, &Labels::of("cohort", &cohort), step);
            }
        }
    }

    fn on_the_way_out(&self, old: &Workload, new: &Workload) {
        let is_new = |count: &&EvictionCount| !old.status.scheduling_stats.evictions.contains(count);
        for eviction in new.status.scheduling_stats.evictions.iter().filter(|_| old.has_quota()).filter(is_new) {
            self.evicted(old, eviction);
        }
        if let Some(preempted) = new.true_condition(PREEMPTED).filter(|_| old.true_condition(PREEMPTED).is_none())
            && let Some(queue) = self.take_decider(new)
        {
            self.add(
                PREEMPTED_TOTAL,
                &Labels::of("preempting_cluster_queue", &queue).and("reason", &preempted.reason),
                1.0,
            );
        }
        let waits_again = old.has_quota() && !new.has_quota() && new.is_live();
        if let Some(evicted) = new.true_condition(EVICTED).filter(|_| waits_again)
            && self.source.config.follows(rules::MEASURES_EVICTION_LATENCY)
        {
            let labels = queue_label(old).and("reason", &evicted.reason);
            self.add(EVICTION_LATENCY, &labels, self.seconds_since(evicted.last_transition_time));
        }
        if !old.is_finished() && new.is_finished() {
            self.add_both(FINISHED_TOTAL, new, &Labels::default(), 1.0);
        }
    }

    fn evicted(&self, workload: &Workload, EvictionCount { reason, underlying_cause, count }: &EvictionCount) {
        let why = |cause_label| Labels::of("reason", reason).and(cause_label, underlying_cause);
        self.add_both(EVICTED_TOTAL, workload, &why("underlying_cause"), 1.0);
        if let Some(ready) = workload.true_condition(PODS_READY) {
            let labels = queue_label(workload).with(&why("underlying_cause"));
            self.add(READY_TO_EVICTED, &labels, self.seconds_since(ready.last_transition_time).floor());
        }
        if *count == 1 {
            let is_detailed = self.source.config.follows(rules::FIRST_EVICTIONS_HAVE_A_DETAILED_REASON);
            let why = why(if is_detailed { "detailed_reason" } else { "underlying_cause" });
            self.add(EVICTED_ONCE, &queue_label(workload).with(&class_label(workload)).with(&why), 1.0);
        }
    }

    fn ungated(&self, old: &Pod, new: &Pod) {
        let named = || {
            let named = self.workloads.find(new.namespace(), new.annotation(WORKLOAD_ANNOTATION)?)?;
            if !named.is_finished() {
                return Some(named);
            }
            // The pods of an elastic job name its first slice.
            let slices = self.workloads.owned_by(&named.controller()?.uid);
            slices.into_iter().find(|slice| slice.is_admitted() && !slice.is_finished())
        };
        for gate in old.spec.scheduling_gates.iter().map(|gate| &gate.name).filter(|name| name.starts_with(GATE_PREFIX))
        {
            if new.spec.scheduling_gates.iter().all(|kept| kept.name != *gate)
                && let Some(workload) = named().or_else(|| self.workloads.owned_by(new.uid()).pop())
                && workload.is_admitted()
            {
                let is_group = new.label(GROUP_LABEL).or(new.annotation(GROUP_LABEL)).is_some();
                let labels = queue_label(&workload).and("name", gate).and("is_group", &is_group.to_string());
                self.add(GATE_REMOVAL, &labels, self.seconds_since(since(&workload, workload::ADMITTED)));
            }
        }
    }

    /// A queue's series go when it does.
    fn forget_the_deleted(&self) {
        let mut gone = self.lineage.take_in_changes(&mut self.source.deleted_cohorts.lock());
        let is_hidden =
            |change: &&Change<LocalQueue>| change.new.as_ref().is_none_or(|queue| !self.source.exposes(queue));
        gone.extend(self.local_queues.drain().iter().filter(is_hidden).map(|change| local_labels(change.latest())));
        if !gone.is_empty() {
            self.source.counted.lock().forget(|labels| gone.iter().any(|subject| labels.include(subject)));
        }
    }
}

impl Controller for Recorder {
    /// A new Workload, whose job is to be looked up.
    type Key = Key;

    fn observe(&mut self, queue: &mut Queue<Key>) {
        let times_creation =
            self.has_started && self.source.config.enabled(FeatureGate::MetricForWorkloadCreationLatency);
        self.has_started = true;
        for change in self.workloads.drain() {
            self.count_in_cohorts(&change);
            match (&change.old, &change.new) {
                (Some(old), Some(new)) => {
                    self.on_the_way_in(old, new);
                    self.on_the_way_out(old, new);
                }
                (None, Some(new)) if times_creation => queue.add(new.key()),
                (Some(old), None) => drop(self.take_decider(old)),
                _ => {}
            }
        }
        for Change { old, new } in self.pods.iter().flat_map(Feed::drain) {
            old.zip(new).into_iter().for_each(|(old, new)| self.ungated(&old, &new));
        }
        self.forget_the_deleted();
    }

    /// `RecordWorkloadCreationLatency` in `pkg/controller/jobframework/utils.go`.
    async fn reconcile(&mut self, key: &Key) -> Result<Wake, ApiError> {
        let Some(workload) = self.workloads.get(key) else { return Ok(Wake::OnChange) };
        let Some(owner) = workload.metadata.owner_references.first() else { return Ok(Wake::OnChange) };
        // Every kind that Kueue manages has such a plural.
        let plural = format!("{}s", owner.kind.to_lowercase()).into();
        let resource =
            Resource { api_version: owner.api_version.to_string().into(), kind: owner.kind.to_string().into(), plural };
        let job = self.cx.get(&resource.named(&key.namespace, &owner.name).path()).await.ok();
        if let Some(job) = job.and_then(|job| Partial::read(&job).ok()).filter(|job| job.metadata.generation <= 1) {
            let latency = elapsed(job.created(), workload.created()).as_secs_f64();
            self.add(CREATION_LATENCY, &Labels::of("job_kind", &owner.kind), latency);
        }
        Ok(Wake::OnChange)
    }
}

fn since(workload: &Workload, condition: &str) -> Option<Timestamp> {
    workload.condition(condition)?.last_transition_time
}

fn queue_label(workload: &Workload) -> Labels {
    Labels::of("cluster_queue", workload.status.admission.as_ref().map_or("", |admission| &admission.cluster_queue))
}

fn class_label(workload: &Workload) -> Labels {
    Labels::of("priority_class", workload.spec.priority_class_ref.as_ref().map_or("", |class| &class.name))
}
