//! The scheduler's verdict on a Workload that is not admitted.

use std::{fmt, sync::Arc};

use towtank_runtime::{
    Key, View,
    journal::{Blamed, Obstacle, Reason},
    json::Text,
};

use super::{Hindrance, Shortage};
use crate::{api::Workload, scheduler::LOOP_LENGTH, workload::Withheld};

#[derive(Debug)]
pub struct WorkloadVerdict {
    pub wait: Wait,
    pub shortages: Vec<Arc<Shortage>>,
    /// What the queues alone can say.
    pub hindrances: Vec<Hindrance>,
    /// The verdict on the Workload that it is behind.
    pub head: Option<Arc<WorkloadVerdict>>,
    pub inquiry: Option<Deferred>,
    pub unavailable_resource: Option<Text>,
}

/// It costs as much as a nomination, so only an explanation calls it.
pub struct Deferred(pub Box<dyn Fn() -> Grounds + Send + Sync>);

/// What a nomination runs into.
#[derive(Clone, Default)]
pub struct Grounds {
    pub shortages: Vec<Arc<Shortage>>,
    pub hindrances: Vec<Hindrance>,
}

impl fmt::Debug for Deferred {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Deferred").finish_non_exhaustive()
    }
}

/// Each `message` is that of one of the Workload's or the ClusterQueue's conditions.
#[derive(Debug)]
pub enum Wait {
    // In a ClusterQueue.
    InactiveQueue {
        queue: Text,
        message: String,
        checks: Vec<String>,
    },
    CohortCycle {
        queue: Text,
    },
    EvictionLoop,
    NotRequeued {
        message: String,
    },
    BlockAdmission,
    Behind {
        head: Title,
        queue: Text,
        strict: bool,
    },
    NoQuota {
        queue: Text,
        message: Option<String>,
    },
    /// It is not tried, since an equivalent Workload failed with this message.
    SetAside {
        queue: Text,
        like: Title,
        message: String,
    },

    // Outside of any.
    Deactivated {
        message: Option<String>,
        checks: Vec<String>,
    },
    Stopping {
        message: String,
    },
    Backoff {
        message: Option<String>,
    },
    /// The name and the message of each that is not Ready.
    Checks(Vec<(String, String)>),
    /// With why its last second pass came to nothing.
    DelayedTopology {
        why: Option<String>,
    },
    Withheld(Withheld),
    Inadmissible {
        message: String,
    },
}

/// How a user knows a Workload: by its job, if it has one.
#[derive(Clone, Debug)]
pub struct Title(Blamed);

impl Title {
    pub fn of(workload: &Workload) -> Self {
        Self(match workload.controller() {
            Some(owner) => {
                Blamed { kind: owner.kind.as_str().into(), key: Key::new(workload.namespace(), &owner.name) }
            }
            None => Blamed { kind: "Workload".into(), key: workload.key() },
        })
    }
}

impl fmt::Display for Title {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.0.kind, self.0.key)
    }
}

impl From<Wait> for WorkloadVerdict {
    fn from(wait: Wait) -> Self {
        Self {
            wait,
            shortages: Vec::new(),
            hindrances: Vec::new(),
            head: None,
            inquiry: None,
            unavailable_resource: None,
        }
    }
}

