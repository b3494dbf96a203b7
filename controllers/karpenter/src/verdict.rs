//! Why Karpenter leaves an object as it is, and what each such verdict blames.

use std::{fmt, iter::once, sync::Arc};

use towtank_runtime::{
    Key,
    journal::{Blamed, Obstacle, Pin, Reason},
};

use crate::{
    api::{DO_NOT_DISRUPT, DisruptionReason},
    disruption::Undisruptable,
    happening::counted,
    scheduling::{Cause, NoCompatibleInstanceTypes, SchedulingError},
};

/// On a pending pod.
#[derive(Debug)]
pub enum PodVerdict {
    AwaitsNodeClaim(String),
    Nominated { claim: Option<String>, place: String },
    NoNode { cause: Unschedulable, unusable: Vec<Unusable> },
}

#[derive(Clone, Debug)]
pub enum Unschedulable {
    NoReadyNodePool,
    Errors(Arc<[SchedulingError]>),
}

/// What was not even tried for a pod.
#[derive(Clone, Debug, PartialEq)]
pub enum Unusable {
    /// With the message of its condition.
    Failed {
        pool: String,
        message: String,
    },
    Static {
        pool: String,
    },
    NotReady {
        pool: String,
    },
    NoInstanceTypes {
        pool: String,
        cause: NoCompatibleInstanceTypes,
    },
    UnavailableOfferings,
}

#[derive(Debug)]
pub enum NodeVerdict {
    Undisruptable(Vec<Undisruptable>),
    /// Chosen, and waiting to be confirmed. `failures` are its earlier replacements that did not come up.
    Proposed {
        reason: DisruptionReason,
        failures: usize,
    },
    /// The loop has stopped at a disruption of other nodes.
    AwaitsTurn,
    /// The names of their NodeClaims.
    AwaitsReplacements {
        claims: Vec<String>,
        failures: usize,
    },
    /// The names of the VolumeAttachments that are left.
    AwaitsDetachment(Vec<String>),
    /// `refused` are the pods whose eviction a PodDisruptionBudget forbids.
    Draining {
        waiting: usize,
        do_not_disrupt: Vec<Key>,
        refused: Vec<Key>,
        has_deadline: bool,
    },
}

/// On a NodeClaim whose node has registered. It shows as the message of the condition `Initialized`.
#[derive(Debug)]
pub enum NotInitialized {
    NodeNotReady,
    StartupTaintsExist(String),
    KnownEphemeralTaintsExist(String),
    ResourceNotRegistered(String),
}

#[derive(Debug)]
pub struct NodePoolNotReady {
    /// Of the condition that is false.
    pub message: String,
}

/// On every ProvisioningRequest that waits.
#[derive(Debug)]
pub struct UnansweredRequest;

fn node_pool(name: &str) -> Blamed {
    Blamed { kind: "NodePool".into(), key: Key::new("", name) }
}

fn node_claim(name: &str) -> Blamed {
    Blamed { kind: "NodeClaim".into(), key: Key::new("", name) }
}

fn blamed_by(error: &SchedulingError) -> Option<Blamed> {
    match &error.cause {
        Cause::UninitializedNode { claim, .. } => claim.as_deref().map(node_claim),
        _ => error.pool.as_deref().map(node_pool),
    }
}

impl Reason for PodVerdict {
    fn lines(&self) -> Vec<String> {
        match self {
            Self::AwaitsNodeClaim(claim) => vec![format!("waits for NodeClaim {claim} to be initialized")],
            Self::Nominated { place, .. } => vec![format!("no node is launched, as it should fit {place}")],
            Self::NoNode { cause, unusable } => {
                let errors = cause.errors().iter().filter(|error| !error.cause.names_pool());
                let details = errors.filter_map(|it| Some(format!("NodePool {}: {}", it.pool.as_ref()?, it.cause)));
                let details = details.chain(unusable.iter().map(Unusable::to_string));
                once(format!("no node is launched: {cause}")).chain(details).collect()
            }
        }
    }

    fn blames(&self) -> Vec<Blamed> {
        match self {
            Self::AwaitsNodeClaim(claim) => vec![node_claim(claim)],
            Self::Nominated { claim, .. } => Vec::from_iter(claim.as_deref().map(node_claim)),
            Self::NoNode { cause, unusable } => {
                let untried = unusable.iter().filter_map(Unusable::pool).map(node_pool);
                // A pool that is not meant for the pod is to blame only if none is.
                let is_apt = |error: &&SchedulingError| {
                    !matches!(error.cause, Cause::Taints(_) | Cause::IncompatibleRequirements { .. })
                };
                let has_apt = cause.errors().iter().any(|error| is_apt(&error));
                let errors = cause.errors().iter().filter(|error| !has_apt || is_apt(error));
                errors.filter_map(blamed_by).chain(untried).collect()
            }
        }
    }
}

