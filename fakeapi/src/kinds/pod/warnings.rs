//! What upstream accepts in a pod's spec, but warns of.

use std::collections::BTreeSet;

use crate::context::Context;
use crate::kinds::check::At;
use crate::names;

const DEPRECATED_LABELS: [(&str, &str, &str); 5] = [
    ("beta.kubernetes.io/arch", "1.14", "kubernetes.io/arch"),
    ("beta.kubernetes.io/os", "1.14", "kubernetes.io/os"),
    ("beta.kubernetes.io/instance-type", "1.17", "node.kubernetes.io/instance-type"),
    ("failure-domain.beta.kubernetes.io/region", "1.17", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "1.17", "topology.kubernetes.io/zone"),
];

/// Warns of a new object's name, if pods go by it, and of its pod spec.
pub fn warn(cx: &Context<'_>, kind: &str, object: At<'_>) {
    let (spec, named) = match kind {
        "Pod" => ("spec", "the Pod's hostname"),
        "Job" | "Deployment" | "ReplicaSet" | "ReplicationController" => {
            ("spec.template.spec", "Pod names and hostnames")
        }
        "CronJob" => ("spec.jobTemplate.spec.template.spec", "Pod names and hostnames"),
        "StatefulSet" | "DaemonSet" => ("spec.template.spec", ""),
        _ => return,
    };
    let problems = names::dns_label(object.text_at("metadata.name"));
    if !named.is_empty() && !problems.is_empty() {
        cx.warn(format!(
            "metadata.name: this is used in {named}, which can result in surprising behavior; a DNS label is \
             recommended: [{}]",
            problems.join(" ")
        ));
    }
    let spec = object.at(spec);
    for (key, entry) in spec.at("nodeSelector").entries() {
        if let Some((_, since, successor)) = DEPRECATED_LABELS.iter().find(|(deprecated, ..)| *deprecated == key) {
            cx.warn(format!("{entry}: deprecated since v{since}; use {successor:?} instead"));
        }
    }
    for constraint in spec.at("topologySpreadConstraints").items().filter(|constraint| !constraint.has("labelSelector"))
    {
        cx.warn(format!("{constraint}.labelSelector: a null labelSelector results in matching no pod"));
    }
    for list in ["initContainers", "containers"] {
        spec.at(list).items().for_each(|container| container_warnings(cx, container));
    }
}

fn container_warnings(cx: &Context<'_>, container: At<'_>) {
    for side in ["resources.limits", "resources.requests"] {
        for (name, amount) in container.at(side).entries() {
            if matches!(name, "memory" | "ephemeral-storage") && !amount.quantity().is_whole() {
                cx.warn(format!("{amount}: fractional byte value {} is invalid, must be an integer", amount.value));
            }
        }
    }
    let mut defined = BTreeSet::new();
    for variable in container.at("env").items() {
        let name = variable.text_at("name");
        if !defined.insert(name) {
            cx.warn(format!(
                "{variable}: hides previous definition of {name:?}, which may be dropped when using apply"
            ));
        }
    }
}
