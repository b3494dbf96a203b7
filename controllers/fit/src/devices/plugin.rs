//! The plugin `DynamicResources`.
//!
//! Upstream: `PreEnqueue`, `PreFilter`, `Filter` and `PostFilter` in
//! `pkg/scheduler/framework/plugins/dynamicresources/dynamicresources.go`.

use std::{
    fmt,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use towtank_objects::{ClaimName, MAX_CLAIM_CONSUMERS, Node, NodeSelector, Pod, ResourceClaim};
use towtank_runtime::{Key, View};

use super::{
    Devices,
    allocator::{self, Failure, STEPS, request_name},
};
use crate::Snapshot;

/// Once a pod's search has run out on this many nodes, it gets a hundredth of the steps on each of the others.
const PATIENCE: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeviceRejection {
    /// See [`ClaimsState::fault`] and [`ClaimsState::error`].
    Faulty,
    CannotAllocate,
    TimedOut,
    NotAvailable,
}

impl DeviceRejection {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Faulty => "cannot use its resourceclaims",
            Self::CannotAllocate => "cannot allocate all claims",
            Self::TimedOut => "timed out trying to allocate devices",
            Self::NotAvailable => "resourceclaim not available on the node",
        }
    }
}

/// What keeps a pod off every node. It is shown in upstream's words.
#[derive(Clone, Debug, PartialEq)]
pub enum ClaimFault {
    NotCreatedYet { pod: Key, template: String },
    Absent(Key),
    Deleting(Key),
    NotOwned { claim: Key, pod: Key },
    InUse(Key),
    NoClass { claim: Key, request: String, class: String },
}

impl fmt::Display for ClaimFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotCreatedYet { pod, .. } => write!(f, "pod \"{pod}\": ResourceClaim not created yet"),
            Self::Absent(claim) => write!(f, "could not find ResourceClaim \"{claim}\""),
            Self::Deleting(claim) => write!(f, "resourceclaim \"{}\" is being deleted", claim.name),
            Self::NotOwned { claim, pod } => {
                write!(f, "ResourceClaim {claim} was not created for pod {pod} (pod is not owner)")
            }
            Self::InUse(_) => f.write_str("resourceclaim in use"),
            Self::NoClass { request, class, .. } => write!(f, "request {request}: device class {class} does not exist"),
        }
    }
}

/// Each of the pod's claims once. A pod that lacks one is not tried at all.
pub fn pod_claims(
    pod: &Pod,
    find: impl Fn(&Key) -> Option<Arc<ResourceClaim>>,
) -> Result<Vec<Arc<ResourceClaim>>, ClaimFault> {
    let mut claims: Vec<Arc<ResourceClaim>> = Vec::new();
    for entry in &pod.spec.resource_claims {
        let named = pod.claim_name(entry);
        if named == ClaimName::NotCreatedYet {
            let template = entry.resource_claim_template_name.clone().unwrap_or_default();
            return Err(ClaimFault::NotCreatedYet { pod: pod.key(), template });
        }
        let Some(key) = named.name().map(|name| Key::new(pod.namespace(), name)) else { continue };
        let Some(claim) = find(&key) else { return Err(ClaimFault::Absent(key)) };
        if claim.is_deleting() {
            return Err(ClaimFault::Deleting(key));
        }
        if matches!(named, ClaimName::Generated(_)) && claim.controller().is_none_or(|owner| owner.uid != pod.uid()) {
            return Err(ClaimFault::NotOwned { claim: key, pod: pod.key() });
        }
        if claims.iter().all(|earlier| earlier.name() != claim.name()) {
            claims.push(claim);
        }
    }
    Ok(claims)
}

pub(super) fn unallocated(claims: &[Arc<ResourceClaim>]) -> Vec<&ResourceClaim> {
    claims.iter().filter(|claim| claim.status.allocation.is_none()).map(|claim| &**claim).collect()
}

pub(super) fn selects(selector: &NodeSelector, node: &Node) -> bool {
    selector.node_selector_terms.iter().any(|term| term.matches(node.name(), &node.metadata.labels))
}

/// One pod's claims, and the devices as they were when it was made.
#[derive(Debug)]
pub struct ClaimsState {
    pub(super) devices: Devices,
    pub(super) claims: Result<Vec<Arc<ResourceClaim>>, ClaimFault>,
    /// For each claim, whether some node was out of its reach.
    unavailable: Vec<AtomicBool>,
    error: OnceLock<String>,
    timeouts: AtomicUsize,
}

