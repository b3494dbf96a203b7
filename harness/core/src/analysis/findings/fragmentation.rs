//! A pod that waits although enough GPUs are free, because no one node has room for it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use towtank_fit::{NodeState, Snapshot};
use towtank_objects::Pod;
use towtank_runtime::{Resources, View};

use super::{Evidence, Observation};
use crate::{
    analysis::gpus::{gpu_devices, is_for_gpus, is_gpu_resource},
    output::pods_of,
};

/// A node that the pod may use, with its GPUs.
struct Host<'a> {
    node: &'a NodeState,
    size: i64,
    free: i64,
}

pub(super) fn check(evidence: &Evidence) -> Vec<Observation> {
    let mut by_owner: BTreeMap<String, Vec<Arc<Pod>>> = BTreeMap::new();
    for pod in evidence.pods.list() {
        if pod.is_unschedulable() && pod.status.nominated_node_name.is_empty() && wanted(evidence, &pod).is_some() {
            by_owner.entry(pod.controller().map_or(pod.uid(), |owner| &owner.uid).to_owned()).or_default().push(pod);
        }
    }
    if by_owner.is_empty() {
        return Vec::new();
    }
    let snapshot = Snapshot::new(&evidence.nodes.list(), &evidence.pods.list(), &[]);
    let devices = devices_by_node(evidence);
    // A backlog of like jobs is one finding.
    let mut seen = BTreeSet::new();
    let is_new = |pods: &&Vec<Arc<Pod>>| {
        let (pod, spec) = (&pods[0], &pods[0].spec);
        seen.insert((pod.requests().clone(), wanted(evidence, pod), spec.node_selector.clone(), spec.affinity.clone()))
    };
    by_owner.values().filter(is_new).filter_map(|pods| observe(evidence, &snapshot, &devices, pods)).collect()
}

/// How many GPUs, and the resource unless they are devices. A request with selectors may not be able to use those that are free.
fn wanted(evidence: &Evidence, pod: &Pod) -> Option<(i64, Option<String>)> {
    if let Some((name, gpus)) = pod.requests().other().find(|(name, _)| is_gpu_resource(name)) {
        return Some((gpus, Some(name.to_owned())));
    }
    let mut gpus = 0;
    for claim in pod.resource_claim_names().filter_map(|name| evidence.claims.find(pod.namespace(), name)) {
        let requests = claim.spec.devices.requests.iter().filter_map(|request| request.exactly.as_ref());
        for request in requests.filter(|it| claim.status.allocation.is_none() && is_for_gpus(&it.device_class_name)) {
            gpus += (request.selectors.is_empty() && !request.wants_all()).then_some(request.count)?;
        }
    }
    (gpus > 0).then_some((gpus, None))
}

/// How many GPUs each node publishes, and how many of them are free.
fn devices_by_node(evidence: &Evidence) -> BTreeMap<String, (i64, i64)> {
    let claims = evidence.claims.list();
    let held: BTreeSet<_> =
        claims.iter().flat_map(|claim| claim.held_devices()).map(|it| (&it.driver, &it.pool, &it.device)).collect();
    let mut nodes = BTreeMap::<String, (i64, i64)>::new();
    for slice in evidence.slices.list() {
        for device in gpu_devices(&slice) {
            let (size, free) = nodes.entry(slice.spec.node_name.clone()).or_default();
            *size += 1;
            *free += i64::from(!held.contains(&(&slice.spec.driver, &slice.spec.pool.name, &device.name)));
        }
    }
    nodes
}

fn observe(
    evidence: &Evidence,
    snapshot: &Snapshot,
    devices: &BTreeMap<String, (i64, i64)>,
    pods: &[Arc<Pod>],
) -> Option<Observation> {
    let pod = &pods[0];
    let (gpus, resource) = wanted(evidence, pod)?;
    let is_allowed = |node: &&Arc<NodeState>| {
        let spec = &node.node().spec;
        !spec.unschedulable
            && pod.spec.untolerated(&spec.taints).is_none()
            && pod.spec.selects_node(node.name(), node.labels())
    };
    let hosts = snapshot.nodes().filter(is_allowed).map(|node| {
        let (size, free) = match &resource {
            Some(name) => (node.allocatable().get(name), node.free().get(name).max(0)),
            None => devices.get(node.name()).copied().unwrap_or_default(),
        };
        Host { node, size, free }
    });
    let hosts: Vec<Host> = hosts.collect();
    let fits = |there: i64, room: &Resources| gpus <= there && pod.requests().fits_in(room);
    let free: i64 = hosts.iter().map(|host| host.free).sum();
    let could_fit = hosts.iter().any(|host| fits(host.size, host.node.allocatable()));
    if free < gpus || !could_fit || hosts.iter().any(|host| fits(host.free, &host.node.free())) {
        return None;
    }

    let best = hosts.iter().max_by_key(|host| host.free)?;
    let room = best.node.free();
    let (obstacle, remedy) = match pod.requests().iter().find(|(name, amount)| *amount > room.get(name)) {
        Some((lacking, _)) if best.free >= gpus => (
            format!("{} has {} but too little {lacking}", best.node.name(), best.free),
            format!("keep pods that need no GPU off these nodes with a taint, or request less {lacking} for each GPU"),
        ),
        _ => (
            format!("no node has more than {}", best.free),
            match &resource {
                Some(name) => format!(
                    "in the cluster file's `scheduler`, score by MostAllocated with a high weight on {name}, and turn off the default \
                     spreading of replicas"
                ),
                None => "no score counts devices: let pods request CPU in proportion to their GPUs, and score by MostAllocated in the \
                         cluster file's `scheduler`".to_owned(),
            },
        ),
    };
    let subject = match pod.controller() {
        Some(owner) => pods_of(pods.len(), &format!("{} {}/{}", owner.kind, pod.namespace(), owner.name)),
        None => format!("Pod {}", pod.key()),
    };
    let what = resource.as_deref().unwrap_or("GPU devices");
    Some(Observation {
        message: format!("{subject} cannot get {gpus} {what} on one node: {free} are free in all, and {obstacle}"),
        place: evidence.written_at(pod),
        remedy,
    })
}
