//! One poll of a ScaledJob: read the triggers, create Jobs, and trim the history.
//!
//! Upstream: `RequestJobScale` in `pkg/scaling/executor/scale_jobs.go`.

use std::sync::Arc;

use towtank_objects::{Conditions, Job, Pod, PodPhase};
use towtank_runtime::{
    Addressed, ApiError, Delete, EventType, Labels, Object, View, join_all,
    json::{Value, json, object_at, text},
};

use super::{
    GENERATION_ANNOTATION, Jobs, NAME_LABEL,
    decision::{Backlog, Demand, Unfinished, decide},
    reckoning::JobReckoning,
};
use crate::{
    api::{ScaledJob, TriggerStatus, inherited_labels},
    happened::{Activity, Cause, Happened},
    holdup::{Holdup, Polled},
    scalers::{Sighting, in_thousandths},
};

const HISTORY_LIMIT: i32 = 100;
/// A manifest can ask for any number, and memory is finite. The next poll goes on.
const MOST_JOBS_A_POLL: i64 = 10_000;

#[derive(Default)]
struct ScaledJobMetrics {
    backlogs: Vec<Backlog>,
    /// The active triggers' metrics, and what each reads.
    metrics: Vec<String>,
    activity: Activity,
    errors: Vec<String>,
    unfed: Vec<Holdup>,
    sightings: Vec<Sighting>,
}

impl Jobs {
    pub(super) async fn poll(&mut self, scaled: &Arc<ScaledJob>, status: &mut TriggerStatus) {
        let Some(polled) = self.read_triggers(scaled, status).await else { return };
        let (jobs, min) = (self.jobs.owned_by(scaled.uid()), scaled.spec.min());
        let open: Vec<_> = jobs.iter().filter(|job| job.ending().is_none()).collect();
        let pending =
            open.iter().filter(|job| !self.has_started(job, &scaled.spec.scaling_strategy.pending_pod_conditions));
        let unfinished = Unfinished { all: open.len() as i64, pending: pending.count() as i64 };
        let demand @ Demand { needed, create, .. } = decide(&scaled.spec, &polled.backlogs, unfinished);

        let mut holdups: Vec<_> =
            polled.errors.iter().map(|error| Holdup::TriggerError { message: error.clone() }).collect();
        let cause =
            if unfinished.all < min { Cause::MinReplicaCount(min) } else { Cause::Triggers(polled.activity.clone()) };
        let created = self.create_jobs(scaled, create, cause).await;
        holdups.extend(created.clone().err().map(Holdup::JobsRefused));
        if needed > scaled.spec.limit() {
            holdups.push(Holdup::MaxReplicaCount { activity: polled.activity.clone(), needed });
        }
        // A Job that the server finds invalid stays so until the spec changes.
        let failed = created.is_err_and(|error| !matches!(error.code, 400 | 422))
            | self.trim_history(scaled, &jobs).await.is_err();
        if let Some(running) = self.loops.get_mut(&scaled.key()).filter(|_| failed) {
            running.polls.request();
        }
        self.report(scaled, status, &polled);
        holdups.extend(polled.unfed);
        let (started, sightings) = (self.cx.clock().started(), polled.sightings);
        let reckoning = JobReckoning { scaled: scaled.clone(), started, unfinished, demand, sightings };
        if let Some(running) = self.loops.get_mut(&scaled.key()) {
            running.reporter.report(&self.cx, scaled, !holdups.is_empty(), Polled { holdups, reckoning });
        }
    }

    /// `None` unless a poll is due.
    async fn read_triggers(&mut self, scaled: &ScaledJob, status: &mut TriggerStatus) -> Option<ScaledJobMetrics> {
        let running = self.loops.get_mut(&scaled.key())?;
        running.polls.begin()?;
        let scalers = &mut running.scalers;
        let answers = self.network.ask_all(scalers.queries()).await;
        scalers.store_answers(answers);
        scalers.next_change(&self.store).map(|time| running.polls.request_from(time));
        status.external_metric_names = scalers.metric_names();
        let mut polled = ScaledJobMetrics { unfed: scalers.unfed(&self.store), ..ScaledJobMetrics::default() };
        for scaler in &scalers.external {
            let read = scaler.read(&self.store);
            polled.sightings.push(scaler.sighting(&read, &self.store));
            match read {
                Ok(measured) if measured.is_active => {
                    polled
                        .backlogs
                        .push(Backlog { length: in_thousandths(measured.value), per_job: scaler.target.amount });
                    polled.metrics.push(scaler.metric.clone());
                    polled.activity.0.push(scaler.describe(measured.found, &self.store));
                }
                Ok(_) => {}
                Err(error) => polled.errors.push(error),
            }
        }
        Some(polled)
    }

