//! Configurations that are valid, but do not do what their author is likely to expect.
//!
//! The checks only read, so they change no timeline and no outcome.

mod fragmentation;
mod idle_node;
mod namespace_selector;
mod preemption_loop;
mod supply;
mod too_few_nodes;
mod unanswered_gate;
mod uncovered_resource;
mod unreachable_quota;
mod unsupplied_flavor;

use std::sync::Arc;

use supply::Supplier;
use towtank_kueue::api::{AdmissionCheck, ClusterQueue, Cohort, LocalQueue, ResourceFlavor, Workload};
use towtank_objects::{Node, Pod, ReplicaSet, ResourceClaim, ResourceSlice};
use towtank_runtime::{Cache, View, journal::Verdict};

use super::ClusterView;
use crate::{error::Result, output::Finding, text::Place};

type Check = fn(&Evidence) -> Vec<Observation>;

const CHECKS: [(&str, Check); 9] = [
    ("missing-namespace-selector", namespace_selector::check),
    ("uncovered-resource", uncovered_resource::check),
    ("unsupplied-flavor", unsupplied_flavor::check),
    ("unreachable-quota", unreachable_quota::check),
    ("unanswered-gate", unanswered_gate::check),
    ("preemption-loop", preemption_loop::check),
    ("idle-node", idle_node::check),
    ("fragmentation", fragmentation::check),
    ("too-few-nodes", too_few_nodes::check),
];

struct Observation {
    message: String,
    /// Absent for an object that no manifest made.
    place: Option<Place>,
    remedy: String,
}

/// The cluster at the end of a run.
struct Evidence<'a> {
    view: ClusterView<'a>,
    queues: Cache<ClusterQueue>,
    local_queues: Cache<LocalQueue>,
    cohorts: Cache<Cohort>,
    flavors: Cache<ResourceFlavor>,
    checks: Cache<AdmissionCheck>,
    workloads: Cache<Workload>,
    nodes: Cache<Node>,
    pods: Cache<Pod>,
    replica_sets: Cache<ReplicaSet>,
    claims: Cache<ResourceClaim>,
    slices: Cache<ResourceSlice>,
    suppliers: Vec<Supplier>,
    verdicts: Vec<(&'static str, Verdict)>,
}

impl Evidence<'_> {
    /// Where a field of an object was written.
    fn place(&self, object: &impl View, path: &str) -> Option<Place> {
        self.view.place(object.uid(), path)
    }

    /// The template that the pod came from, or else the pod itself.
    fn written_at(&self, pod: &Pod) -> Option<Place> {
        let owner = pod.controller();
        let set = owner.and_then(|owner| self.replica_sets.find(pod.namespace(), &owner.name));
        let mut owners = set.iter().filter_map(|set| set.controller()).chain(owner);
        let template = owners.find_map(|owner| self.view.place(&owner.uid, "spec.template"));
        template.or_else(|| self.place(pod, "metadata"))
    }

    fn queue_of(&self, workload: &Workload) -> Option<Arc<ClusterQueue>> {
        self.queues.find("", &self.local_queues.get(&workload.local_queue())?.spec.cluster_queue)
    }
}

pub(crate) async fn find(view: ClusterView<'_>) -> Result<Vec<Finding>> {
    let mut evidence = Evidence {
        view,
        queues: view.cache(),
        local_queues: view.cache(),
        cohorts: view.cache(),
        flavors: view.cache(),
        checks: view.cache(),
        workloads: view.cache(),
        nodes: view.cache(),
        pods: view.cache(),
        replica_sets: view.cache(),
        claims: view.cache(),
        slices: view.cache(),
        suppliers: Vec::new(),
        verdicts: Vec::new(),
    };
    view.settle().await;
    evidence.suppliers = Supplier::all(view, &evidence.nodes.list()).await?;
    evidence.verdicts = view.journal().verdicts();

    let mut findings = Vec::new();
    for (check, observe) in CHECKS {
        findings.extend(observe(&evidence).into_iter().map(|Observation { message, place, remedy }| {
            let (file, line) = place.map(|place| place.file_and_line()).unzip();
            Finding { check, message, file, line, remedy }
        }));
    }
    Ok(findings)
}
