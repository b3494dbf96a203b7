//! Why the nodes of a flavor with a topology have no place for a pod set.

use std::fmt;

use towtank_runtime::{Quantity, json::Text};

use super::{Few, plural};

/// Why a node is of no use to the pod set.
#[derive(Clone, Debug, PartialEq)]
pub enum Absence {
    /// With the label, as `key=value`.
    FlavorLabel(String),
    Levels {
        topology: String,
        labels: Vec<String>,
    },
    Cordoned,
    NotReady,
    Taint(String),
    NodeSelector(String),
    Affinity,
}

/// What is free, on the nodes that the pod set may use, of the resource that limits it most.
#[derive(Clone, Debug)]
pub struct Gaps {
    pub resource: Text,
    pub per_pod: Quantity,
    pub pods: i32,
    /// The Workload has other pod sets to place on these nodes.
    pub has_company: bool,
    /// The most first.
    pub free: Few<Share>,
    pub bundle: Option<Bundle>,
    /// All of it together would do.
    pub is_scattered: bool,
}

/// Pods that must share one domain.
#[derive(Clone, Debug)]
pub struct Bundle {
    pub pods: i64,
    pub level: String,
    /// The domain with room for the most pods, and how many.
    pub best: (String, i64),
}

/// An amount, and where it is or who has it.
#[derive(Clone, Debug, PartialEq)]
pub enum Share {
    On(Quantity, String),
    Of(Quantity, String),
}

impl Absence {
    pub(super) fn line(&self, flavor: &str, nodes: &Few<Text>) -> String {
        let (is, has, lacks) = (nodes.word("is", "are"), nodes.word("has", "have"), nodes.word("lacks", "lack"));
        let fault = match self {
            Self::FlavorLabel(label) => format!("{lacks} the flavor's node label {label}"),
            Self::Levels { topology, labels } => {
                let (several, levels) =
                    (plural(labels.len() as i64), if labels.len() == 1 { "a level" } else { "levels" });
                format!("{lacks} the label{several} {}, {levels} of Topology {topology}", labels.join(" and "))
            }
            Self::Cordoned => format!("{is} cordoned"),
            Self::NotReady => format!("{is} not Ready"),
            Self::Taint(taint) => format!("{has} the untolerated taint {taint}"),
            Self::NodeSelector(label) => format!("{lacks} the label {label} of its nodeSelector"),
            Self::Affinity => format!("{} not match its node affinity", nodes.word("does", "do")),
        };
        format!("left out of flavor {flavor}: {} {nodes} {fault}", nodes.word("node", "nodes"))
    }
}

impl fmt::Display for Gaps {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { resource, per_pod, pods, free, .. } = self;
        match pods {
            1 => write!(f, "its pod needs {per_pod} {resource}")?,
            _ => write!(f, "its {pods} pods need {per_pod} {resource} each")?,
        }
        f.write_str(if self.has_company { " beside its other pod sets" } else { "" })?;
        if free.is_empty() {
            return f.write_str(", with none free");
        }
        write!(f, ", with only {free} free")?;
        self.bundle.iter().try_for_each(|Bundle { pods, level, best: (domain, held) }| {
            write!(f, "; {pods} must share one {level}, and the best, {domain}, has room for {held}")
        })
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::On(amount, place) => write!(f, "{amount} on {place}"),
            Self::Of(amount, taker) => write!(f, "{taker} takes {amount}"),
        }
    }
}
