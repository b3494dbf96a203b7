//! What a dump refers to and does not hold.

use std::collections::{BTreeMap, BTreeSet};

use http::Method;
use towtank_objects::keys;
use towtank_runtime::json::{Value, items, json, text};

use super::Applier;
use crate::{api::Kind, error::Result, input::Manifest};

/// The kind that refers, or any; the path, where `*` is each item; and the kind meant, unless the reference says.
const REFERENCES: [(&str, &[&str], &str); 23] = [
    ("", &["metadata", "labels", keys::QUEUE_LABEL], "LocalQueue"),
    ("", &["metadata", "labels", keys::PRIORITY_LABEL], "WorkloadPriorityClass"),
    ("AdmissionCheck", &["spec", "parameters"], ""),
    ("ClusterQueue", &["spec", "admissionChecks", "*"], "AdmissionCheck"),
    ("ClusterQueue", &["spec", "admissionChecksStrategy", "admissionChecks", "*"], "AdmissionCheck"),
    ("ClusterQueue", &["spec", "resourceGroups", "*", "flavors", "*"], "ResourceFlavor"),
    ("Cohort", &["spec", "resourceGroups", "*", "flavors", "*"], "ResourceFlavor"),
    ("HorizontalPodAutoscaler", &["spec", "scaleTargetRef"], ""),
    ("LocalQueue", &["spec", "clusterQueue"], "ClusterQueue"),
    ("Node", &["metadata", "labels", "karpenter.sh/nodepool"], "NodePool"),
    ("NodeClaim", &["metadata", "labels", "karpenter.sh/nodepool"], "NodePool"),
    ("NodePool", &["spec", "template", "spec", "nodeClassRef"], ""),
    ("Pod", &["spec", "nodeName"], "Node"),
    ("ProvisioningRequest", &["spec", "podSets", "*", "podTemplateRef"], "PodTemplate"),
    ("ResourceFlavor", &["spec", "topologyName"], "Topology"),
    ("ScaledJob", &["spec", "triggers", "*", "authenticationRef"], "TriggerAuthentication"),
    ("ScaledObject", &["spec", "scaleTargetRef"], "Deployment"),
    ("ScaledObject", &["spec", "triggers", "*", "authenticationRef"], "TriggerAuthentication"),
    ("TrainJob", &["spec", "runtimeRef"], "ClusterTrainingRuntime"),
    ("TriggerAuthentication", &["spec", "secretTargetRef", "*"], "Secret"),
    ("Workload", &["metadata", "ownerReferences", "*"], ""),
    ("Workload", &["spec", "queueName"], "LocalQueue"),
    ("Workload", &["status", "admission", "clusterQueue"], "ClusterQueue"),
];
/// Admission refuses a new pod unless these exist.
const OF_POD_SPECS: [(&str, &str); 3] = [
    ("serviceAccountName", "ServiceAccount"),
    ("priorityClassName", "PriorityClass"),
    ("runtimeClassName", "RuntimeClass"),
];
const NAMES_SHOWN: usize = 3;

/// A namespace, empty for a kind that has none, and a name.
pub(super) type Name = (String, String);

/// By kind.
#[derive(Default)]
pub(super) struct Gaps(BTreeMap<String, Gap>);

#[derive(Default)]
struct Gap {
    names: BTreeSet<Name>,
    /// The run has no object of the kind, so the cluster may well have had these. Otherwise it lacked them too.
    is_whole_kind: bool,
    /// The dump has the kind, but the run leaves it out.
    is_unmodelled: bool,
}

impl Gaps {
    /// `kept` are those of the `dumped` that are restored.
    pub fn of(kept: &[&Manifest], dumped: &[&Manifest], written: &[&Manifest], served: &[Kind]) -> Self {
        let unscoped: BTreeSet<&str> = served.iter().filter(|it| !it.namespaced).map(|it| &*it.resource.kind).collect();
        let scope = |kind: &str, namespace| if unscoped.contains(kind) { "" } else { namespace };
        let present: BTreeSet<(&str, &str, &str)> =
            kept.iter().chain(written).map(|it| (it.kind(), scope(it.kind(), it.namespace()), it.name())).collect();
        let kinds: BTreeSet<&str> = kept.iter().map(|manifest| manifest.kind()).collect();
        let left_out: BTreeSet<&str> = dumped.iter().map(|it| it.kind()).filter(|it| !kinds.contains(it)).collect();
        let mut gaps = Self::default();
        for manifest in kept {
            manifest.for_each_reference(&mut |kind, name| {
                let namespace = scope(kind, manifest.namespace());
                let is_built_in = (kind, name) == ("ServiceAccount", "default")
                    || (kind == "PriorityClass" && name.starts_with("system-"));
                if !name.is_empty() && !kind.is_empty() && !is_built_in && !present.contains(&(kind, namespace, name)) {
                    let gap = gaps.0.entry(kind.to_owned()).or_default();
                    (gap.is_whole_kind, gap.is_unmodelled) = (!kinds.contains(kind), left_out.contains(kind));
                    gap.names.insert((namespace.to_owned(), name.to_owned()));
                }
            });
        }
        gaps
    }

