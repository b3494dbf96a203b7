//! Tells another program's kind from a misspelling of ours, and whether a run without that program can be trusted.

use towtank_objects::keys::QUEUE_LABEL;
use towtank_runtime::{json::Value, suggest::closest};

use crate::{
    api::Kind,
    input::{
        Manifest,
        kueue::{JOB_KINDS, JobKind, Operator},
    },
};

/// By group: kinds that hold quota or choose nodes, and that a dump therefore asks for.
pub(super) const WORTH_DUMPING: [(&str, &[&str]); 3] = [
    ("autoscaling.k8s.io", &["VerticalPodAutoscaler"]),
    ("autoscaling.x-k8s.io", &["CapacityBuffer"]),
    ("batch.volcano.sh", &["Job"]),
];
/// More that have a say, and that their group alone would not tell.
const OTHERS: [(&str, &[&str]); 8] = [
    ("admissionregistration.k8s.io", &["MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"]),
    ("karpenter.sh", &["Provisioner"]),
    ("kueue.x-k8s.io", &["CapacityProvider", "DynamicQuotaOrchestrator"]),
    ("monitoring.coreos.com", &["Alertmanager", "Prometheus", "PrometheusAgent", "ThanosRuler"]),
    ("ray.io", &["RayCronJob"]),
    ("resource.k8s.io", &["DeviceTaintRule"]),
    ("scheduling.k8s.io", &["PodGroup", "Workload"]),
    ("sparkoperator.k8s.io", &["ScheduledSparkApplication", "SparkConnect"]),
];
/// The Training Operator's own MPIJob, which Kueue does not manage.
const LEGACY_MPI_JOB: (&str, &str) = ("kubeflow.org/v1", "MPIJob");
/// By group: kinds that Kueue has no integration for, and whose pods it queues if they have the label.
const QUEUED_AS_PODS: [(&str, &[&str]); 5] = [
    ("agents.x-k8s.io", &["Sandbox"]),
    ("argoproj.io", &["ClusterWorkflowTemplate", "CronWorkflow", "Workflow", "WorkflowTemplate"]),
    ("flink.apache.org", &["FlinkDeployment"]),
    ("kubeflow.org", &["Notebook"]),
    ("tekton.dev", &["Pipeline", "PipelineRun", "Task", "TaskRun"]),
];
/// Groups, with those below them, that deal with monitoring, certificates, secrets, traffic or storage. Any other may
/// have a say.
const HARMLESS: [&str; 14] = [
    "bitnami.com",
    "cert-manager.io",
    "cilium.io",
    "external-secrets.io",
    "gateway.networking.k8s.io",
    "istio.io",
    "monitoring.coreos.com",
    "monitoring.googleapis.com",
    "networking.gke.io",
    "projectcalico.org",
    "route.openshift.io",
    "secrets-store.csi.x-k8s.io",
    "snapshot.storage.k8s.io",
    "traefik.io",
];
/// Parts of the names of groups that do have a say.
const SCHEDULING_GROUPS: [&str; 4] = ["schedul", "autoscal", "kyverno", "gatekeeper"];

/// The kinds of a group that are known, and not modelled.
pub(super) fn known_kinds(group: &str) -> Vec<&'static str> {
    let of_group = WORTH_DUMPING.into_iter().chain(OTHERS).filter(|(known, _)| *known == group);
    of_group.flat_map(|(_, kinds)| kinds.iter().copied()).collect()
}

impl Manifest {
    pub(super) fn is_known_as_unmodelled(&self) -> bool {
        known_kinds(self.group()).contains(&self.kind()) || (self.api_version(), self.kind()) == LEGACY_MPI_JOB
    }

    pub(super) fn is_queued_as_pods(&self) -> bool {
        QUEUED_AS_PODS.iter().any(|(group, kinds)| *group == self.group() && kinds.contains(&self.kind()))
    }

    /// For a kind that is not served: whether it is another program's, and no misspelling or old version of ours.
    pub(super) fn is_foreign(&self, served: &[Kind]) -> bool {
        // A server has accepted what is dumped.
        if self.is_dumped() || self.is_known_as_unmodelled() {
            return true;
        }
        let (group, kind) = (self.group(), self.kind());
        if JOB_KINDS.iter().any(|served| served.shares_group && served.resource.group() == group) {
            // A project's kinds share whole words, as LLMInferenceService and InferenceService do.
            let known = served.iter().map(|it| &*it.resource.kind).chain(known_kinds(group));
            return closest(kind, known.filter(|known| known.len().abs_diff(kind.len()) < 3)).is_none();
        }
        let is_near = |written: &str, known: &str| closest(written, [known]).is_some();
        let could_be_meant = |known: &Kind| {
            let known_group = known.resource.group();
            let starts_alike =
                known_group.split_once('.').is_some_and(|(first, _)| group.split('.').next() == Some(first));
            known_group == group
                || (is_near(kind, &known.resource.kind) && (starts_alike || is_near(group, known_group)))
        };
        group.contains('.') && (self.is_of_a_harmless_group() || !served.iter().any(could_be_meant))
    }

    fn is_of_a_harmless_group(&self) -> bool {
        let is_within =
            |known: &str| self.group().strip_suffix(known).is_some_and(|it| it.is_empty() || it.ends_with('.'));
        HARMLESS.into_iter().any(is_within)
    }

    /// For another program's object: whether that program might make, place or refuse pods.
    pub(super) fn may_affect_scheduling(&self) -> bool {
        !self.is_of_a_harmless_group() || self.surely_affects_scheduling() || describes_pods(&self.object["spec"])
    }

    pub(super) fn surely_affects_scheduling(&self) -> bool {
        self.is_known_as_unmodelled()
            || SCHEDULING_GROUPS.iter().any(|part| self.group().contains(part))
            || self.object["metadata"]["labels"][QUEUE_LABEL].is_string()
    }

    pub(super) fn stand_in(&self) -> Option<Operator> {
        JobKind::of_object(&self.object).map(|kind| kind.operator)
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
