//! The pods of one job: which of them work, and what is lost when they are stopped.

use std::{collections::BTreeMap, sync::Arc};

use towtank_cloud::{CHECKPOINT_ANNOTATION, GANG_ANNOTATION};
use towtank_objects::{Condition, Conditions, Pod, PodPhase};
use towtank_runtime::{Change, View, duration};

use super::{JobHistory, Work, devices::Devices};

#[derive(Clone, Default)]
pub(super) struct Crew {
    /// By UID, as are the running ones.
    pub pending: BTreeMap<String, Arc<Pod>>,
    running: BTreeMap<String, Worker>,
    /// How many of those are on machines that are lost.
    pub cut_off: usize,
    /// How many have ended by themselves.
    pub finished: usize,
    pub has_had_pods: bool,
    is_gang: bool,
    /// In seconds.
    checkpoint_every: Option<f64>,
    /// Since when a gang has had all its pods.
    whole_since: Option<f64>,
    /// What a gang has lost, until the eviction shows that it is due to.
    undone: Loss,
}

#[derive(Clone)]
struct Worker {
    since: f64,
    /// When its machine was lost. Kubernetes shows it as running for minutes more.
    cut_off: Option<f64>,
    cpus: f64,
    gpus: f64,
}

/// The work since the last checkpoint.
#[derive(Clone, Copy, Default)]
pub(super) struct Loss {
    pub work: Work,
    pub seconds: f64,
}

impl Worker {
    fn seconds(&self, now: f64) -> f64 {
        self.cut_off.unwrap_or(now) - self.since
    }

    fn work(&self, seconds: f64) -> Work {
        let hours = seconds / 3_600.0;
        Work { pod_hours: hours, cpu_hours: hours * self.cpus, gpu_hours: hours * self.gpus }
    }
}

pub(super) fn disruption(pod: &Pod) -> Option<&Condition> {
    pod.status.conditions.of_type("DisruptionTarget").filter(|found| found.is_true())
}

impl Crew {
    pub fn working(&self) -> usize {
        self.running.len() - self.cut_off
    }

    /// How many exist, and do not work.
    pub fn held_up(&self) -> usize {
        self.pending.len() + self.cut_off
    }

    /// Books the work of a pod that ends. Gives the loss, if the pod ran and has not succeeded.
    pub fn see(&mut self, change: &Change<Pod>, devices: &Devices, job: &mut JobHistory, at: f64) -> Option<Loss> {
        let pod = change.latest();
        self.has_had_pods = true;
        let was_pending = self.pending.remove(pod.uid()).is_some();
        if change.new.is_some() && pod.is_active() {
            if pod.status.phase == PodPhase::Pending {
                self.pending.insert(pod.uid().to_owned(), pod.clone());
            } else if !self.running.contains_key(pod.uid()) {
                self.start(pod, devices, at);
            }
            return None;
        }
        let (has_succeeded, was_running) =
            (pod.status.phase == PodPhase::Succeeded, self.running.contains_key(pod.uid()));
        let has_finished = has_succeeded || (pod.is_finished() && disruption(pod).is_none());
        self.finished += usize::from(has_finished && (was_pending || was_running));
        if was_running && !has_succeeded {
            self.break_gang(at);
        }
        let worker = self.running.remove(pod.uid())?;
        self.cut_off -= usize::from(worker.cut_off.is_some());
        let seconds = worker.seconds(at);
        job.work += worker.work(seconds);
        if has_succeeded {
            job.done_pod_seconds += if self.is_gang { 0.0 } else { seconds };
            return None;
        }
        let seconds = self.unsaved(seconds);
        Some(if self.is_gang { std::mem::take(&mut self.undone) } else { Loss { work: worker.work(seconds), seconds } })
    }

    fn start(&mut self, pod: &Pod, devices: &Devices, at: f64) {
        self.is_gang |= pod.annotation(GANG_ANNOTATION) == Some("true");
        let every = pod.annotation(CHECKPOINT_ANNOTATION).and_then(|text| duration::parse_human(text).ok());
        self.checkpoint_every = every.map(duration::seconds).or(self.checkpoint_every);
        let (cpus, gpus) = (pod.requests().cpu as f64 / 1e3, devices.gpus_of(pod));
        self.running.insert(pod.uid().to_owned(), Worker { since: at, cut_off: None, cpus, gpus });
    }

    pub fn set_reachable(&mut self, pod: &Pod, is_reachable: bool, at: f64) {
        let Some(worker) = self.running.get_mut(pod.uid()).filter(|it| it.cut_off.is_some() == is_reachable) else {
            return;
        };
        worker.cut_off = (!is_reachable).then_some(at);
        if is_reachable {
            self.cut_off -= 1;
        } else {
            self.cut_off += 1;
            self.break_gang(at);
        }
    }

    /// The job has all the pods that it needs.
    pub fn be_whole(&mut self, at: f64) {
        if self.is_gang && self.whole_since.is_none() && self.working() > 0 {
            (self.whole_since, self.undone) = (Some(at), Loss::default());
        }
    }

    /// With one pod, all of a gang's go back to the last checkpoint.
    fn break_gang(&mut self, at: f64) {
        if let Some(since) = self.whole_since.take() {
            self.undone.seconds = self.unsaved(at - since);
            self.running.values().for_each(|worker| self.undone.work += worker.work(self.undone.seconds));
        }
    }

    fn unsaved(&self, seconds: f64) -> f64 {
        // In milliseconds, so that a stop at the very checkpoint loses nothing.
        let millis = |seconds: f64| (seconds * 1e3).round();
        match self.checkpoint_every.map(millis) {
            None => seconds,
            Some(0.0) => 0.0,
            Some(every) => millis(seconds) % every / 1e3,
        }
    }

    /// Books the work of the pods that still run, at the end of the job or of the run.
    pub fn book(&self, job: &mut JobHistory, at: f64) {
        self.running.values().for_each(|worker| job.work += worker.work(worker.seconds(at)));
    }
}