impl ClaimsState {
    pub(crate) fn of(snapshot: &Snapshot, pod: &Pod) -> Option<Arc<Self>> {
        let devices = snapshot.devices.as_ref().filter(|_| !pod.spec.resource_claims.is_empty())?;
        let claims = devices.claims_of(pod).and_then(|claims| {
            claims.iter().try_for_each(|claim| pre_filter(devices, claim, pod))?;
            Ok(claims)
        });
        let unavailable = claims.iter().flatten().map(|_| AtomicBool::new(false)).collect();
        let (error, timeouts) = Default::default();
        Some(Arc::new(Self { devices: devices.clone(), claims, unavailable, error, timeouts }))
    }

    pub(crate) fn pre_filter(&self) -> Result<(), DeviceRejection> {
        self.fault().map_or(Ok(()), |_| Err(DeviceRejection::Faulty))
    }

    pub fn fault(&self) -> Option<&ClaimFault> {
        self.claims.as_ref().err()
    }

    /// An error on any node that was checked, such as a selector's, fails the whole attempt.
    pub fn error(&self) -> Option<&str> {
        self.error.get().map(String::as_str)
    }

    /// Whether its answers hold for another pod too, as they do for one that waits with claims from the same templates.
    pub fn suits(&self, pod: &Pod) -> bool {
        let (Ok(own), Ok(others)) = (&self.claims, self.devices.claims_of(pod)) else { return false };
        let is_alike = |(a, b): (&Arc<ResourceClaim>, &Arc<ResourceClaim>)| {
            a.status.allocation.is_none() && b.status.allocation.is_none() && a.spec == b.spec
        };
        self.error().is_none() && own.len() == others.len() && own.iter().zip(&others).all(is_alike)
    }

    pub fn check(&self, node: &Node) -> Result<(), DeviceRejection> {
        let (Ok(claims), None) = (&self.claims, self.error()) else { return Err(DeviceRejection::Faulty) };
        let steps = if self.timeouts.load(Relaxed) < PATIENCE { STEPS } else { STEPS / 100 };
        allocator::allocate(&self.devices, &unallocated(claims), node, steps).map_err(|failure| match failure {
            Failure::NoSolution => DeviceRejection::CannotAllocate,
            Failure::TimedOut => {
                self.timeouts.fetch_add(1, Relaxed);
                DeviceRejection::TimedOut
            }
            Failure::Error(error) => {
                self.error.get_or_init(|| error);
                DeviceRejection::Faulty
            }
        })?;
        let mut answer = Ok(());
        for (claim, unavailable) in claims.iter().zip(&self.unavailable) {
            let selector = claim.status.allocation.as_ref().and_then(|allocation| allocation.node_selector.as_ref());
            if selector.is_some_and(|selector| !selects(selector, node)) {
                unavailable.store(true, Relaxed);
                answer = Err(DeviceRejection::NotAvailable);
            }
        }
        answer
    }

    /// Once no node has taken the pod: a claim that kept it off one, and that no other pod uses.
    pub fn to_deallocate(&self, pod: &Pod) -> Option<&Arc<ResourceClaim>> {
        let in_the_way = self.claims.iter().flatten().zip(&self.unavailable).filter(|(_, it)| it.load(Relaxed));
        in_the_way.map(|(claim, _)| claim).find(|claim| claim.status.reserved_for.iter().all(|it| it.uid == pod.uid()))
    }
}

fn pre_filter(devices: &Devices, claim: &ResourceClaim, pod: &Pod) -> Result<(), ClaimFault> {
    if claim.status.allocation.is_some() {
        let is_full = claim.status.reserved_for.len() >= MAX_CLAIM_CONSUMERS && !claim.is_reserved_for(pod);
        return if is_full { Err(ClaimFault::InUse(claim.key())) } else { Ok(()) };
    }
    for request in &claim.spec.devices.requests {
        if let Some(exact) =
            request.alternatives().iter().find(|it| !devices.classes.contains_key(&it.device_class_name))
        {
            let (request, class) = (request_name(request, exact), exact.device_class_name.clone());
            return Err(ClaimFault::NoClass { claim: claim.key(), request, class });
        }
    }
    Ok(())
}
