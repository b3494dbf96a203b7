//! A node that is hardly used, and that a pod which never ends holds.

use std::sync::Arc;

use towtank_objects::{Node, Pod};
use towtank_runtime::{
    Resources, View,
    journal::{Obstacle, Pin},
};

use super::{Evidence, Observation};

/// The autoscaler's default `scale-down-utilization-threshold`, in percent.
const IDLE_BELOW: i64 = 50;
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

pub(super) fn check(evidence: &Evidence) -> Vec<Observation> {
    let on_nodes = evidence.verdicts.iter().filter(|(_, verdict)| verdict.subject.resource.kind == "Node");
    let observations = on_nodes.filter_map(|(_, verdict)| {
        let node = evidence.nodes.get(&verdict.subject.key)?;
        verdict.reason.obstacles().iter().find_map(|obstacle| observe(evidence, &node, obstacle))
    });
    observations.collect()
}

fn remedy(pin: Pin) -> &'static str {
    match pin {
        Pin::NotReplicated => "run the pod under a Deployment, or annotate it safe-to-evict: \"true\"",
        Pin::NotSafeToEvictAnnotation | Pin::DoNotDisruptAnnotation => {
            "remove the annotation, or keep the pod to a pool that need not shrink"
        }
        Pin::LocalStorageRequested => "name the volume in the pod's annotation safe-to-evict-local-volumes",
        Pin::NotEnoughPdb => "let the PodDisruptionBudget allow a disruption, or run more replicas",
        Pin::MultiplePdbs => "let only one PodDisruptionBudget select the pod",
    }
}

fn observe(evidence: &Evidence, node: &Node, obstacle: &Obstacle) -> Option<Observation> {
    let Obstacle::Pinned { pin, pod: named, why } = obstacle else { return None };
    let mut pods = evidence.pods.linked_to(node.name());
    pods.retain(|pod| pod.is_active() && !pod.is_controlled_by("DaemonSet"));
    let used = use_in_percent(node, &pods);
    let is_guarded = |pod: &Pod| evidence.budgets.in_namespace(pod.namespace()).iter().any(|budget| budget.covers(pod));
    let culprit =
        pods.iter().find(|pod| named.as_ref().map_or_else(|| is_guarded(pod), |named| *named == pod.key()))?;
    let has_an_end = culprit.spec.restart_policy != "Always"
        || (*pin == Pin::DoNotDisruptAnnotation && culprit.annotation(DO_NOT_DISRUPT) != Some("true"));
    // An expiry, a fault or an autoscaler of pods may yet free it.
    let fate = if evidence.view.is_at_rest() { "can never go" } else { "is not scaled down while this holds" };
    (used < IDLE_BELOW && !has_an_end).then(|| Observation {
        message: format!("Node {} is {used}% used and {fate}: {why}", node.name()),
        place: evidence.written_at(culprit),
        remedy: remedy(*pin).to_owned(),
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
