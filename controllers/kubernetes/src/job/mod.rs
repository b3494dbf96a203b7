//! Runs Jobs to completion. This file acts on what [`plan`] decides.

mod indexes;
mod plan;
mod policy;
mod roster;
#[cfg(test)]
mod tests;
mod ttl;

use std::{sync::Arc, time::Duration};

use towtank_objects::*;
use towtank_runtime::{
    json::{self, Value, json},
    *,
};

pub use self::ttl::TimeToLive;
use self::{
    plan::{COMPLETION_INDEX, NewPod, Plan, SUCCESS_MET, TRACKING_FINALIZER, plan},
    policy::{Backoff, FAILURE_COUNT, IGNORED_FAILURE_COUNT},
    roster::Roster,
};
use crate::{
    dependants::Dependants,
    happened::Happened,
    pods::{self, all_ok, tolerate_absence},
    waiting::Waiting,
};

/// Changes to pods are gathered for this long.
const BATCH_PERIOD: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(60);
/// A generated name is this prefix and five more characters.
const LONGEST_PREFIX: usize = 58;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    Job(Key),
    /// A pod that no Job will count, whose finalizer must go.
    Untracked(Key),
}

#[derive(Default)]
struct Memory {
    backoff: Backoff,
    /// Passes in a row in which pods were refused.
    refusals: u32,
}

pub struct Jobs {
    cx: Context,
    jobs: Feed<Job>,
    pods: Dependants<Pod>,
    roster: Roster,
    /// By the Job's UID.
    memories: Lookup<String, Memory>,
}

impl Jobs {
    pub fn new(cx: Context) -> Self {
        let (jobs, pods) = (cx.feed(), Dependants::of::<Job>(&cx));
        Self {
            jobs,
            pods,
            roster: Roster::default(),
            memories: Lookup::default(),
            cx: cx.with_event_source("job-controller"),
        }
    }

    fn is_untracked(&self, pod: &Pod) -> bool {
        let is_done_with_it = |owner: &OwnerReference| {
            let job = self.jobs.find(pod.namespace(), &owner.name).filter(|job| job.uid() == owner.uid);
            (&*owner.api_version, &*owner.kind) == ("batch/v1", "Job")
                && job.is_none_or(|job| is_ours(&job) && job.ending().is_some())
        };
        pod.has_finalizer(TRACKING_FINALIZER) && pod.controller().is_none_or(is_done_with_it)
    }

    async fn release(&self, pods: &[Arc<Pod>]) -> Result<(), ApiError> {
        let release = |pod| async move {
            let patch = json!({"metadata": {"$deleteFromPrimitiveList/finalizers": [TRACKING_FINALIZER]}});
            tolerate_absence(self.cx.patch(pod, Patch::Strategic(patch)).await)
        };
        all_ok(join_all(pods.iter().map(release)).await)
    }

    async fn run(&mut self, job: Arc<Job>) -> Result<Wake, ApiError> {
        let pods = self.pods.claim_among(&self.cx, &*job, self.roster.of(&job)).await?;
        let mut plan = plan(&job, &pods, self.memories.or_default(job.uid()).backoff, self.cx.clock());
        let refusal = self.change_pods(&job, &mut plan).await?;

        // The status names ended pods before they may go, and counts them after, so a crash loses none and counts none twice.
        let mut stored = job.clone();
        if !plan.release.is_empty() && plan.status != job.status {
            let changes = json::merge_diff(&json::to_value(&job.status)?, &json::to_value(&plan.status)?);
            stored = self.cx.patch_status(&job, if_unchanged(&job, json!({"status": changes}))).await?.parse()?;
        }
        let memory = self.memories.or_default(job.uid());
        let refusals = if refusal.is_some() { memory.refusals + 1 } else { 0 };
        *memory = Memory { backoff: plan.backoff, refusals };
        self.release(&plan.release).await?;
        let status = settled(&plan, self.cx.clock().stamp());
        self.cx.update_status(&stored, &stored.status, &status).await?;
        self.announce(&job, &status);

        match (refusal, plan.backing_off_until) {
            (Some(error), _) if refusals == 1 => {
                self.cx.note(&job, Happened::FailedCreate { refusal: pods::without_pod_name(&error.message).into() })
            }
            (Some(_), _) => {}
            (None, Some(_)) => self.cx.set_verdict(&job, Waiting::Backoff),
            (None, None) => self.cx.clear_verdict(&job),
        }
        let clock = self.cx.clock();
        let retry = (refusals > 0).then(|| clock.after(crate::doubled(BATCH_PERIOD, refusals, LAST_RETRY)));
        let backoff = plan.backing_off_until.map(|until| until.max(clock.after(BATCH_PERIOD)));
        Ok(Wake::earliest([retry, backoff, plan.deadline.filter(|_| plan.fate.is_none())].into_iter().flatten()))
    }

    /// Gives the API server's refusal of a new pod, if there is one.
    async fn change_pods(&self, job: &Job, plan: &mut Plan) -> Result<Option<ApiError>, ApiError> {
        self.release(&plan.dismiss).await?;
        pods::delete(&self.cx, job, &[&plan.dismiss[..], &plan.terminate[..]].concat()).await?;
        if plan.create.is_empty() {
            return Ok(None);
        }
        let mut template = pods::from_template(job, &job.spec.template);
        json::list_at(&mut template, &["metadata"], "finalizers").push(TRACKING_FINALIZER.into());
        let new_pods = plan.create.iter().map(|new| with_identity(template.clone(), job, new));
        let (created, result) = pods::create(&self.cx, job, new_pods).await;
        if created > 0 {
            self.cx.note(job, Happened::PodsCreated(created));
        }
        plan.status.active += created as i32;
        Ok(result.err())
    }

