//! A node that is hardly used, and that a pod which never ends holds for good.

use std::sync::Arc;

use towtank_runtime::{
    Resources, View,
    objects::{Node, Pod},
};

use super::{Evidence, Observation};
use crate::input::Place;

/// The autoscaler's default `scale-down-utilization-threshold`, in percent.
const IDLE_BELOW: i64 = 50;
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
const LOOSEN_BUDGET: &str = "let the PodDisruptionBudget allow a disruption, or run more replicas";

/// Words of the verdicts that time does not lift, each with its remedy.
const LASTING: [(&str, &str); 8] = [
    ("has no controller", "run the pod under a Deployment, or annotate it safe-to-evict: \"true\""),
    ("safe-to-evict", "remove the annotation, or keep the pod to a pool that need not shrink"),
    ("has local storage", "name the volume in the pod's annotation safe-to-evict-local-volumes"),
    ("is a system pod", "give the pod a PodDisruptionBudget, or keep it to a system pool"),
    ("allows no disruption", LOOSEN_BUDGET),
    ("Pdb prevents", LOOSEN_BUDGET),
    ("multiple PDBs", "let only one PodDisruptionBudget select the pod"),
    (DO_NOT_DISRUPT, "remove the annotation, or keep the pod to a pool that need not shrink"),
];

pub(super) fn check(evidence: &Evidence) -> Vec<Observation> {
    let on_nodes = evidence.verdicts.iter().filter(|(_, verdict)| verdict.subject.resource.kind == "Node");
    let observations = on_nodes.filter_map(|(_, verdict)| {
        let node = evidence.nodes.get(&verdict.subject.key)?;
        verdict.lines.iter().find_map(|reason| observe(evidence, &node, reason))
    });
    observations.collect()
}

fn observe(evidence: &Evidence, node: &Node, reason: &str) -> Option<Observation> {
    let (_, remedy) = LASTING.iter().find(|(words, _)| reason.contains(words))?;
    let mut pods = evidence.pods.linked_to(node.name());
    pods.retain(|pod| pod.is_active() && !pod.is_controlled_by("DaemonSet"));
    let used = use_in_percent(node, &pods);
    let names = |pod: &&Arc<Pod>| reason.split([' ', '=', ')']).any(|word| word == pod.key().to_string());
    // Karpenter names the budget, and not the pod.
    let culprit = pods.iter().find(names).or(pods.first().filter(|_| reason.contains("PodDisruptionBudget")))?;
    let has_an_end = culprit.spec.restart_policy != "Always"
        || (reason.contains(DO_NOT_DISRUPT) && culprit.annotation(DO_NOT_DISRUPT) != Some("true"));
    (used < IDLE_BELOW && !has_an_end).then(|| Observation {
        message: format!(
            "Node {} is {used}% used and can never go: {}",
            node.name(),
            reason.trim_start_matches("kept: ")
        ),
        place: written_at(evidence, culprit),
        remedy: (*remedy).to_owned(),
    })
}

/// Of the resource that is used most.
fn use_in_percent(node: &Node, pods: &[Arc<Pod>]) -> i64 {
    let mut requested = Resources::default();
    pods.iter().for_each(|pod| requested += pod.requests());
    let allocatable = Resources::from(&node.status.allocatable);
    let shares = allocatable.iter().filter(|(_, amount)| *amount > 0);
    shares.map(|(name, amount)| requested.get(name).saturating_mul(100) / amount).max().unwrap_or(0)
}

/// The template that the pod came from, or else the pod itself.
fn written_at(evidence: &Evidence, pod: &Pod) -> Option<Place> {
    let owner = pod.controller();
    let set = owner.and_then(|owner| evidence.replica_sets.find(pod.namespace(), &owner.name));
    let mut owners = set.iter().filter_map(|set| set.controller()).chain(owner);
    let template = owners.find_map(|owner| evidence.tank.intake.place(&owner.uid, "spec.template"));
    template.or_else(|| evidence.place(pod, "metadata"))
}
