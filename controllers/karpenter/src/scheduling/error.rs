//! Why the simulation finds no node for a pod, in upstream's words.

use std::{collections::BTreeMap, fmt};

use towtank_runtime::{Resources, json::json};

use super::topology_group::TopologyType;
use crate::requirements::{Name, Requirement, Requirements};

const DOMAINS_SHOWN: usize = 25;

#[derive(Debug, PartialEq)]
pub struct SchedulingError {
    /// The NodePool that was tried, if it concerns one.
    pub pool: Option<String>,
    pub cause: Cause,
}

/// Each `message` is upstream's. `{:#}` leaves out the long lists that upstream appends to some, and names the
/// requirement that is to blame.
#[derive(Debug, PartialEq)]
pub enum Cause {
    InvalidPod {
        message: String,
    },
    DynamicResources,
    NoInstanceTypes,
    UninitializedNode {
        claim: Option<String>,
        place: String,
    },
    NodeLimit {
        pool: String,
    },
    Limits {
        pool: String,
    },
    Taints(Vec<String>),
    HostPorts,
    ReservedOfferings,
    IncompatibleRequirements {
        message: String,
    },
    IncompatibleVolumes {
        message: String,
    },
    IncompatibleDomains {
        message: String,
    },
    Topology {
        kind: TopologyType,
        key: Name,
        counts: DomainCounts,
        pod_domains: Box<Requirement>,
        node_domains: Box<Requirement>,
    },
    MinValues {
        unmet: MinValuesUnmet,
        requirements: Requirements,
        requests: Resources,
    },
    InstanceTypeFilter {
        unmet: &'static str,
        /// The requirement that ruled out the last type that is large enough.
        last_straw: Option<String>,
        requirements: Requirements,
        requests: Resources,
    },
}

/// The first domains of a topology group, each with its pods.
#[derive(Debug, PartialEq)]
pub struct DomainCounts {
    shown: Vec<(Name, i32)>,
    others: usize,
}

/// The labels that have too few values.
#[derive(Clone, Debug, PartialEq)]
pub struct MinValuesUnmet(Vec<Name>);

/// A NodePool's requirements leave it nothing to launch.
#[derive(Clone, Debug, PartialEq)]
pub struct NoCompatibleInstanceTypes {
    /// The requirement that ruled out the last type, which `{:#}` names.
    pub last_straw: Option<String>,
    pub due_to_min_values: bool,
}

impl Cause {
    pub fn has_lists(&self) -> bool {
        matches!(self, Self::Topology { .. } | Self::MinValues { .. } | Self::InstanceTypeFilter { .. })
    }

    pub fn names_pool(&self) -> bool {
        matches!(self, Self::NodeLimit { .. } | Self::Limits { .. })
    }
}

impl DomainCounts {
    pub fn of(counts: &BTreeMap<Name, i32>) -> Self {
        let shown = counts.iter().take(DOMAINS_SHOWN).map(|(domain, count)| (domain.clone(), *count)).collect();
        Self { shown, others: counts.len().saturating_sub(DOMAINS_SHOWN) }
    }
}

impl MinValuesUnmet {
    pub fn of(short: Vec<(Name, usize)>) -> Self {
        Self(short.into_iter().map(|(key, _)| key).collect())
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InvalidPod { message } | Self::IncompatibleDomains { message } => write!(f, "{message}"),
            Self::DynamicResources => {
                write!(f, "pod has Dynamic Resource Allocation requirements that are not yet supported by Karpenter")
            }
            Self::NoInstanceTypes => write!(f, "nodepool requirements filtered out all available instance types"),
            Self::UninitializedNode { place, .. } => write!(f, "would schedule against uninitialized {place}"),
            Self::NodeLimit { pool } => write!(f, "node limits have been exhausted for nodepool (NodePool={pool})"),
            Self::Limits { pool } => {
                write!(f, "all available instance types exceed limits for nodepool (NodePool={pool})")
            }
            Self::Taints(taints) => {
                let each: Vec<_> = taints.iter().map(|it| format!("did not tolerate taint (taint={it})")).collect();
                f.write_str(&each.join("; "))
            }
            Self::HostPorts => write!(f, "checking host port usage, a port conflicts with one of a DaemonSet"),
            Self::ReservedOfferings => {
                write!(
                    f,
                    "one or more instance types with compatible reserved offerings are available, but could not be reserved"
                )
            }
            Self::IncompatibleRequirements { message } => write!(f, "incompatible requirements, {message}"),
            Self::IncompatibleVolumes { message } => write!(f, "incompatible volume requirements, {message}"),
            Self::Topology { kind, key, .. } => write!(f, "unsatisfiable topology constraint for {kind}, key={key}"),
            Self::MinValues { unmet, .. } => write!(f, "{unmet}"),
            Self::InstanceTypeFilter { unmet, .. } => write!(f, "no instance type {unmet}"),
        }?;
        match self {
            Self::InstanceTypeFilter { last_straw, .. } if f.alternate() => blame(f, last_straw.as_deref()),
            _ if f.alternate() => Ok(()),
            Self::Topology { key, counts, pod_domains, node_domains, .. } => {
                write!(f, " (counts = {counts}, podDomains = {key} {pod_domains}, nodeDomains = {key} {node_domains}")
            }
            Self::MinValues { requirements, requests, .. }
            | Self::InstanceTypeFilter { requirements, requests, .. } => {
                write!(f, ", requirements={requirements}, resources={}", json!(requests.to_list()))
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Display for TopologyType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Spread => "topology spread",
            Self::Affinity => "pod affinity",
            Self::AntiAffinity => "pod anti-affinity",
        })
    }
}

impl fmt::Display for DomainCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts: Vec<String> = self.shown.iter().map(|(domain, count)| format!("{domain}: {count}")).collect();
        f.write_str(&counts.join(", "))?;
        if self.others > 0 { write!(f, " and {} other(s)", self.others) } else { Ok(()) }
    }
}

impl fmt::Display for MinValuesUnmet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "minValues requirement is not met for label(s) (label(s)=[{}])", self.0.join(" "))
    }
}

impl fmt::Display for NoCompatibleInstanceTypes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = if self.due_to_min_values { " due to minValues incompatibility" } else { "" };
        write!(f, "NodePool requirements filtered out all compatible available instance types{cause}")?;
        if f.alternate() { blame(f, self.last_straw.as_deref()) } else { Ok(()) }
    }
}

fn blame(f: &mut fmt::Formatter<'_>, last_straw: Option<&str>) -> fmt::Result {
    last_straw.map_or(Ok(()), |requirement| write!(f, " (the last was ruled out by {requirement})"))
}