    fn announce(&self, job: &Job, status: &JobStatus) {
        let (succeeded, completions) = (status.succeeded, job.spec.completions.unwrap_or(1));
        let is_news = |condition: &&Condition| job.status.conditions.is_true(&condition.kind) != condition.is_true();
        for condition in status.conditions.iter().filter(is_news) {
            let Condition { reason, message, .. } = condition;
            match condition.kind.as_str() {
                "Suspended" if condition.is_true() => {
                    self.cx.event(job, EventType::Normal, "Suspended", message.as_str())
                }
                "Suspended" => self.cx.event(job, EventType::Normal, "Resumed", message.as_str()),
                "Complete" => {
                    self.cx.event(job, EventType::Normal, "Completed", "Job completed");
                    self.cx.note(job, Happened::JobComplete { succeeded, completions });
                }
                "Failed" => {
                    self.cx.event(job, EventType::Warning, reason, message.as_str());
                    self.cx.note(job, Happened::JobFailed { succeeded, completions, reason: reason.clone() });
                }
                _ => {}
            }
        }
    }
}

impl Controller for Jobs {
    type Key = Work;

    fn observe(&mut self, queue: &mut Queue<Work>) {
        let batch_end = self.cx.clock().after(BATCH_PERIOD);
        let mut changed_pods = Vec::new();
        for change in self.jobs.drain() {
            let job = change.latest();
            if change.new.is_none() || job.ending().is_some() {
                self.memories.remove(job.uid());
                changed_pods.extend(self.pods.controlled_by(job));
            } else if change.alters(|job| job.metadata.generation) {
                queue.add(Work::Job(job.key()));
            } else {
                queue.add_at(Work::Job(job.key()), batch_end);
            }
        }
        let jobs = &self.jobs;
        let changes = self.pods.observe(jobs, |key| {
            if jobs.get(&key).is_some_and(|job| job.ending().is_none()) {
                queue.add_at(Work::Job(key), batch_end);
            }
        });
        changes.iter().for_each(|change| self.roster.follow(change, jobs));
        changed_pods.extend(changes.into_iter().filter_map(|change| change.new));
        changed_pods.iter().filter(|pod| self.is_untracked(pod)).for_each(|pod| queue.add(Work::Untracked(pod.key())));
    }

    async fn reconcile(&mut self, work: &Work) -> Result<Wake, ApiError> {
        match work {
            Work::Job(key) => {
                if let Some(job) = self.jobs.get(key).filter(|job| is_ours(job) && job.ending().is_none()) {
                    return self.run(job).await;
                }
            }
            Work::Untracked(key) => {
                self.release(self.pods.get(key).filter(|pod| self.is_untracked(pod)).as_slice()).await?
            }
        }
        Ok(Wake::OnChange)
    }
}

fn is_ours(job: &Job) -> bool {
    job.spec.managed_by.as_ref().is_none_or(|manager| manager == "kubernetes.io/job-controller")
}

/// The status once the released pods are counted. The Job ends only when its last pod has.
fn settled(plan: &Plan, now: Timestamp) -> JobStatus {
    let mut status = plan.status.clone();
    let counted = status.uncounted_terminated_pods.replace(UncountedPods::default()).unwrap_or_default();
    status.succeeded += counted.succeeded.len() as i32;
    status.failed += counted.failed.len() as i32;
    if let Some(fate) = plan.fate.as_ref().filter(|_| status.terminating == Some(0)) {
        let succeeds = fate.kind == SUCCESS_MET;
        let ending =
            Condition::new(if succeeds { "Complete" } else { "Failed" }, true, &fate.reason, &fate.message, now);
        status.conditions.set(Condition { last_probe_time: Some(now), ..ending });
        status.completion_time = succeeds.then_some(now);
    }
    status
}

fn with_identity(mut pod: Value, job: &Job, new: &NewPod) -> Value {
    let Some(index) = new.index else { return pod };
    pods::set_label(&mut pod, COMPLETION_INDEX, index);
    pods::set_annotation(&mut pod, COMPLETION_INDEX, index);
    if let Some([counted, ignored]) = new.failures {
        pods::set_annotation(&mut pod, FAILURE_COUNT, counted);
        if ignored > 0 {
            pods::set_annotation(&mut pod, IGNORED_FAILURE_COUNT, ignored);
        }
    }
    let suffix = format!("-{index}-");
    pod["metadata"]["generateName"] = format!("{:.*}{suffix}", LONGEST_PREFIX - suffix.len(), job.name()).into();
    pod["spec"]["hostname"] = format!("{}-{index}", job.name()).into();
    let field = json!({"apiVersion": "v1", "fieldPath": format!("metadata.labels['{COMPLETION_INDEX}']")});
    for list in ["initContainers", "containers"] {
        for container in pod["spec"].get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            let variables = json::list_at(container, &[], "env");
            if !variables.iter().any(|variable| variable["name"] == "JOB_COMPLETION_INDEX") {
                variables.push(json!({"name": "JOB_COMPLETION_INDEX", "valueFrom": {"fieldRef": field}}));
            }
        }
    }
    pod
}
