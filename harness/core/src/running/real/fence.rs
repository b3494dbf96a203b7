//! Keeps the real nodes from what their taint does not: a topology spread counts a tainted node as an empty domain,
//! and a pod may tolerate every taint.
//!
//! Such a pod gets a node affinity against the real nodes' label. It is taken out again whenever the pod is read.

use std::sync::{Arc, Once};

use towtank_runtime::{
    hooks::{AdmissionHandler, AdmissionHook, AdmissionRequest, Operation},
    json::{self, Value, items, json, text},
};

use super::foreign::{Foreign, REAL_NODE};

pub(super) const HOOK_SUFFIX: &str = ".fence.towtank.local";
const REQUIRED: [&str; 3] = ["affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"];

/// A DaemonSet is fenced too, or it would make a pod for each real node.
pub(super) fn hooks(foreign: &Foreign) -> [AdmissionHook; 2] {
    [("", "pods", "/spec"), ("apps", "daemonsets", "/spec/template/spec")].map(|(group, resource, pod_spec)| {
        let foreign = foreign.clone();
        let mutate = move |request: &AdmissionRequest<'_>, object: &mut Value| {
            let is_ours = !foreign.includes(object);
            if let Some(spec) = object.pointer_mut(pod_spec).filter(|_| is_ours) {
                // A pod's affinity cannot change.
                let old_pod = request.old.filter(|_| resource == "pods");
                if old_pod.map_or_else(|| needs_fence(spec), |old| is_fenced(&old["spec"])) {
                    put_up(spec);
                }
            }
            Ok(())
        };
        AdmissionHook {
            name: format!("{resource}{HOOK_SUFFIX}"),
            group: group.to_owned(),
            version: "v1".to_owned(),
            resources: vec![resource.to_owned()],
            operations: vec![Operation::Create, Operation::Update],
            handler: AdmissionHandler::Mutate(Arc::new(mutate)),
        }
    })
}

fn fence() -> Value {
    json!({"key": REAL_NODE, "operator": "DoesNotExist"})
}

fn needs_fence(spec: &Value) -> bool {
    static WARNING: Once = Once::new();
    let spreads =
        || items(&spec["topologySpreadConstraints"]).iter().filter(|it| it["whenUnsatisfiable"] == "DoNotSchedule");
    if spreads().any(|spread| spread["nodeAffinityPolicy"] == "Ignore" && spread["nodeTaintsPolicy"] != "Honor") {
        WARNING.call_once(|| {
            eprintln!("warning: a topology spread with `nodeAffinityPolicy: Ignore` counts the cluster's own nodes");
        });
    }
    let tolerates = |it: &Value| text(&it["key"]).is_empty() && matches!(text(&it["effect"]), "" | "NoSchedule");
    spreads().next().is_some() || items(&spec["tolerations"]).iter().any(tolerates)
}

fn is_fenced(spec: &Value) -> bool {
    let terms = &REQUIRED.iter().fold(spec, |value, key| &value[*key])["nodeSelectorTerms"];
    items(terms).iter().any(|term| items(&term["matchExpressions"]).contains(&fence()))
}

fn put_up(spec: &mut Value) {
    if is_fenced(spec) {
        return;
    }
    let terms = json::list_at(spec, &REQUIRED, "nodeSelectorTerms");
    // An empty term matches no node, and must stay so.
    for term in terms.iter_mut().filter(|term| !is_empty(term)) {
        // First, as a gated pod may add requirements only at the end.
        json::list_at(term, &[], "matchExpressions").insert(0, fence());
    }
    if terms.is_empty() {
        terms.push(json!({"matchExpressions": [fence()]}));
    }
}

/// Takes every fence out, along with the parts of an affinity that held nothing else.
pub(super) fn take_down(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(take_down),
        Value::Object(fields) => {
            fields.retain(|key, field| {
                if key.as_str() == "affinity" {
                    return !is_all_fence(field);
                }
                take_down(field);
                true
            });
        }
        _ => {}
    }
}

/// Removes the fence from within, and says whether that has left nothing.
fn is_all_fence(value: &mut Value) -> bool {
    if *value == fence() {
        return true;
    }
    let was_empty = is_empty(value);
    match value {
        Value::Array(items) => items.retain_mut(|item| !is_all_fence(item)),
        Value::Object(fields) => fields.retain(|_, field| !is_all_fence(field)),
        _ => {}
    }
    !was_empty && is_empty(value)
}

fn is_empty(value: &Value) -> bool {
    value.as_object().is_some_and(|fields| fields.is_empty()) || value.as_array().is_some_and(Vec::is_empty)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fenced_pod_reads_as_it_was_written() {
        let required =
            |terms: Value| json!({"affinity": {"nodeAffinity": {(REQUIRED[2]): {"nodeSelectorTerms": terms}}}});
        let zone = json!({"key": "zone", "operator": "Exists"});
        for written in [
            json!({"containers": [{"resources": {}}]}),
            json!({"affinity": {"podAntiAffinity": {}}}),
            required(json!([{"matchExpressions": [zone]}, {}, {"matchFields": [{"key": "metadata.name"}]}])),
        ] {
            let mut spec = written.clone();
            put_up(&mut spec);
            assert!(is_fenced(&spec), "{spec}");
            take_down(&mut spec);
            assert_eq!(spec, written);
        }
    }
}
