//! Where a job stands at the end of an instant, in the words of the controller that keeps it there.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use towtank_jobs::JobState;
use towtank_kueue::{
    api::{CheckState, Workload},
    workload::{EVICTED, FINISHED, OWNER_NOT_FOUND, QUOTA_RESERVED},
};
use towtank_objects::{Conditions, Job, Pod};
use towtank_runtime::View;

use super::{Ending, Phase};

/// The objects of a job that has not ended.
#[derive(Clone, Default)]
pub(super) struct Standing {
    pub job: Option<Arc<Job>>,
    /// Of a job of another kind.
    pub state: Option<JobState>,
    pub workload: Option<Arc<Workload>>,
    /// The slice that is to replace an elastic job's Workload. The job runs on while it waits.
    successor: Option<Arc<Workload>>,
    /// By UID.
    pub pending: BTreeMap<String, Arc<Pod>>,
    /// By UID, with the time that each started.
    pub running: BTreeMap<String, f64>,
    pub has_had_pods: bool,
    pub is_deleted: bool,
}

impl Standing {
    /// Takes in a Workload of the job's that has come or changed.
    pub fn follow(&mut self, workload: &Arc<Workload>) {
        let is_it = |known: &Arc<Workload>| known.uid() == workload.uid();
        let is_outgrown = |own: &Arc<Workload>| workload.replaces() == Some(own.key()) && !own.is_finished();
        if workload.is_superseded() {
            self.successor.take_if(|next| is_it(next));
            if self.workload.as_ref().is_some_and(is_it) {
                self.workload = self.successor.take();
            }
        } else if !workload.is_finished() && self.workload.as_ref().is_some_and(is_outgrown) {
            self.successor = Some(workload.clone());
        } else {
            self.workload = Some(workload.clone());
        }
    }

    /// Whether there is more to it than a Workload.
    pub fn has_object(&self) -> bool {
        self.job.is_some() || self.state.is_some()
    }

    pub fn ending(&self) -> Option<Ending> {
        let ending = match (&self.job, self.state, &self.workload) {
            (Some(job), ..) => job.ending().map(|ending| ending.kind.as_str()),
            (_, Some(state @ (JobState::Complete | JobState::Failed)), _) => Some(state.as_str()),
            (_, None, Some(workload)) => workload.true_condition(FINISHED).map(|finished| finished.reason.as_str()),
            _ => None,
        };
        match ending {
            Some("Failed") => Some(Ending::Failed),
            Some(OWNER_NOT_FOUND) => Some(Ending::Deleted),
            Some(_) => Some(Ending::Completed),
            None => self.is_deleted.then_some(Ending::Deleted),
        }
    }

    /// Nothing if it stays as it is, as between its last pod's end and its own.
    pub fn phase(&self, now: Option<Phase>) -> Option<(Phase, String)> {
        let is_suspended =
            self.job.as_ref().is_some_and(|job| job.spec.suspend) || self.state == Some(JobState::Suspended);
        match self.workload.as_deref() {
            Some(workload) if workload.is_evicted() || !workload.is_admitted() => return Some(held_by_kueue(workload)),
            None if is_suspended => return Some((Phase::Waiting, "it is suspended, and has no Workload".to_owned())),
            _ => {}
        }
        // A Workload alone, or one whose pods cannot be told, runs while it is admitted.
        let seems_to_run = self.workload.is_some() || self.state == Some(JobState::Ready);
        if !self.running.is_empty() || (self.job.is_none() && !self.has_had_pods && seems_to_run) {
            return Some((Phase::Running, self.placement()));
        }
        match self.pending.values().next() {
            Some(pod) => Some((Phase::Starting, why_pending(pod))),
            None if now == Some(Phase::Running) => None,
            None => Some((Phase::Starting, "it has no pod".to_owned())),
        }
    }

    fn placement(&self) -> String {
        let Some(admission) = self.workload.as_ref().and_then(|workload| workload.status.admission.as_ref()) else {
            return "it is in no queue".to_owned();
        };
        let flavors: Vec<&str> = admission.flavors().collect::<BTreeSet<_>>().into_iter().collect();
        let flavors = if flavors.is_empty() { String::new() } else { format!(", in flavor {}", flavors.join(", ")) };
        format!("admitted by ClusterQueue {}{flavors}", admission.cluster_queue)
    }
}

fn held_by_kueue(workload: &Workload) -> (Phase, String) {
    let said = workload.condition(QUOTA_RESERVED).map(|condition| without_uids(&condition.message));
    if let Some(evicted) = workload.true_condition(EVICTED) {
        let reason = said.filter(|_| !workload.has_quota()).unwrap_or_else(|| without_uids(&evicted.message));
        return (Phase::Evicted, reason);
    }
    if !workload.has_quota() {
        let untried = if workload.spec.active { "it is in line behind others" } else { "it is deactivated" };
        return (Phase::Waiting, said.unwrap_or_else(|| untried.to_owned()));
    }
    let unmet = workload.status.admission_checks.iter().filter(|check| check.state != CheckState::Ready);
    let checks: Vec<String> = unmet
        .map(|check| match check.message.as_str() {
            "" => format!("admission check {}", check.name),
            message => format!("admission check {}: {message}", check.name),
        })
        .collect();
    let awaited = if checks.is_empty() { "room in its topology".to_owned() } else { checks.join("; ") };
    (Phase::Gated, format!("it has quota, and waits for {awaited}"))
}

fn why_pending(pod: &Pod) -> String {
    match pod.status.conditions.of_type("PodScheduled") {
        _ if pod.is_bound() => "its pods are bound, and have not started".to_owned(),
        Some(scheduled) => {
            scheduled.message.split(" no new claims to deallocate").next().unwrap_or_default().to_owned()
        }
        None => "no scheduler has looked at its pods".to_owned(),
    }
}

pub(super) fn without_uids(message: &str) -> String {
    let parts = message.split_once(" (UID: ").and_then(|(before, rest)| Some((before, rest.split_once(')')?.1)));
    parts.map_or_else(|| message.to_owned(), |(before, after)| format!("{before}{after}"))
}
