//! What the cloud notes in the journal.

use std::{fmt, time::Duration};

use towtank_runtime::{
    duration,
    journal::{Happening, Turn},
};

use crate::Fault;

#[derive(Debug)]
pub(crate) enum CloudHappening {
    FaultBegan(Fault),
    FaultEnded(Fault),
    NodeReady,
    NodeSilent,
    SpotNotice(Duration),
    SpotEvicted,
    PodDrained { node: String },
}

impl Happening for CloudHappening {
    fn turn(&self) -> Option<Turn<'_>> {
        matches!(self, Self::PodDrained { .. }).then_some(Turn::Evicted)
    }
}

impl fmt::Display for CloudHappening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FaultBegan(fault) => write!(f, "begins: {fault}"),
            Self::FaultEnded(fault) => write!(f, "ends: {fault}"),
            Self::NodeReady => write!(f, "Ready"),
            Self::NodeSilent => write!(f, "NotReady: it does not answer"),
            Self::SpotNotice(time) => {
                write!(f, "given notice: the cloud takes its spot machine back in {}", duration::format(*time))
            }
            Self::SpotEvicted => write!(f, "evicted: the cloud took its spot machine back"),
            Self::PodDrained { node } => write!(f, "evicted from {node}, whose spot machine has been given notice"),
        }
    }
}
