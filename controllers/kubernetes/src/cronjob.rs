//! Starts Jobs on a schedule.
//!
//! Upstream: `syncCronJob` in `pkg/controller/cronjob/cronjob_controllerv2.go`.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use towtank_objects::*;
use towtank_runtime::{
    cron::Schedule,
    json::{self, Value, json, text},
    *,
};

use crate::{happened::Happened, pods, waiting::Waiting};

/// Upstream wakes this long after the scheduled time, in case clocks differ.
const SKEW: Duration = Duration::from_millis(100);

#[derive(Default, Deserialize)]
#[serde(default)]
struct CronJob {
    metadata: Meta,
    spec: CronJobSpec,
    status: CronJobStatus,
}

object!(CronJob, "batch/v1", "CronJob", "cronjobs");

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CronJobSpec {
    schedule: String,
    time_zone: Option<String>,
    starting_deadline_seconds: Option<i64>,
    concurrency_policy: String,
    suspend: bool,
    job_template: Value,
    successful_jobs_history_limit: Option<usize>,
    failed_jobs_history_limit: Option<usize>,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct CronJobStatus {
    /// Where Jobs pile up it grows by one each run, so it is not read into a view, and its items stay shared.
    active: Value,
    last_schedule_time: Option<Timestamp>,
    last_successful_time: Option<Timestamp>,
}

impl CronJobStatus {
    fn active(&self) -> &[Value] {
        json::items(&self.active)
    }
}

pub struct CronJobs {
    cx: Context,
    cron_jobs: Feed<CronJob>,
    jobs: Feed<Job>,
    /// By a CronJob's UID: what a review has left in its status, while another review would find nothing.
    reviewed: Lookup<String, (Value, Option<Timestamp>)>,
}

impl CronJobs {
    pub fn new(cx: Context) -> Self {
        let is_ours = |job: &Job| job.metadata.owner_references.iter().any(|owner| owner.kind == "CronJob");
        Self {
            cron_jobs: cx.feed(),
            jobs: cx.feed().only_of(is_ours),
            reviewed: Lookup::default(),
            cx: cx.with_event_source("cronjob-controller"),
        }
    }

    /// Takes Jobs that have ended or gone off the active list, and deletes those beyond the history limits.
    async fn review(&self, cron: &CronJob, status: &mut CronJobStatus) -> Result<(), ApiError> {
        let jobs = self.jobs.owned_by(cron.uid());
        let mut endings = Lookup::default();
        endings.extend(jobs.iter().map(|job| (job.uid(), job.ending())));
        let stays = |active: &&Value| {
            let name = text(&active["name"]);
            let (reason, message) = match endings.get(&text(&active["uid"])) {
                Some(None) => return true,
                Some(Some(ending)) => {
                    ("SawCompletedJob", format!("Saw completed job: {name}, condition: {}", ending.kind))
                }
                None => ("MissingJob", format!("Active job went missing: {name}")),
            };
            self.cx.event(cron, EventType::Normal, reason, message);
            false
        };
        let active: Vec<Value> = status.active().iter().filter(stays).cloned().collect();
        if active.len() < status.active().len() {
            status.active = active.into();
        }
        let completions = jobs.iter().filter_map(|job| job.status.completion_time);
        status.last_successful_time = completions.chain(status.last_successful_time).max();
        let mut history: Vec<&Arc<Job>> =
            jobs.iter().filter(|job| job.ending().is_some() && !job.is_deleting()).collect();
        history.sort_by_key(|job| job.status.start_time.unwrap_or(Timestamp::MAX));
        let limits =
            [("Complete", cron.spec.successful_jobs_history_limit), ("Failed", cron.spec.failed_jobs_history_limit)];
        for (ending, limit) in limits {
            let ended: Vec<_> = history.iter().filter(|job| job.status.conditions.is_true(ending)).collect();
            for job in &ended[..ended.len().saturating_sub(limit.unwrap_or(usize::MAX))] {
                self.cx.retire(&job.reference(), Delete::Gracefully).await?;
                self.announce_deletion(cron, job.name());
            }
        }
        Ok(())
    }

    fn announce_deletion(&self, cron: &CronJob, job: &str) {
        self.cx.event(cron, EventType::Normal, "SuccessfulDelete", format!("Deleted job {job}"));
    }

    async fn start(&self, cron: &CronJob, time: Timestamp, status: &mut CronJobStatus) -> Result<(), ApiError> {
        match cron.spec.concurrency_policy.as_str() {
            "Forbid" if !status.active().is_empty() => {
                let message = "Not starting job because prior execution is running and concurrency policy is Forbid";
                self.cx.event(cron, EventType::Normal, "JobAlreadyActive", message);
                self.cx.set_verdict(
                    cron,
                    Waiting::JobAlreadyActive { scheduled: time, job: text(&status.active[0]["name"]).to_owned() },
                );
                return Ok(());
            }
            "Replace" => {
                for name in json::items(&status.active.take()).iter().map(|active| text(&active["name"])) {
                    self.cx.delete(&Job::RESOURCE.named(cron.namespace(), name), Delete::Gracefully).await?;
                    self.announce_deletion(cron, name);
                }
            }
            _ => {}
        }
        let (name, template) = (format!("{}-{}", cron.name(), time.as_second() / 60), &cron.spec.job_template);
        let metadata = json!({
            "name": name, "namespace": cron.namespace(), "ownerReferences": [cron.as_controller()],
            "labels": template["metadata"]["labels"], "annotations": template["metadata"]["annotations"],
        });
        let mut job = json!({"metadata": metadata, "spec": template["spec"]});
        pods::set_annotation(&mut job, "batch.kubernetes.io/cronjob-scheduled-timestamp", time);
        let mut active = status.active().to_vec();
        let uid = match (self.cx.create(&Job::RESOURCE, job).await, self.jobs.find(cron.namespace(), &name)) {
            (Ok(written), _) => {
                self.cx.event(cron, EventType::Normal, "SuccessfulCreate", format!("Created job {name}"));
                self.cx.note(cron, Happened::JobStarted { name: name.as_str().into() });
                written.uid().to_owned()
            }
            (Err(error), Some(existing)) if error.is_already_exists() => {
                active.retain(|active| active["uid"] != existing.uid());
                existing.uid().to_owned()
            }
            (Err(error), _) => {
                self.cx.event(cron, EventType::Warning, "FailedCreate", format!("Error creating job: {error}"));
                self.cx.set_verdict(cron, Waiting::JobRefused(error.clone()));
                return Err(error);
            }
        };
        self.cx.clear_verdict(cron);
        active.push(
            json!({"apiVersion": "batch/v1", "kind": "Job", "namespace": cron.namespace(), "name": name, "uid": uid}),
        );
        status.active = active.into();
        status.last_schedule_time = Some(time);
        Ok(())
    }
}

impl Controller for CronJobs {
    type Key = Key;

    fn observe(&mut self, queue: &mut Queue<Key>) {
        for change in self.cron_jobs.drain().iter().filter(|change| change.alters(|cron| cron.metadata.generation)) {
            queue.add(change.latest().key());
            self.reviewed.remove(change.latest().uid());
        }
        let changes = self.jobs.drain();
        for job in changes.iter().filter(|change| bears_on_a_review(change)).flat_map(Change::states) {
            job.metadata.owner_references.iter().for_each(|owner| drop(self.reviewed.remove(owner.uid.as_str())));
        }
        for change in changes.iter().filter(|change| change.alters(|job| job.ending().is_some())) {
            let owner = change.latest().controller().filter(|owner| owner.kind == "CronJob");
            owner.into_iter().for_each(|owner| queue.add(Key::new(change.latest().namespace(), &owner.name)));
        }
    }

    async fn reconcile(&mut self, key: &Key) -> Result<Wake, ApiError> {
        let Some(cron) = self.cron_jobs.get(key) else { return Ok(Wake::OnChange) };
        let (mut status, now, mut next) = (cron.status.clone(), self.cx.now(), None);
        if self.reviewed.remove(cron.uid()).is_none_or(|it| it != (status.active.clone(), status.last_successful_time))
        {
            self.review(&cron, &mut status).await?;
        }
        match Schedule::parse(&cron.spec.schedule, cron.spec.time_zone.as_deref()) {
            Err(error) => self.cx.warn(&cron, format!("it never runs: {error}")),
            Ok(schedule) if !cron.spec.suspend && !cron.is_deleting() => {
                match due(&cron, &schedule, now) {
                    Some(time) => self.start(&cron, time, &mut status).await?,
                    None => self.cx.clear_verdict(&cron),
                }
                let last = status.last_schedule_time.unwrap_or(cron.created());
                next = schedule.next_after(schedule.latest_between(last, now).unwrap_or(last));
            }
            Ok(_) => self.cx.clear_verdict(&cron),
        }
        self.cx.update_status(&cron, &cron.status, &status).await?;
        *self.reviewed.or_default(cron.uid()) = (status.active, status.last_successful_time);
        Ok(next.map(|time| later(time, SKEW)).into())
    }
}

/// A Job that is new or still runs is of no interest, as long as its owners stay.
fn bears_on_a_review(change: &Change<Job>) -> bool {
    change.states().any(|job| job.ending().is_some() || job.status.completion_time.is_some())
        || (change.old.is_some() && change.alters(|job| &job.metadata.owner_references))
}

/// The latest scheduled time that has had no Job, unless it is too late to start one.
fn due(cron: &CronJob, schedule: &Schedule, now: Timestamp) -> Option<Timestamp> {
    let time = schedule.latest_between(cron.status.last_schedule_time.unwrap_or(cron.created()), now)?;
    cron.spec.starting_deadline_seconds.is_none_or(|limit| later(time, crate::seconds(limit)) > now).then_some(time)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, view};

    #[test]
    fn the_latest_of_years_of_missed_runs_is_found() {
        let (cron, sunday) = (CronJob::default(), "2026-01-04T12:00:30Z".parse().unwrap());
        let latest = |schedule| due(&cron, &Schedule::parse(schedule, None).unwrap(), sunday).unwrap().to_string();
        assert_eq!(latest("* 9-17 * * mon-fri"), "2026-01-02T17:59:00Z");
        assert_eq!(latest("@every 1m"), "2026-01-04T12:00:00Z");
    }

    #[test]
    fn only_the_latest_missed_run_starts_and_only_within_its_deadline() {
        let hourly = Schedule::parse("@hourly", None).unwrap();
        let due_at = |now: i64, deadline: Option<i64>| {
            let cron =
                view(json!({"spec": {"startingDeadlineSeconds": deadline}, "status": {"lastScheduleTime": at(3600)}}));
            due(&cron, &hourly, at(now))
        };
        assert_eq!(due_at(7199, None), None);
        assert_eq!(due_at(360_060, None), Some(at(360_000)));
        assert_eq!([due_at(7210, Some(30)), due_at(7260, Some(30))], [Some(at(7200)), None]);
    }
}