impl Unschedulable {
    fn errors(&self) -> &[SchedulingError] {
        match self {
            Self::NoReadyNodePool => &[],
            Self::Errors(errors) => errors,
        }
    }
}

impl fmt::Display for Unschedulable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Errors(errors) = self else { return write!(f, "no NodePool is ready") };
        let mut causes: Vec<String> = errors.iter().map(|error| format!("{:#}", error.cause)).collect();
        causes.dedup();
        f.write_str(&causes.join("; "))
    }
}

impl Unusable {
    fn pool(&self) -> Option<&str> {
        match self {
            Self::Failed { pool, .. }
            | Self::Static { pool }
            | Self::NotReady { pool }
            | Self::NoInstanceTypes { pool, .. } => Some(pool),
            Self::UnavailableOfferings => None,
        }
    }
}

impl fmt::Display for Unusable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed { pool, message } => write!(f, "NodePool {pool}: {message}"),
            Self::Static { pool } => write!(f, "NodePool {pool}: it has replicas, so it launches nothing for pods"),
            Self::NotReady { pool } => write!(f, "NodePool {pool}: it is not ready"),
            Self::NoInstanceTypes { pool, cause } => write!(f, "NodePool {pool}: {cause:#}"),
            Self::UnavailableOfferings => {
                write!(f, "the cloud has refused some offerings, and they are left out for now")
            }
        }
    }
}

impl Reason for NodeVerdict {
    fn lines(&self) -> Vec<String> {
        match self {
            Self::Undisruptable(reasons) => reasons.iter().map(|reason| format!("{reason:#}")).collect(),
            Self::AwaitsReplacements { claims, .. } => {
                vec![format!("waits for its replacement, NodeClaim {}", claims.join(", "))]
            }
            Self::AwaitsDetachment(names) => vec![format!("waits for VolumeAttachment {} to go", names.join(", "))],
            Self::AwaitsTurn => vec!["not weighed now: Karpenter is disrupting other nodes first".to_owned()],
            Self::Proposed { reason, .. } => {
                vec![format!("chosen for disruption as {}, if a second look after 15s agrees", reason.name())]
            }
            Self::Draining { waiting, do_not_disrupt, refused, .. } => {
                let forbidden = |pod| format!("a PodDisruptionBudget forbids the eviction of Pod {pod}");
                let details = do_not_disrupt.iter().map(annotated).chain(refused.iter().map(forbidden));
                once(format!("its drain waits for {}", counted(*waiting, "pod"))).chain(details).collect()
            }
        }
    }

    fn workings(&self) -> Vec<String> {
        match self {
            Self::Undisruptable(reasons) => reasons.iter().filter_map(meaning).map(str::to_owned).collect(),
            Self::Proposed { failures, .. } | Self::AwaitsReplacements { failures, .. } if *failures > 0 => {
                vec![format!(
                    "it has stayed after {}, as its replacement did not come up",
                    counted(*failures, "earlier attempt")
                )]
            }
            _ => Vec::new(),
        }
    }

    fn obstacles(&self) -> Vec<Obstacle> {
        match self {
            Self::Undisruptable(reasons) => reasons.iter().filter_map(pinned_by).collect(),
            Self::Proposed { .. }
            | Self::AwaitsTurn
            | Self::AwaitsReplacements { .. }
            | Self::AwaitsDetachment(_)
            | Self::Draining { has_deadline: true, .. } => Vec::new(),
            Self::Draining { do_not_disrupt, .. } => {
                let pin = Pin::DoNotDisruptAnnotation;
                let pinned = |pod: &Key| Obstacle::Pinned { pin, pod: Some(pod.clone()), why: annotated(pod) };
                do_not_disrupt.iter().map(pinned).collect()
            }
        }
    }

    fn blames(&self) -> Vec<Blamed> {
        match self {
            Self::Undisruptable(reasons) => reasons.iter().flat_map(blamed_for_keeping).collect(),
            Self::AwaitsReplacements { claims, .. } => claims.iter().map(|claim| node_claim(claim)).collect(),
            Self::Proposed { .. } | Self::AwaitsTurn | Self::Draining { .. } | Self::AwaitsDetachment(_) => Vec::new(),
        }
    }
}