    fn has_started(&self, job: &Job, conditions: &[String]) -> bool {
        let started = |pod: &Arc<Pod>| match conditions {
            [] => matches!(pod.status.phase, PodPhase::Running | PodPhase::Succeeded),
            _ => conditions.iter().all(|kind| pod.status.conditions.is_true(kind)),
        };
        self.pods.owned_by(job.uid()).iter().any(started)
    }

    /// Gives the first refusal.
    async fn create_jobs(&self, scaled: &ScaledJob, count: i64, cause: Cause) -> Result<(), ApiError> {
        let (resource, job) = (Job::RESOURCE, job_for(scaled));
        let replies = join_all((0..count.min(MOST_JOBS_A_POLL)).map(|_| self.cx.create(&resource, job.clone()))).await;
        let created = replies.iter().flatten().count() as i64;
        if created > 0 {
            self.cx.event(scaled, EventType::Normal, "KEDAJobsCreated", format!("Created {created} jobs"));
            self.cx.note(scaled, Happened::JobsCreated { count: created, cause });
        }
        let Some(error) = replies.into_iter().find_map(Result::err) else { return Ok(()) };
        self.cx.event(
            scaled,
            EventType::Warning,
            "KEDAJobCreateFailed",
            format!("Failed to create job {}-: {error}", scaled.name()),
        );
        Err(error)
    }

    async fn trim_history(&self, scaled: &ScaledJob, jobs: &[Arc<Job>]) -> Result<(), ApiError> {
        let spec = &scaled.spec;
        for (kind, limit) in
            [("Complete", spec.successful_jobs_history_limit), ("Failed", spec.failed_jobs_history_limit)]
        {
            let mut ended: Vec<_> =
                jobs.iter().filter(|job| job.ending().is_some_and(|ending| ending.kind == kind)).collect();
            ended.sort_by_key(|job| job.status.completion_time);
            let surplus = ended.len().saturating_sub(limit.unwrap_or(HISTORY_LIMIT).try_into().unwrap_or(0));
            let deletions = join_all(ended[..surplus].iter().map(|job| self.cx.retire(*job, Delete::Gracefully))).await;
            deletions.into_iter().collect::<Result<(), _>>()?;
        }
        Ok(())
    }

    fn report(&self, scaled: &ScaledJob, status: &mut TriggerStatus, polled: &ScaledJobMetrics) {
        let is_active = !polled.backlogs.is_empty() || scaled.spec.min() > 0;
        if is_active {
            status.set_last_active(self.cx.now());
        }
        polled.errors.iter().for_each(|error| self.cx.event(scaled, EventType::Warning, "KEDAScalerFailed", error));
        if !polled.errors.is_empty() {
            status.set_trigger_error("ScaledJob", is_active);
        } else if status.holds("Ready") != Some(true) {
            status.set(
                "Ready",
                Some(true),
                "ScaledJobReady",
                "ScaledJob is defined correctly and is ready for scaling",
            );
        }
        if status.holds("Active") != Some(is_active) {
            status.set_active(is_active);
            let reason = if is_active { "ScaledJobActive" } else { "ScaledJobInactive" };
            self.cx.event(scaled, EventType::Normal, reason, status.message("Active"));
        }
        status.set_activity(&polled.metrics);
    }
}

fn job_for(scaled: &ScaledJob) -> Value {
    let (name, mut spec) = (scaled.name(), scaled.spec.job_target_ref.clone());
    let mut labels = inherited_labels(scaled, name, "scaledjob.keda.sh/job-excluded-labels");
    labels.insert(NAME_LABEL, name);
    let mut annotations = Labels::from([(GENERATION_ANNOTATION, scaled.metadata.generation.to_string())]);
    annotations.extend(&scaled.metadata.annotations);
    object_at(&mut spec, &["template", "metadata"]).insert("generateName".into(), format!("{name}-").into());
    object_at(&mut spec, &["template", "metadata", "labels"]).insert(NAME_LABEL.into(), name.into());
    if text(&spec["template"]["spec"]["restartPolicy"]).is_empty() {
        object_at(&mut spec, &["template", "spec"]).insert("restartPolicy".into(), "OnFailure".into());
    }
    let metadata = json!({
        "generateName": format!("{name}-"),
        "namespace": scaled.namespace(),
        "labels": labels,
        "annotations": annotations,
        "ownerReferences": [scaled.as_controller()],
    });
    json!({"metadata": metadata, "spec": spec})
}
