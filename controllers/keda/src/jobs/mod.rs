//! The ScaledJob controller.
//!
//! Upstream: `reconcileScaledJob` in `controllers/keda/scaledjob_controller.go`.

mod decision;
mod poll;
mod reckoning;

use std::collections::{BTreeMap, BTreeSet};

use towtank_metrics::{MetricStore, Rhythm, Targets};
use towtank_objects::{Job, Pod};
use towtank_runtime::{
    Addressed, ApiError, Context, Controller, Delete, EventType, Feed, Inbox, Key, Manager, Queue, View, Wake,
};

use crate::{
    EVENT_SOURCE,
    api::{
        FINALIZER, PAUSED, ScaledJob, TriggerStatus, check_triggers, is_switched_on, polling_interval, write_status,
    },
    happened::Happened,
    holdup::{Holdup, Reporter},
    scalers::{Resolver, SOURCES_OF_PARAMETERS, Scalers, announce_watch, live::Network, may_mend},
};

const NAME_LABEL: &str = "scaledjob.keda.sh/name";
const GENERATION_ANNOTATION: &str = "scaledjob.keda.sh/generation";

pub fn install(manager: &Manager, store: &MetricStore, network: Network) {
    let store = store.clone();
    manager.add("keda-jobs", move |cx| Jobs {
        scaled: cx.feed(),
        jobs: cx.feed().only_of(|job| scaled_job_of(job).is_some()),
        pods: cx.feed().only_of(|pod| scaled_job_of(pod).is_some()),
        sources: Targets::new(&cx),
        store_changes: store.changes().subscribe(&cx),
        store: store.clone(),
        network: network.clone(),
        loops: BTreeMap::new(),
        broken: BTreeSet::new(),
        cx: cx.with_event_source(EVENT_SOURCE),
    });
}

struct Jobs {
    cx: Context,
    scaled: Feed<ScaledJob>,
    jobs: Feed<Job>,
    pods: Feed<Pod>,
    sources: Targets,
    store: MetricStore,
    store_changes: Inbox<()>,
    network: Network,
    loops: BTreeMap<Key, ScaleLoop>,
    /// Those whose scalers could not be built, which a change to a Secret or the like may mend.
    broken: BTreeSet<Key>,
}

/// The polling of one generation of a ScaledJob.
struct ScaleLoop {
    generation: i64,
    scalers: Scalers,
    polls: Rhythm,
    reporter: Reporter,
}

fn scaled_job_of(object: &impl View) -> Option<Key> {
    Some(Key::new(object.namespace(), object.label(NAME_LABEL)?))
}

impl Controller for Jobs {
    type Key = Key;

    fn observe(&mut self, queue: &mut Queue<Key>) {
        for change in self.scaled.drain() {
            let key = change.latest().key();
            if change.new.is_none() {
                self.loops.remove(&key);
                self.broken.remove(&key);
            } else if change.alters(|scaled| (&scaled.spec, scaled.annotation(PAUSED), scaled.is_deleting())) {
                queue.add(key);
            }
        }
        for source in self.sources.drain() {
            self.broken.iter().filter(|key| may_mend(&source, key)).for_each(|key| queue.add(key.clone()));
        }
        let mut affected: Vec<_> =
            self.jobs.drain().iter().filter_map(|change| scaled_job_of(change.latest())).collect();
        affected.extend(self.pods.drain().iter().filter_map(|change| scaled_job_of(change.latest())));
        if !self.store_changes.drain().is_empty() {
            affected.extend(self.loops.keys().cloned());
        }
        affected.extend(self.loops.iter().filter(|(_, one)| one.scalers.take_changes()).map(|(key, _)| key.clone()));
        for key in affected {
            if let Some(running) = self.loops.get_mut(&key) {
                queue.add_at(key, running.polls.request());
            }
        }
    }

    async fn reconcile(&mut self, key: &Key) -> Result<Wake, ApiError> {
        let Some(scaled) = self.scaled.get(key) else { return Ok(Wake::OnChange) };
        if scaled.is_deleting() {
            self.stop(&scaled);
            return self.cx.set_finalizer(&scaled, FINALIZER, false).await.map(|()| Wake::OnChange);
        }
        if !scaled.has_finalizer(FINALIZER) {
            return self.cx.set_finalizer(&scaled, FINALIZER, true).await.map(|()| Wake::At(self.cx.now()));
        }
        let mut status = scaled.status.clone();
        status.describe(&scaled.spec.triggers);
        self.broken.remove(key);
        if self.report_pause(&scaled, &mut status) {
            self.stop(&scaled);
        } else if self.loops.get(key).is_none_or(|running| running.generation != scaled.metadata.generation) {
            self.roll_out(&scaled).await?;
            self.start(&scaled, &mut status).await?;
        }
        self.poll(&scaled, &mut status).await;
        write_status(&self.cx, &scaled, &scaled.status, &status).await?;
        Ok(self.loops.get(key).and_then(|running| running.polls.due()).into())
    }
}

