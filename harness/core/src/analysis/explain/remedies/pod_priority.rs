//! A PriorityClass for pods that no queue admits. A pod's priority is fixed, so it has to be in the manifest.

use towtank_objects::PriorityClass;
use towtank_runtime::{View, json::json};

use super::{Candidate, Waiting, patch_of, room::Room};
use crate::{input::Scenario, output::sooner::Edit};

/// Higher ones are Kubernetes' own.
const HIGHEST_OF_USERS: i32 = 1_000_000_000;

/// The lowest class that lets its pods preempt some of those on the nodes.
pub(super) async fn raise(waiting: &Waiting<'_>, room: &Room<'_>, input: &Scenario) -> Option<Candidate> {
    let Waiting { view, subject, .. } = waiting;
    let own = waiting.pods.first().filter(|pod| pod.is_unschedulable() && !waiting.is_queued)?.priority();
    let manifest = input.only_manifest_for(&patch_of(subject, json!({})))?;
    let is_a_pod = manifest.kind() == "Pod";
    if manifest.is_dumped() || (!is_a_pod && manifest.object["spec"]["template"]["spec"].is_null()) {
        return None;
    }
    let others = room.tenants().filter(|pod| !pod.is_controlled_by("DaemonSet")).map(|pod| pod.priority());
    let level = others.filter(|priority| (own..HIGHEST_OF_USERS).contains(priority)).min()?;

    let classes = view.cache::<PriorityClass>();
    view.settle().await;
    let above = classes.list().into_iter().filter(|class| (level + 1..=HIGHEST_OF_USERS).contains(&class.value));
    let (name, class, new_manifest) = match above.min_by_key(|class| class.value) {
        Some(class) => {
            (class.name().to_owned(), format!("the PriorityClass {}, of value {}", class.name(), class.value), None)
        }
        None => {
            let (name, value) = (format!("priority-{}", level + 1), level + 1);
            let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value});
            (name, format!("a new PriorityClass of value {value}"), Some(class))
        }
    };
    let (spec, path) = match json!({"priorityClassName": name}) {
        spec if is_a_pod => (spec, "spec.priorityClassName"),
        spec => (json!({"template": {"spec": spec}}), "spec.template.spec.priorityClassName"),
    };
    let description = format!("give {}{subject} {class}", if is_a_pod { "" } else { "the pods of " });
    let edit = Edit::FromTheStart { node_pool: None, manifests: vec![patch_of(subject, spec)], new_manifest };
    Some(Candidate::new("a higher priority".to_owned(), description, Some(manifest.document.place(path)), edit))
}