impl Reason for WorkloadVerdict {
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![self.wait.to_string()];
        if let Wait::Checks(checks) = &self.wait {
            let said = checks.iter().filter(|(_, message)| !message.is_empty());
            lines.extend(said.map(|(name, message)| format!("{name}: {message}")));
        }
        lines.extend(self.hindrances.iter().map(Hindrance::to_string));
        lines.extend(self.shortages.iter().flat_map(|shortage| shortage.lines()));
        lines
    }

    fn workings(&self) -> Vec<String> {
        let (said, mut workings) = (self.lines(), Vec::new());
        let Grounds { shortages, hindrances } = self.inquiry.as_ref().map(|inquiry| inquiry.0()).unwrap_or_default();
        let shortages = shortages.iter().flat_map(|shortage| shortage.lines());
        for line in shortages.chain(hindrances.iter().map(Hindrance::to_string)) {
            if !said.contains(&line) && !workings.contains(&line) {
                workings.push(line);
            }
        }
        let of_head = self.head.as_ref().map(|head| [head.lines(), head.workings()].concat()).unwrap_or_default();
        if let Some((wait, details)) = of_head.split_first() {
            workings.push(format!("that one waits: {wait}"));
            workings.extend(details.iter().filter(|detail| !said.contains(detail)).map(|detail| format!("  {detail}")));
        }
        workings
    }

    fn obstacles(&self) -> Vec<Obstacle> {
        let uncovered = |resource: &Text| Obstacle::UncoveredResource { resource: resource.to_string() };
        self.unavailable_resource.iter().map(uncovered).collect()
    }

    fn blames(&self) -> Vec<Blamed> {
        let mut blamed = match &self.wait {
            Wait::InactiveQueue { checks, .. } | Wait::Deactivated { checks, .. } => {
                checks.iter().map(|name| blame_check(name)).collect()
            }
            Wait::Checks(checks) => checks.iter().map(|(name, _)| blame_check(name)).collect(),
            Wait::Behind { head, .. } => vec![head.0.clone()],
            _ => Vec::new(),
        };
        let holdings = self.shortages.iter().flat_map(|shortage| &shortage.holdings);
        blamed.extend(holdings.map(|holding| holding.title.0.clone()));
        blamed.extend(self.head.iter().flat_map(|head| head.blames()));
        for hindrance in &self.hindrances {
            if let Hindrance::Unready(holders) = hindrance {
                blamed.extend(holders.named.iter().map(|title| title.0.clone()));
            }
        }
        blamed
    }
}

pub(super) fn blame_check(name: &str) -> Blamed {
    Blamed { kind: "AdmissionCheck".into(), key: Key::new("", name) }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::InactiveQueue { queue, message, .. } => write!(f, "ClusterQueue {queue} is inactive: {message}"),
            Self::CohortCycle { queue } => {
                write!(f, "ClusterQueue {queue} admits nothing, since the Cohorts above it form a cycle")
            }
            Self::EvictionLoop => {
                write!(f, "it lost its quota {LOOP_LENGTH} times in a loop, and is kept out until something changes")
            }
            Self::NotRequeued { message } => write!(f, "it is not requeued after its eviction: {message}"),
            Self::BlockAdmission => {
                f.write_str("blockAdmission holds it back until the pods of every admitted Workload are ready")
            }
            Self::Behind { head, queue, strict } => {
                let why = if *strict { "StrictFIFO" } else { "making room" };
                write!(f, "it is behind {head} in ClusterQueue {queue}, which is {why}")
            }
            Self::NoQuota { queue, message } => {
                let said = message.as_deref().unwrap_or("it has not been tried yet");
                write!(f, "no quota in ClusterQueue {queue}: {said}")
            }
            Self::SetAside { queue, like, message } => {
                write!(f, "no quota in ClusterQueue {queue}: it is set aside untried, being like {like}: {message}")
            }
            Self::Deactivated { message, .. } => {
                f.write_str(message.as_deref().unwrap_or("The workload is deactivated"))
            }
            Self::Stopping { message } => {
                write!(f, "it is evicted, and holds its quota until its job has stopped: {message}")
            }
            Self::Backoff { message } => {
                let said = message.as_deref().unwrap_or("an admission check asked for a retry");
                write!(f, "it waits out a backoff: {said}")
            }
            Self::Checks(checks) => {
                let names: Vec<_> = checks.iter().map(|(name, _)| name.as_str()).collect();
                write!(f, "it has quota, and waits for admission check {}", names.join(", "))
            }
            Self::DelayedTopology { why } => {
                f.write_str("it has quota, and waits for room in its topology")?;
                why.iter().try_for_each(|why| write!(f, ": {why}"))
            }
            Self::Withheld(Withheld::Gates(gates)) => {
                write!(f, "it is held back by {gates}, in the annotation admission-gated-by")
            }
            Self::Withheld(Withheld::OnHold) => f.write_str("its job has put it on hold"),
            Self::Withheld(Withheld::WithoutReplacementPods) => {
                f.write_str("it is not queued until its group is whole")
            }
            Self::Inadmissible { message } => f.write_str(message),
        }
    }
}
