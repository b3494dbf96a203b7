//! What the kubelet tells the journal of a pod.

use std::fmt;

use towtank_runtime::journal::{Happening, Reason, Turn};

use super::{admission::Rejection, needs::Lack};

#[derive(Debug)]
pub(super) enum KubeletHappening {
    Rejected(Rejection),
    Waits(Lack),
    Running,
    Ready,
    Crashes { exit_code: i32 },
    Succeeded,
    Failed { exit_code: i32 },
    DeadlineExceeded,
}

impl Happening for KubeletHappening {
    fn turn(&self) -> Option<Turn<'_>> {
        matches!(self, Self::Succeeded).then_some(Turn::Succeeded)
    }
}

impl fmt::Display for KubeletHappening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rejected(rejection) => write!(f, "rejected by the kubelet ({}): {rejection}", rejection.reason()),
            Self::Waits(lack) => write!(f, "cannot start: {}", lack.summary()),
            Self::Running => write!(f, "running"),
            Self::Ready => write!(f, "ready, as the probes have passed"),
            Self::Crashes { exit_code } => write!(f, "crashes with exit code {exit_code}, and restarts"),
            Self::Succeeded => write!(f, "succeeded"),
            Self::Failed { exit_code } => write!(f, "failed with exit code {exit_code}"),
            Self::DeadlineExceeded => write!(f, "failed: activeDeadlineSeconds has passed"),
        }
    }
}

/// The pod is meant to end, and nothing says when.
#[derive(Debug)]
pub(super) struct UnknownRunTime;

impl Reason for UnknownRunTime {
    fn lines(&self) -> Vec<String> {
        let advice = "give it the annotation towtank/run-for, or a rule under podRuns";
        vec!["nothing says how long it runs".to_owned(), advice.to_owned()]
    }

    fn is_hint(&self) -> bool {
        true
    }
}

#[derive(Debug)]
pub(super) struct GangNotWhole;

impl Reason for GangNotWhole {
    fn lines(&self) -> Vec<String> {
        vec!["it makes no progress until all pods of its gang run".to_owned()]
    }
}
