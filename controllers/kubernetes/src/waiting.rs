//! Why an object waits. For a pod that fits no node, see the scheduler's `FitError`; the HPA has its own, in `hpa`.

use towtank_runtime::{ApiError, Timestamp, journal::Reason};

#[derive(Debug)]
pub enum Waiting {
    ForOtherScheduler {
        name: String,
        served: Vec<String>,
    },
    SchedulingGated {
        gates: Vec<String>,
    },
    /// A Job, before it replaces a failed pod.
    Backoff,
    /// With the API server's refusal.
    PodsRefused {
        refusal: String,
    },
    /// A StatefulSet's.
    PodRefused {
        name: String,
        error: ApiError,
    },
    /// A pod's, for an ephemeral volume.
    ClaimRefused {
        name: String,
        error: ApiError,
    },
    /// A CronJob's.
    JobRefused(ApiError),
    /// A CronJob whose `concurrencyPolicy` is `Forbid`.
    JobAlreadyActive {
        scheduled: Timestamp,
        job: String,
    },
    /// A namespace that is being deleted, with the first object that is left in it.
    ContentRemaining {
        kind: String,
        name: String,
        finalizers: Vec<String>,
    },
}

impl Reason for Waiting {
    fn lines(&self) -> Vec<String> {
        let line = match self {
            Self::ForOtherScheduler { name, served } => {
                let profiles = format!("the scheduler serves only {}", served.join(" and "));
                return vec![format!("waits for the scheduler {name:?}, which towtank does not run"), profiles];
            }
            Self::SchedulingGated { gates } => format!("held by the scheduling gate {}", gates.join(" and ")),
            Self::Backoff => "it backs off before it replaces a failed pod".into(),
            Self::PodsRefused { refusal } => format!("it cannot create pods: {refusal}"),
            Self::PodRefused { name, error } => format!("it cannot create the pod {name}: {error}"),
            Self::ClaimRefused { name, error } => format!("its claim {name} cannot be created: {error}"),
            Self::JobRefused(error) => format!("it cannot create a Job: {error}"),
            Self::JobAlreadyActive { scheduled, job } => format!("its run for {scheduled} waits for {job} to end"),
            Self::ContentRemaining { kind, name, finalizers } => {
                let held = finalizers.iter().map(|finalizer| format!("the finalizer {finalizer} holds it"));
                return [format!("it waits for {kind} {name} to go")].into_iter().chain(held).collect();
            }
        };
        vec![line]
    }
}
