//! Objects in real manifests that have no say in scheduling, and those that cannot work here.

use towtank_runtime::{
    json::{Value, items, text},
    suggest::closest,
};

use super::Manifest;
use crate::tank::Kind;

/// Served kinds that are stored, since others may name them, but that are not worth a line each.
const KINDS: [&str; 16] = [
    "ClusterRole",
    "ClusterRoleBinding",
    "ConfigMap",
    "EndpointSlice",
    "Endpoints",
    "FlowSchema",
    "Ingress",
    "IngressClass",
    "NetworkPolicy",
    "PriorityLevelConfiguration",
    "Role",
    "RoleBinding",
    "Secret",
    "Service",
    "ServiceAccount",
    "APIService",
];
/// The groups whose CRDs are built in.
const IMITATED_GROUPS: [&str; 6] =
    ["kueue.x-k8s.io", "autoscaling.x-k8s.io", "karpenter.sh", "karpenter.azure.com", "keda.sh", "jobset.x-k8s.io"];
/// Parts of the names of groups that do have a say.
const SCHEDULING_GROUPS: [&str; 6] = ["schedul", "autoscal", "karpenter", "resource.k8s.io", "kyverno", "gatekeeper"];
const HELM_HOOK: &str = "helm.sh/hook";

impl Manifest {
    pub fn is_bystander(&self) -> bool {
        KINDS.contains(&self.kind())
    }

    /// `helm template` prints the hooks of tests, upgrades and removal too, which `helm install` does not run.
    pub fn is_hook_for_later(&self) -> bool {
        let events = self.object["metadata"]["annotations"][HELM_HOOK].as_str();
        events.is_some_and(|events| !events.split(',').any(|event| event.trim().ends_with("-install")))
    }

    /// It would replace the built-in one with one whose conversion webhook is not there.
    pub fn redefines_an_imitated_kind(&self, served: &[Kind]) -> bool {
        let (group, kind) = (text(&self.object["spec"]["group"]), text(&self.object["spec"]["names"]["kind"]));
        self.kind() == "CustomResourceDefinition"
            && IMITATED_GROUPS.contains(&group)
            && served.iter().any(|known| known.resource.group() == group && known.resource.kind == kind)
    }

    /// No container runs, so nothing ever listens behind a Service.
    pub fn has_unreachable_webhook(&self, can_call_out: bool) -> bool {
        let is_unreachable = |webhook: &Value| !can_call_out || !webhook["clientConfig"]["service"].is_null();
        self.kind().ends_with("WebhookConfiguration") && items(&self.object["webhooks"]).iter().any(is_unreachable)
    }

    /// For a kind that is not served: whether it is another program's, and no misspelling or old version of ours.
    pub fn is_foreign(&self, served: &[Kind]) -> bool {
        let group = self.api_version().split_once('/').map_or("", |(group, _)| group);
        let is_near = |written: &str, known: &str| closest(written, [known]).is_some();
        let could_be_meant = |known: &Kind| {
            let known_group = known.resource.group();
            let starts_alike =
                known_group.split_once('.').is_some_and(|(first, _)| group.split('.').next() == Some(first));
            known_group == group
                || (is_near(self.kind(), &known.resource.kind) && (starts_alike || is_near(group, known_group)))
        };
        group.contains('.') && !served.iter().any(could_be_meant)
    }

    /// For another program's object: whether that program might make, place or refuse pods.
    pub fn may_affect_scheduling(&self) -> bool {
        SCHEDULING_GROUPS.iter().any(|part| self.api_version().contains(part)) || describes_pods(&self.object["spec"])
    }
}

fn describes_pods(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.iter().any(|(key, value)| match key.as_str() {
            "containers" | "container" | "replicas" | "image" => true,
            _ => describes_pods(value),
        }),
        Value::Array(list) => list.iter().any(describes_pods),
        _ => false,
    }
}
