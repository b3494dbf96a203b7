//! Remembers why pods went nowhere, so that a backlog is judged once for each kin.
//!
//! Every pod that ends has all waiting pods tried again. Once one pod of a kin has got the old answer anew, the others
//! would too, and all that is left of their attempts is how each moves the search's start and the dice.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use towtank_fit::{Kin, PreFilterState, Rejection, SchedulingKey, devices::DeviceRejection};
use towtank_objects::Pod;
use towtank_runtime::{LabelSelector, Lookup, View, fingerprint};

use super::{
    fit_error::{FitError, Nomination},
    preempt,
};

/// For how many kinds of pod a refusal stands in for a search. Replicas arrive together, so a few are enough.
const RECENT: usize = 8;
const MOST_RULINGS: usize = 4096;

/// One pod's attempt that failed.
pub struct Refusal {
    pub fit_error: Arc<FitError>,
    /// Nothing if the answer may be the pod's alone.
    pub ruling: Option<Arc<Ruling>>,
    trial: Trial,
    kin: Kin,
    /// Equal for pods that schedule alike, labels and all.
    mark: u64,
}

/// What is tried.
pub struct Trial {
    /// As the plugins see it.
    pub pod: Arc<Pod>,
    pub default_selector: LabelSelector,
    /// It has no nomination, and may preempt.
    pub is_ordinary: bool,
    pub reads: Reads,
    /// It has no ResourceClaim that is allocated or at fault.
    pub has_twins: bool,
}

/// What an answer depends on, besides nodes and their pods.
#[derive(Clone, Copy)]
pub struct Reads {
    pub storage: bool,
    pub devices: bool,
}

/// What a search in vain leaves behind.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Toll {
    /// The next search starts so many nodes later, among so many places.
    pub steps: usize,
    pub places: usize,
    /// Preemption drew one of so many nodes to begin with, or else it is 0.
    pub drawn_among: usize,
}

/// The answer for one kin.
pub struct Ruling {
    pub id: u64,
    fit_error: Arc<FitError>,
    toll: Toll,
    reads: Reads,
    /// The version of the cluster in which it was last given.
    given_in: AtomicU64,
}

#[derive(Default)]
pub struct Refusals {
    /// Since the cluster last changed. The latest is last.
    recent: Vec<Arc<Refusal>>,
    rulings: Lookup<Kin, Arc<Ruling>>,
    rulings_made: u64,
    /// These count changes.
    of_nodes: u64,
    of_storage: u64,
    of_devices: u64,
}

impl Refusals {
    /// For a change to nodes, to the pods on them or to nominations.
    pub fn forget(&mut self) {
        self.recent.clear();
        self.of_nodes += 1;
    }

    pub fn forget_volumes(&mut self) {
        self.recent.retain(|refusal| !refusal.trial.reads.storage);
        self.of_storage += 1;
    }

    pub fn forget_claims(&mut self) {
        self.recent.retain(|refusal| !refusal.trial.reads.devices);
        self.of_devices += 1;
    }

    /// The error that a replica has just got, if it holds for this pod. The state must suit the pod.
    pub fn take_recent(&mut self, trial: &Trial, state: &PreFilterState) -> Option<Arc<FitError>> {
        let is_twin = |other: &Arc<Refusal>| other.trial.is_twin_of(trial) && state.suits(&other.trial.pod);
        let twin = self.recent.remove(self.recent.iter().rposition(is_twin)?);
        twin.trial.answers_for(trial).then(|| twin.fit_error.clone())
    }

    /// There is no toll if the error is a replica's.
    pub fn add(&mut self, trial: Trial, kin: Kin, fit_error: Arc<FitError>, toll: Option<Toll>) -> Arc<Refusal> {
        let version = self.version(trial.reads);
        let known = self.rulings.get(&kin).filter(|ruling| ruling.fit_error.is_like(&fit_error));
        let ruling = match toll {
            _ if trial.is_nominated() || !holds_for_kin(&fit_error) => None,
            None => known.filter(|ruling| ruling.given_in.load(Relaxed) == version).cloned(),
            // Which node a volume's hold names depends on where the search starts.
            Some(toll) if toll.steps != toll.places && fit_error.names_a_node() => None,
            Some(toll) => {
                let ruling = known.filter(|ruling| ruling.toll == toll).cloned();
                let ruling = ruling.unwrap_or_else(|| self.rule(kin, &fit_error, toll, trial.reads));
                ruling.given_in.store(version, Relaxed);
                Some(ruling)
            }
        };
        let refusal = Arc::new(Refusal { fit_error, ruling, kin, mark: trial.mark(), trial });
        self.remember(&refusal);
        refusal
    }