impl Jobs {
    /// Says whether it is paused.
    fn report_pause(&self, scaled: &ScaledJob, status: &mut TriggerStatus) -> bool {
        let paused = is_switched_on(scaled, PAUSED);
        if status.holds("Paused") != Some(paused) {
            let (reason, state) =
                if paused { ("ScaledJobPaused", "paused") } else { ("ScaledJobUnpaused", "unpaused") };
            status.set("Paused", Some(paused), reason, &format!("ScaledJob is {state}"));
            self.cx.event(scaled, EventType::Normal, reason, status.message("Paused"));
            self.cx.clear_verdict(scaled);
            self.cx.note(scaled, if paused { Happened::Paused } else { Happened::Unpaused });
        }
        if paused {
            status.set("Ready", Some(true), "ScaledJobReady", "ScaledJob is paused, skipping reconcile loop");
            self.cx.set_verdict(scaled, Holdup::Paused);
        }
        paused
    }

    /// Deletes the Jobs of earlier generations.
    async fn roll_out(&self, scaled: &ScaledJob) -> Result<(), ApiError> {
        let (generation, mut old) = (scaled.metadata.generation.to_string(), self.jobs.owned_by(scaled.uid()));
        old.retain(|job| job.annotation(GENERATION_ANNOTATION) != Some(&generation));
        if old.is_empty() || scaled.spec.rolls_out_gradually() {
            return Ok(());
        }
        let how = if scaled.spec.rollout.propagation_policy == "foreground" {
            Delete::Foreground
        } else {
            Delete::Gracefully
        };
        for job in &old {
            self.cx.delete(job, how).await?;
        }
        let message = format!("Deleted {} jobs owned by the previous version of the scaledJob", old.len());
        self.cx.event(scaled, EventType::Normal, "ScaledJobRolloutCleanupCompleted", message);
        self.cx.note(scaled, Happened::JobsDeleted(old.len() as i64));
        Ok(())
    }

    async fn start(&mut self, scaled: &ScaledJob, status: &mut TriggerStatus) -> Result<(), ApiError> {
        let scalers = self.build_scalers(scaled).await;
        self.cx.take_setback().map_or(Ok(()), Err)?;
        let was_running = self.loops.remove(&scaled.key()).is_some();
        match scalers {
            Ok(scalers) => {
                if !was_running {
                    announce_watch(&self.cx, &scaled.reference(), true);
                    self.cx.event(scaled, EventType::Normal, "ScaledJobReady", "ScaledJob is ready for scaling");
                }
                status.set(
                    "Ready",
                    Some(true),
                    "ScaledJobReady",
                    "ScaledJob is defined correctly and is ready to scaling",
                );
                let polls = Rhythm::starting_now(self.cx.clock(), polling_interval(scaled.spec.polling_interval));
                self.loops.insert(
                    scaled.key(),
                    ScaleLoop { generation: scaled.metadata.generation, scalers, polls, reporter: Reporter::default() },
                );
            }
            Err((message, cause)) => {
                self.broken.insert(scaled.key());
                SOURCES_OF_PARAMETERS.iter().for_each(|resource| self.sources.watch(resource));
                if status.message("Ready") != message {
                    self.cx.event(scaled, EventType::Warning, "ScaledJobCheckFailed", message);
                    self.cx.clear_verdict(scaled);
                    self.cx.note(scaled, Happened::CheckFailed { message: cause.clone() });
                }
                status.set_check_failed("ScaledJob", message);
                self.cx.set_verdict(scaled, Holdup::CheckFailed { message: cause });
            }
        }
        Ok(())
    }

    /// An error is the condition's message, and the cause that upstream only logs.
    async fn build_scalers(&self, scaled: &ScaledJob) -> Result<Scalers, (&'static str, String)> {
        let spec = &scaled.spec;
        check_triggers(&spec.triggers)
            .map_err(|cause| ("ScaledJob doesn't have correct triggers specification", cause))?;
        let (template, container) = (&spec.job_target_ref["template"], &spec.env_source_container_name);
        let resolver = Resolver { cx: &self.cx, owner: scaled.reference(), template, container };
        let scalers = Scalers::build(&resolver, &self.network, &spec.triggers, false).await;
        let scalers = scalers.map_err(|cause| ("Failed to ensure ScaledJob is correctly created", cause))?;
        if spec.triggers.iter().any(|trigger| !trigger.metric_type.is_empty()) {
            return Err((
                "Cannot set metricType in ScaledJob triggers",
                "a trigger of a ScaledJob can have no metricType".into(),
            ));
        }
        Ok(scalers)
    }

    fn stop(&mut self, scaled: &ScaledJob) {
        if self.loops.remove(&scaled.key()).is_some() {
            announce_watch(&self.cx, &scaled.reference(), false);
        }
    }
}
