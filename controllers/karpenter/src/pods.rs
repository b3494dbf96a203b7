//! How Karpenter classes pods: which need a node, which can move, and which hold a node in place.
//!
//! Follows `IsProvisionable`, `IsReschedulable`, `IsDrainable` and `IsDoNotDisruptActive` in `utils/pod/scheduling.go`.

use std::sync::Arc;

use towtank_objects::{Conditions, IntOrPercent, Pod, PodDisruptionBudget};
use towtank_runtime::{Timestamp, View, duration, later};

use crate::api::{DO_NOT_DISRUPT, READY, disrupted_taint};

pub fn is_owned_by(pod: &Pod, kind: &str) -> bool {
    pod.metadata.owner_references.iter().any(|owner| owner.kind == kind)
}

/// Upstream's `HasDRARequirements`, which reads only the containers.
pub fn has_dra_requirements(pod: &Pod) -> bool {
    let mut containers = pod.spec.containers.iter().chain(&pod.spec.init_containers);
    containers.any(|container| !container.resources.claims.is_empty())
}

pub fn is_daemon(pod: &Pod) -> bool {
    is_owned_by(pod, "DaemonSet")
}

fn belongs_to_its_node(pod: &Pod) -> bool {
    is_daemon(pod) || is_owned_by(pod, "Node")
}

pub fn is_provisionable(pod: &Pod) -> bool {
    pod.is_unschedulable() && pod.status.nominated_node_name.is_empty() && !belongs_to_its_node(pod)
}

/// Whether it would need another node. A StatefulSet replaces a pod only once that is gone.
pub fn is_reschedulable(pod: &Pod) -> bool {
    (pod.is_active() || (pod.is_deleting() && is_owned_by(pod, "StatefulSet"))) && !belongs_to_its_node(pod)
}

/// Whether a drain takes it off the node.
pub fn is_drainable(pod: &Pod) -> bool {
    !disrupted_taint().is_tolerated_by(&pod.spec.tolerations) && !is_owned_by(pod, "Node")
}

/// When its `do-not-disrupt` annotation stops protecting it, if it does now.
pub fn protected_until(pod: &Pod, now: Timestamp) -> Option<Timestamp> {
    let until = match pod.annotation(DO_NOT_DISRUPT).filter(|_| pod.is_active())? {
        "true" => Timestamp::MAX,
        text => {
            let period = duration::parse(text).ok().filter(|period| !period.is_zero())?;
            pod.status.start_time.map_or(Timestamp::MAX, |start| later(start, period))
        }
    };
    (now < until).then_some(until)
}

/// The PodDisruptionBudgets in the way of evicting it: several that cover it, or one that is `closed`.
pub fn budgets_in_the_way<'a>(
    pod: &Pod,
    budgets: &'a [Arc<PodDisruptionBudget>],
    closed: fn(&PodDisruptionBudget) -> bool,
) -> Vec<&'a Arc<PodDisruptionBudget>> {
    if budgets.is_empty() || !pod.is_active() || !is_drainable(pod) {
        return Vec::new();
    }
    let covering: Vec<_> = budgets.iter().filter(|budget| budget.covers(pod)).collect();
    let unhealthy = pod.status.conditions.of_type(READY).is_some_and(|ready| ready.is_false());
    let exempt = |it: &PodDisruptionBudget| it.spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow");
    match covering[..] {
        [only] if !closed(only) || (unhealthy && exempt(only)) => Vec::new(),
        _ => covering,
    }
}

pub fn is_exhausted(budget: &PodDisruptionBudget) -> bool {
    budget.status.disruptions_allowed == 0
}

fn never_allows_eviction(budget: &PodDisruptionBudget) -> bool {
    let is =
        |amount: &Option<IntOrPercent>, text: &str| matches!(amount, Some(IntOrPercent::Percent(it)) if it == text);
    budget.spec.max_unavailable == Some(IntOrPercent::Int(0))
        || is(&budget.spec.max_unavailable, "0%")
        || is(&budget.spec.min_available, "100%")
}

/// Whether a drain of its node can be expected to move it, so that it needs room elsewhere.
pub fn will_move(pod: &Pod, budgets: &[Arc<PodDisruptionBudget>], now: Timestamp) -> bool {
    is_reschedulable(pod)
        && protected_until(pod, now).is_none()
        && budgets_in_the_way(pod, budgets, never_allows_eviction).is_empty()
}

pub fn eviction_cost(pod: &Pod) -> f64 {
    let declared = pod.annotation("controller.kubernetes.io/pod-deletion-cost").and_then(|it| it.parse::<i32>().ok());
    let cost = 1.0 + f64::from(declared.unwrap_or(0)) / 2f64.powi(27) + f64::from(pod.priority()) / 2f64.powi(25);
    cost.clamp(-10.0, 10.0)
}