    /// If the pod, which must be as it was, would be refused as it was, counts it as tried and gives the toll.
    pub fn repeat(&mut self, refusal: &Arc<Refusal>) -> Option<Toll> {
        let ruling = refusal.ruling.as_ref().filter(|it| it.given_in.load(Relaxed) == self.version(it.reads))?;
        let twin = self.recent.iter().rposition(|other| other.mark == refusal.mark && other.is_twin_of(refusal));
        let is_answered = twin.is_some_and(|twin| self.recent.remove(twin).trial.answers_for(&refusal.trial));
        self.remember(refusal);
        Some(if is_answered { Toll::default() } else { ruling.toll })
    }

    fn rule(&mut self, kin: Kin, fit_error: &Arc<FitError>, toll: Toll, reads: Reads) -> Arc<Ruling> {
        if self.rulings.len() > MOST_RULINGS {
            self.rulings.clear();
        }
        self.rulings_made += 1;
        let (id, fit_error) = (self.rulings_made, fit_error.clone());
        let ruling = Arc::new(Ruling { id, fit_error, toll, reads, given_in: AtomicU64::default() });
        self.rulings.insert(kin, ruling.clone());
        ruling
    }

    fn remember(&mut self, refusal: &Arc<Refusal>) {
        if self.recent.len() == RECENT {
            self.recent.remove(0);
        }
        self.recent.push(refusal.clone());
    }

    fn version(&self, reads: Reads) -> u64 {
        self.of_nodes + u64::from(reads.storage) * self.of_storage + u64::from(reads.devices) * self.of_devices
    }
}

impl Refusal {
    /// The marks must be equal.
    fn is_twin_of(&self, other: &Self) -> bool {
        if self.kin == other.kin {
            return self.trial.has_twins && other.trial.has_twins;
        }
        self.trial.is_twin_of(&other.trial)
    }
}

impl Trial {
    fn is_twin_of(&self, other: &Self) -> bool {
        let [own, theirs] = [self, other].map(|it| (it.has_twins, &it.pod.spec.scheduler_name, &it.default_selector));
        self.has_twins && own == theirs && SchedulingKey::of(&self.pod) == SchedulingKey::of(&other.pod)
    }

    fn is_nominated(&self) -> bool {
        !self.pod.status.nominated_node_name.is_empty() || (!self.is_ordinary && preempt::is_allowed(&self.pod))
    }

    fn answers_for(&self, twin: &Self) -> bool {
        self.is_ordinary && twin.is_ordinary && self.pod.priority() == twin.pod.priority()
    }

    /// Of all in which twins agree and the pods of one kin need not.
    fn mark(&self) -> u64 {
        let (pod, selector) = (&self.pod, &self.default_selector);
        let [labels, selected] = [&pod.metadata.labels, &selector.match_labels].map(|it| Vec::from_iter(it.iter()));
        let expressions = Vec::from_iter(selector.match_expressions.iter().map(|it| (&it.key, &it.values)));
        let volumes = Vec::from_iter(pod.volume_claims().map(|(claim, volume)| (claim, &volume.name)));
        let claims = pod.spec.resource_claims.iter();
        let claims = claims.map(|it| (&it.name, &it.resource_claim_name, &it.resource_claim_template_name));
        fingerprint((pod.namespace(), labels, selected, expressions, volumes, Vec::from_iter(claims)))
    }
}

fn holds_for_kin(fit_error: &FitError) -> bool {
    let timed_out = Rejection::DynamicResources(DeviceRejection::TimedOut);
    !(fit_error.is_error
        || fit_error.to_deallocate.is_some()
        || matches!(fit_error.nomination, Nomination::Set(_))
        || fit_error.rejections.iter().any(|(rejection, _)| rejection == timed_out))
}
