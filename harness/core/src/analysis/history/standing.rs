//! Where a job stands at the end of an instant, in the words of the controller that keeps it there.

use std::{collections::BTreeSet, sync::Arc};

use towtank_jobs::JobState;
use towtank_kueue::{
    api::{CheckState, Workload},
    workload::{EVICTED, FINISHED, OWNER_NOT_FOUND, QUOTA_RESERVED},
};
use towtank_objects::{Conditions, Job, Pod};
use towtank_runtime::View;

use super::{Ending, Phase, crew::Crew, need};

/// The objects of a job that has not ended.
#[derive(Clone, Default)]
pub(super) struct Standing {
    pub job: Option<Arc<Job>>,
    /// Of a job of another kind.
    pub state: Option<JobState>,
    pub workload: Option<Arc<Workload>>,
    /// The slice that is to replace an elastic job's Workload. The job runs on while it waits.
    successor: Option<Arc<Workload>>,
    pub crew: Crew,
    /// Whether other objects make its pods, perhaps one after the other.
    pub has_parts: bool,
    /// The UIDs of the Jobs among them that have not made all their pods.
    pub short_parts: BTreeSet<String>,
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
    pub fn phase(&self, now: Option<Phase>) -> Option<Phase> {
        let is_suspended =
            self.job.as_ref().is_some_and(|job| job.spec.suspend) || self.state == Some(JobState::Suspended);
        // A Workload alone, or one whose pods cannot be told, runs while it is admitted.
        let seems_to_run = self.workload.is_some() || self.state == Some(JobState::Ready);
        Some(match self.workload.as_deref() {
            Some(workload) if workload.is_evicted() => Phase::Evicted,
            Some(workload) if !workload.has_quota() => Phase::Waiting,
            Some(workload) if !workload.is_admitted() => Phase::Gated,
            None if is_suspended => Phase::Waiting,
            _ if self.job.is_none() && !self.crew.has_had_pods && seems_to_run => Phase::Running,
            _ if self.lacks_pods() => Phase::Starting,
            _ if self.crew.working() > 0 => Phase::Running,
            _ if now == Some(Phase::Running) => return None,
            _ => Phase::Starting,
        })
    }

    /// The most pods that it can need now, where that is known.
    fn most_needed(&self) -> Option<usize> {
        // An elastic job runs on with what it has, while a larger slice waits.
        let admitted = self.workload.as_deref().map(need::of_workload);
        self.job.as_deref().map(need::of_job).into_iter().chain(admitted).min()
    }

    /// The moment between a pod's end and its controller's answer to that is no lack.
    fn lacks_pods(&self) -> bool {
        let (working, most) = (self.crew.working(), self.most_needed());
        if most.is_some_and(|most| working >= most) {
            return false;
        }
        let are_unmade = match (&self.job, most) {
            (Some(job), Some(most)) => need::is_short(job, most),
            _ if self.has_parts => !self.short_parts.is_empty(),
            (_, Some(most)) => self.state != Some(JobState::Ready) && working + self.crew.finished < most,
            (_, None) => false,
        };
        are_unmade || self.crew.held_up() > 0
    }

    /// How many pods it needs at once now.
    pub fn width(&self) -> usize {
        self.job.as_ref().and_then(|_| self.most_needed()).unwrap_or(self.crew.working() + self.crew.held_up())
    }

    pub fn reason(&self, phase: Phase) -> String {
        match (phase, self.workload.as_deref()) {
            (Phase::Running, _) => self.placement(),
            (Phase::Starting, _) => self.lack(),
            (_, Some(workload)) => held_by_kueue(workload),
            (_, None) => "it is suspended, and has no Workload".to_owned(),
        }
    }

    fn lack(&self) -> String {
        let why = match self.crew.pending.values().next() {
            Some(pod) => why_pending(pod),
            None if self.crew.cut_off > 0 => "a machine of its pods is lost".to_owned(),
            None if self.crew.working() > 0 => "the others have not been made".to_owned(),
            None => "it has no pod".to_owned(),
        };
        if self.crew.working() > 0 { format!("only some of its pods run: {why}") } else { why }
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

fn held_by_kueue(workload: &Workload) -> String {
    let said = workload.condition(QUOTA_RESERVED).map(|condition| without_uids(&condition.message));
    if let Some(evicted) = workload.true_condition(EVICTED) {
        return said.filter(|_| !workload.has_quota()).unwrap_or_else(|| without_uids(&evicted.message));
    }
    if !workload.has_quota() {
        let untried = if workload.spec.active { "it is in line behind others" } else { "it is deactivated" };
        return said.unwrap_or_else(|| untried.to_owned());
    }
    let unmet = workload.status.admission_checks.iter().filter(|check| check.state != CheckState::Ready);
    let checks: Vec<String> = unmet
        .map(|check| match check.message.as_str() {
            "" => format!("admission check {}", check.name),
            message => format!("admission check {}: {message}", check.name),
        })
        .collect();
    let awaited = if checks.is_empty() { "room in its topology".to_owned() } else { checks.join("; ") };
    format!("it has quota, and waits for {awaited}")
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
