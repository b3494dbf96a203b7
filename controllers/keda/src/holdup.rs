//! Why a ScaledObject or a ScaledJob does not scale as one might expect.

use std::{fmt::Debug, time::Duration};

use towtank_runtime::{Addressed, ApiError, Context, View, duration, journal::Reason};

use crate::{
    api::{PAUSED, PAUSED_REPLICAS},
    happened::{Activity, JobCount},
};

#[derive(Debug)]
pub enum Holdup {
    Paused,
    /// With the annotation's count.
    PausedAt(String),
    /// With upstream's message, as has the next.
    CheckFailed {
        message: String,
    },
    TriggerError {
        message: String,
    },
    TargetGone(ApiError),
    /// The end is counted from the start of the run.
    Cooldown {
        ends: Duration,
    },
    /// `decides` says that no other trigger and no bound can overrule it.
    Fallback {
        replicas: i32,
        decides: bool,
    },
    /// The scenario has set no queue or metric of this name.
    Unfed {
        name: String,
    },
    JobsRefused(ApiError),
    MaxReplicaCount {
        activity: Activity,
        needed: i64,
    },
}

/// One poll: all that it met, the weightiest first, and how it came to its decision.
#[derive(Debug)]
pub struct Polled<R> {
    pub holdups: Vec<Holdup>,
    pub reckoning: R,
}

/// Gives the verdicts of one loop of polls, so that a holdup dates from its own start and not from the loop's.
#[derive(Default)]
pub struct Reporter {
    is_held_up: bool,
}

impl Reporter {
    pub fn report(&mut self, cx: &Context, subject: &(impl Addressed + View), is_held_up: bool, reason: impl Reason) {
        if !std::mem::replace(&mut self.is_held_up, is_held_up) && is_held_up {
            cx.clear_verdict(subject);
        }
        cx.set_verdict(subject, reason);
    }
}

pub trait Reckoning: Debug + Send + Sync + 'static {
    /// The decision first, then the readings.
    fn workings(&self) -> Vec<String>;
}

impl<R: Reckoning> Reason for Polled<R> {
    fn lines(&self) -> Vec<String> {
        self.holdups.iter().flat_map(Holdup::lines).collect()
    }

    fn workings(&self) -> Vec<String> {
        self.reckoning.workings()
    }
}

impl Reason for Holdup {
    fn lines(&self) -> Vec<String> {
        vec![match self {
            Self::Paused | Self::PausedAt(_) => "paused by an annotation".into(),
            Self::CheckFailed { message } => message.clone(),
            Self::TriggerError { message } => format!("a trigger fails: {message}"),
            Self::TargetGone(error) => format!("its target is gone: {error}"),
            Self::Cooldown { ends } => {
                format!("no trigger is active, and the cooldown ends at {}", duration::format(*ends))
            }
            Self::Fallback { replicas, decides: true } => {
                format!("a trigger keeps failing, so the fallback sets the replicas: {replicas}")
            }
            Self::Fallback { replicas, .. } => format!(
                "a trigger keeps failing, so the fallback asks for {replicas} in its place; the HPA still follows \
                 whichever trigger asks for the most, within its bounds"
            ),
            Self::Unfed { name } => format!("a trigger reads 0, as no queue or metric is named {name:?}"),
            Self::JobsRefused(error) => format!("its Jobs are refused: {error}"),
            Self::MaxReplicaCount { activity, needed } => {
                format!("{activity}, which is work for {}, more than maxReplicaCount allows", JobCount(*needed))
            }
        }]
    }

    fn workings(&self) -> Vec<String> {
        match self {
            Self::Paused => vec![format!("while {PAUSED} is set, no trigger is read and nothing is scaled")],
            Self::PausedAt(count) => vec![format!("{PAUSED_REPLICAS} is {count:?}, and no trigger is read")],
            _ => Vec::new(),
        }
    }
}