    pub fn extend(&mut self, more: Self) {
        for (kind, mut gap) in more.0 {
            gap.names.extend(self.0.remove(&kind).unwrap_or_default().names);
            self.0.insert(kind, gap);
        }
    }

    pub fn fill(&mut self, object: &Value) {
        if let Some(gap) = self.0.get_mut(text(&object["kind"])) {
            let [namespace, name] = ["namespace", "name"].map(|key| text(&object["metadata"][key]).to_owned());
            gap.names.remove(&(namespace, name));
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let why = |gap: &Gap| if gap.is_unmodelled { "is not modelled" } else { "it lacks" };
        self.open().map(|(what, gap)| format!("the dump refers to {what}, which {}", why(gap))).collect()
    }

    pub fn decisive(&self) -> Vec<String> {
        self.open().filter(|(_, gap)| gap.is_whole_kind).map(|(what, _)| what).collect()
    }

    fn open(&self) -> impl Iterator<Item = (String, &Gap)> {
        self.0.iter().filter(|(_, gap)| !gap.names.is_empty()).map(|(kind, gap)| (listed(kind, &gap.names), gap))
    }
}

pub(super) fn listed(kind: &str, names: &BTreeSet<Name>) -> String {
    let shown = names.iter().take(NAMES_SHOWN).map(|(namespace, name)| format!("{namespace}/{name}"));
    let shown: Vec<String> = shown.map(|name| name.trim_start_matches('/').to_owned()).collect();
    match names.len() - shown.len() {
        0 => format!("{kind} {}", shown.join(", ")),
        more => format!("{kind} {} and {more} more", shown.join(", ")),
    }
}

/// Gets a kind and a name.
type Visit<'a> = dyn FnMut(&str, &str) + 'a;

impl Manifest {
    fn for_each_reference(&self, visit: &mut Visit) {
        for (_, path, kind) in REFERENCES.iter().filter(|(from, ..)| from.is_empty() || *from == self.kind()) {
            follow(&self.object, path, kind, visit);
        }
        self.mounted_config_maps()
            .filter(|name| super::kueue_manifests::is_its_name(name))
            .for_each(|it| visit("ConfigMap", it));
        // A pod that exists has passed admission.
        if self.kind() != "Pod" {
            search_pod_specs(&self.object["spec"], &mut |spec| {
                OF_POD_SPECS.iter().for_each(|(field, kind)| visit(kind, text(&spec[*field])));
            });
        }
    }
}

fn follow(value: &Value, path: &[&str], kind: &str, visit: &mut Visit) {
    match path.split_first() {
        Some((&"*", rest)) => items(value).iter().for_each(|item| follow(item, rest, kind, visit)),
        Some((key, rest)) => follow(&value[*key], rest, kind, visit),
        None => visit(value["kind"].as_str().unwrap_or(kind), value.as_str().unwrap_or(text(&value["name"]))),
    }
}

pub(super) fn search_pod_specs<'a>(value: &'a Value, visit: &mut dyn FnMut(&'a Value)) {
    match value {
        Value::Object(fields) if fields.contains_key("containers") => visit(value),
        Value::Object(fields) => fields.values().for_each(|field| search_pod_specs(field, visit)),
        _ => items(value).iter().for_each(|item| search_pod_specs(item, visit)),
    }
}

impl Applier<'_> {
    /// Makes what the dump leaves no doubt about: a ServiceAccount is only a name, and a pod shows its class's priority.
    pub(super) async fn make_up_for(&self, gaps: &mut Gaps, kept: &[&Manifest]) -> Result {
        let specs = kept.iter().filter(|it| it.kind() == "Pod").map(|pod| &pod.object["spec"]);
        let of_class: BTreeMap<&str, &Value> = specs.map(|spec| (text(&spec["priorityClassName"]), spec)).collect();
        for (kind, gap) in gaps.0.iter_mut().filter(|(_, gap)| gap.is_whole_kind) {
            let mut made = BTreeSet::new();
            for (namespace, name) in &gap.names {
                let (path, mut object) = match (kind.as_str(), of_class.get(name.as_str())) {
                    ("ServiceAccount", _) => {
                        (format!("/api/v1/namespaces/{namespace}/serviceaccounts"), json!({"apiVersion": "v1"}))
                    }
                    ("PriorityClass", Some(spec)) => (
                        "/apis/scheduling.k8s.io/v1/priorityclasses".to_owned(),
                        json!({"apiVersion": "scheduling.k8s.io/v1", "value": spec["priority"], "preemptionPolicy": spec["preemptionPolicy"]}),
                    ),
                    _ => continue,
                };
                (object["kind"], object["metadata"]) = (json!(kind), json!({"name": name}));
                let reply = self.admin.write(Method::POST, &path, &object).await?;
                if reply.is_success() || reply.code == 409 {
                    made.insert((namespace.clone(), name.clone()));
                }
            }
            if !made.is_empty() {
                self.runner.journal.warn(None, format!("the dump lacks {}, which is made up", listed(kind, &made)));
                gap.names.retain(|name| !made.contains(name));
            }
        }
        Ok(())
    }
}
