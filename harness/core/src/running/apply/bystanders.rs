//! Objects in real manifests that have no say in scheduling, and those that cannot work here.

use towtank_cloud::Profile;
use towtank_runtime::json::{Value, items, text};

use crate::{
    api::Kind,
    input::{
        Manifest,
        kueue::{JOB_KINDS, JobKind},
    },
};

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
/// The groups whose CRDs are built in, besides those of job kinds and node classes.
const IMITATED_GROUPS: [&str; 4] = ["kueue.x-k8s.io", "autoscaling.x-k8s.io", "karpenter.sh", "keda.sh"];
const HELM_HOOK: &str = "helm.sh/hook";

fn is_imitated(group: &str) -> bool {
    IMITATED_GROUPS.contains(&group)
        || Profile::is_node_class_group(group)
        || JOB_KINDS.iter().any(|kind| !kind.shares_group && kind.resource.group() == group)
}

impl Manifest {
    pub fn is_of(&self, Kind { resource, .. }: &Kind) -> bool {
        resource.kind == self.kind() && resource.api_version == self.api_version()
    }

    pub fn is_bystander(&self) -> bool {
        KINDS.contains(&self.kind())
    }

    /// `helm template` prints the hooks of tests, upgrades and removal too, which `helm install` does not run.
    pub fn is_hook_for_later(&self) -> bool {
        let events = self.object["metadata"]["annotations"][HELM_HOOK].as_str();
        events.is_some_and(|events| !events.split(',').any(|event| event.trim().ends_with("-install")))
    }

    /// It would replace the built-in one with one whose conversion webhook is not there, or that lacks our version.
    pub fn redefines_an_imitated_kind(&self, served: &[Kind]) -> bool {
        let (group, kind) = (text(&self.object["spec"]["group"]), text(&self.object["spec"]["names"]["kind"]));
        let versions = items(&self.object["spec"]["versions"]);
        let drops_our_version =
            JobKind::named(kind).is_some_and(|ours| versions.iter().all(|it| it["name"] != ours.version()));
        self.kind() == "CustomResourceDefinition"
            && (is_imitated(group) || drops_our_version)
            && served.iter().any(|known| known.resource.group() == group && known.resource.kind == kind)
    }

    /// Our Kueue has these webhooks in process.
    pub fn holds_kueues_webhooks(&self) -> bool {
        let is_for_workloads =
            |webhook: &Value| matches!(text(&webhook["name"]), "mworkload.kb.io" | "vworkload.kb.io");
        items(&self.object["webhooks"]).iter().any(is_for_workloads)
    }

    /// No container runs, so nothing ever listens behind a Service.
    pub fn has_unreachable_webhook(&self, can_call_out: bool) -> bool {
        let is_unreachable = |webhook: &Value| !can_call_out || !webhook["clientConfig"]["service"].is_null();
        self.kind().ends_with("WebhookConfiguration") && items(&self.object["webhooks"]).iter().any(is_unreachable)
    }
}
