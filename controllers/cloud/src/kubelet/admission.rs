//! Whether a node takes a pod that was bound to it. After `Admit` in `pkg/kubelet/lifecycle/predicate.go`.

use std::{fmt, sync::Arc, time::Duration};

use towtank_fit::host_ports;
use towtank_objects::{NO_EXECUTE, Node, Pod};
use towtank_runtime::{CPU, Change, EPHEMERAL_STORAGE, Lookup, MEMORY, PODS, Resources, Timestamp, View, later};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Rejection {
    OutOf { resource: String, requested: i64, used: i64, capacity: i64 },
    NodeAffinity,
    NodePorts,
    TaintToleration,
}

impl Rejection {
    pub fn reason(&self) -> String {
        match self {
            Self::OutOf { resource, .. } => format!("OutOf{resource}"),
            predicate => format!("{predicate:?}"),
        }
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = match self {
            Self::OutOf { resource, requested, used, capacity } => {
                let amounts = format!("requested: {requested}, used: {used}, capacity: {capacity}");
                return write!(f, "Node didn't have enough resource: {resource}, {amounts}");
            }
            Self::NodeAffinity => "didn't match Pod's node affinity/selector",
            Self::NodePorts => "didn't have free ports for the requested pod ports",
            Self::TaintToleration => "had taints that the pod didn't tolerate",
        };
        write!(f, "Predicate {self:?} failed: node(s) {cause}")
    }
}

#[derive(Default)]
pub(super) struct Admission {
    /// By node: what its unfinished pods ask for, admitted or not. Where all of that fits, no pod need be looked at.
    bound: Lookup<String, Resources>,
    /// By the UID of an owner: when a pod of its was last rejected, and the pause after that.
    pauses: Lookup<String, (Timestamp, Duration)>,
}

impl Admission {
    pub fn see(&mut self, change: &Change<Pod>) {
        let counts = |pod: &&Arc<Pod>| pod.is_bound() && !pod.is_finished();
        if !change.alters(|pod| (pod.is_bound(), pod.is_finished(), pod.metadata.generation)) {
            return;
        }
        if let Some(old) = change.old.as_ref().filter(counts) {
            let total = self.bound.or_default(&old.spec.node_name);
            *total -= old.requests();
            if total.pods == 0 {
                self.bound.remove(&old.spec.node_name);
            }
        }
        if let Some(new) = change.new.as_ref().filter(counts) {
            *self.bound.or_default(&new.spec.node_name) += new.requests();
        }
    }

    /// `admitted` gives the node's other pods.
    pub fn judge(&self, pod: &Pod, node: &Node, admitted: impl Fn() -> Vec<Arc<Pod>>) -> Result<(), Rejection> {
        let allocatable = Resources::from(&node.status.allocatable);
        // A Node that a user wrote may not say how large it is.
        if !allocatable.is_zero() && !self.bound.get(node.name()).is_some_and(|all| all.fits_in(&allocatable)) {
            let mut used = Resources::default();
            admitted().iter().for_each(|other| used += other.requests());
            fit(pod.requests(), &used, node)?;
        }
        if !pod.spec.selects_node(node.name(), &node.metadata.labels) {
            return Err(Rejection::NodeAffinity);
        }
        for port in host_ports(&pod.spec) {
            if admitted().iter().any(|other| host_ports(&other.spec).any(|taken| taken.clashes_with(&port))) {
                return Err(Rejection::NodePorts);
            }
        }
        let mut evicting = node.spec.taints.iter().filter(|taint| taint.effect == NO_EXECUTE);
        match evicting.all(|taint| taint.is_tolerated_by(&pod.spec.tolerations)) {
            true => Ok(()),
            false => Err(Rejection::TaintToleration),
        }
    }

    /// Until when a rejection must wait, if it must.
    ///
    /// A ReplicaSet replaces a rejected pod at once, for ever. Only its client's rate limit lets time pass upstream.
    pub fn pause(&mut self, pod: &Pod, now: Timestamp) -> Option<Timestamp> {
        let owner = pod.controller().filter(|owner| owner.kind != "Job")?.uid.as_str();
        let pause = match self.pauses.get(owner) {
            Some((last, pause)) if now < later(*last, *pause) => return Some(later(*last, *pause)),
            Some((_, pause)) => (*pause * 2).min(LONGEST_PAUSE),
            None => FIRST_PAUSE,
        };
        self.pauses.insert(owner.to_owned(), (now, pause));
        None
    }
}

fn fit(requests: &Resources, used: &Resources, node: &Node) -> Result<(), Rejection> {
    let others = requests.other().map(|(name, _)| name);
    for resource in [PODS, CPU, MEMORY, EPHEMERAL_STORAGE].into_iter().chain(others) {
        let capacity = match node.status.allocatable.get(resource) {
            Some(quantity) => Resources::amount(resource, *quantity),
            // An extended resource that the node does not list may be the cluster's.
            None if resource.contains('/') => continue,
            None => 0,
        };
        let (requested, used) = (requests.get(resource), used.get(resource));
        if requested > 0 && requested > capacity - used {
            return Err(Rejection::OutOf { resource: resource.to_owned(), requested, used, capacity });
        }
    }
    Ok(())
}