/// Where upstream's words leave the rule unsaid.
fn meaning(reason: &Undisruptable) -> Option<&'static str> {
    use Undisruptable::*;
    Some(match reason {
        NoCheaperNode => {
            "its pods do not all fit on the other nodes, and no cheaper instance type that they and a NodePool allow \
             holds the rest beside the DaemonSets; requests count, not use"
        }
        SeveralReplacements(_) => "consolidation replaces a node by at most one, and its pods would need more",
        SpotToSpotDisabled => {
            "its pods do not all fit on the other nodes, and the feature gate SpotToSpotConsolidation is off"
        }
        SpotToSpotTooFewTypes { .. } => {
            "the NodePool's requirements leave too few cheaper instance types to choose among"
        }
        Pdb(_) => "that PodDisruptionBudget allows 0 disruptions now",
        _ => return None,
    })
}

fn annotated(pod: &Key) -> String {
    format!("Pod {pod} has the annotation {DO_NOT_DISRUPT}")
}

fn pinned_by(reason: &Undisruptable) -> Option<Obstacle> {
    let (pin, pod) = match reason {
        Undisruptable::PodDoNotDisrupt(pod) => (Pin::DoNotDisruptAnnotation, Some(pod.clone())),
        Undisruptable::Pdb(_) => (Pin::NotEnoughPdb, None),
        Undisruptable::MultiplePdbs(_) => (Pin::MultiplePdbs, None),
        _ => return None,
    };
    Some(Obstacle::Pinned { pin, pod, why: reason.to_string() })
}

fn blamed_for_keeping(reason: &Undisruptable) -> Vec<Blamed> {
    use Undisruptable::*;
    match reason {
        NodePoolNotFound { pool }
        | ConsolidationDisabled { pool }
        | OnlyWhenEmpty { pool }
        | Budget { pool, .. }
        | LimitExceeded { pool, .. } => vec![node_pool(pool)],
        // Only as far as its line goes.
        PodsWouldNotSchedule { shown, .. } => {
            let errors = shown.iter().flat_map(|(_, errors)| errors.iter());
            errors.take_while(|error| !error.cause.has_lists()).filter_map(blamed_by).collect()
        }
        _ => Vec::new(),
    }
}

impl NotInitialized {
    /// Of the condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NodeNotReady => "NodeNotReady",
            Self::StartupTaintsExist(_) => "StartupTaintsExist",
            Self::KnownEphemeralTaintsExist(_) => "KnownEphemeralTaintsExist",
            Self::ResourceNotRegistered(_) => "ResourceNotRegistered",
        }
    }
}

impl fmt::Display for NotInitialized {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NodeNotReady => write!(f, "Node status is NotReady"),
            Self::StartupTaintsExist(taint) => write!(f, "StartupTaint {taint:?} still exists"),
            Self::KnownEphemeralTaintsExist(taint) => write!(f, "KnownEphemeralTaint {taint:?} still exists"),
            Self::ResourceNotRegistered(name) => write!(f, "Resource {name:?} was requested but not registered"),
        }
    }
}

impl Reason for NotInitialized {
    fn lines(&self) -> Vec<String> {
        vec![format!("not initialized: {self}")]
    }
}

impl Reason for NodePoolNotReady {
    fn lines(&self) -> Vec<String> {
        vec![format!("not ready: {}", self.message)]
    }
}

impl UnansweredRequest {
    const WHY: &str = "Karpenter does not answer ProvisioningRequests: it launches nodes only for pending pods, and a \
                       gated job has none";
    const REMEDY: &str =
        "take the provisioning check off the ClusterQueue, or give the job's flavor a pool of the cluster autoscaler";
}

impl Reason for UnansweredRequest {
    fn lines(&self) -> Vec<String> {
        vec![Self::WHY.to_owned(), Self::REMEDY.to_owned()]
    }

    fn obstacles(&self) -> Vec<Obstacle> {
        vec![Obstacle::Unanswered { why: Self::WHY.to_owned(), remedy: Self::REMEDY.to_owned() }]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_stops_where_upstreams_event_goes_on_with_lists() {
        let (requirements, requests) = Default::default();
        let causes = [
            ("small", Cause::Limits { pool: "small".into() }),
            (
                "main",
                Cause::InstanceTypeFilter { unmet: "has enough resources", last_straw: None, requirements, requests },
            ),
        ];
        let errors = causes.map(|(pool, cause)| SchedulingError { pool: Some(pool.into()), cause });
        let reason =
            Undisruptable::PodsWouldNotSchedule { shown: vec![(Key::new("a", "web"), errors.into())], others: 2 };
        let line = "Not all pods would schedule, a/web => all available instance types exceed limits for nodepool \
                    (NodePool=small); no instance type has enough resources";
        assert!(reason.to_string().starts_with(&format!("{line}, requirements=, resources=")));
        assert!(reason.to_string().ends_with(" and 2 other(s)"));
        assert_eq!(NodeVerdict::Undisruptable(vec![reason]).lines(), [line]);
    }
}
