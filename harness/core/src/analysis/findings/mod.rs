//! Configurations that are valid, but do not do what their author is likely to expect.
//!
//! The checks only read, so they change no timeline and no outcome.

mod fragmentation;
mod idle_node;
#[cfg(feature = "kueue")]
mod kueue;
mod too_few_nodes;

use towtank_objects::{Node, Pod, PodDisruptionBudget, ReplicaSet, ResourceClaim, ResourceSlice};
use towtank_runtime::{Cache, View, journal::Verdict};

use super::ClusterView;
use crate::{error::Result, input::kueue::Workload, output::Finding, text::Place};

type Check = fn(&Evidence) -> Vec<Observation>;

const CHECKS: [(&str, Check); 3] =
    [("idle-node", idle_node::check), ("fragmentation", fragmentation::check), ("too-few-nodes", too_few_nodes::check)];

struct Observation {
    message: String,
    /// Absent for an object that no manifest made.
    place: Option<Place>,
    remedy: String,
}

/// The cluster at the end of a run.
struct Evidence<'a> {
    view: ClusterView<'a>,
    workloads: Cache<Workload>,
    nodes: Cache<Node>,
    pods: Cache<Pod>,
    replica_sets: Cache<ReplicaSet>,
    budgets: Cache<PodDisruptionBudget>,
    claims: Cache<ResourceClaim>,
    slices: Cache<ResourceSlice>,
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
}

pub(crate) async fn find(view: ClusterView<'_>) -> Result<Vec<Finding>> {
    let mut evidence = Evidence {
        view,
        workloads: view.cache(),
        nodes: view.cache(),
        pods: view.cache(),
        replica_sets: view.cache(),
        budgets: view.cache(),
        claims: view.cache(),
        slices: view.cache(),
        verdicts: Vec::new(),
    };
    view.settle().await;
    evidence.verdicts = view.journal().verdicts();

    let mut findings = Vec::new();
    #[cfg(feature = "kueue")]
    findings.extend(kueue::find(&evidence).await?);
    findings.extend(CHECKS.into_iter().flat_map(|(check, observe)| as_findings(check, observe(&evidence))));
    Ok(findings)
}

fn as_findings(check: &'static str, observations: Vec<Observation>) -> impl Iterator<Item = Finding> {
    observations.into_iter().map(move |Observation { message, place, remedy }| {
        let (file, line) = place.map(|place| place.file_and_line()).unzip();
        Finding { check, message, file, line, remedy }
    })
}
