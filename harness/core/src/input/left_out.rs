//! The systems that a Cargo feature can leave out, and the errors for input that needs one of them.

use std::sync::Arc;

use towtank_machinery::hooks::{AdmissionHandler, AdmissionHook, Denial, Operation};
use towtank_objects::keys::QUEUE_LABEL;
use towtank_runtime::json::{Value, items};

use super::{Controllers, Document, Manifest};
use crate::error::{Error, Result};

pub(crate) struct System {
    /// Its name in a list of controllers, and how those of its parts start.
    pub name: &'static str,
    title: &'static str,
    feature: &'static str,
    pub is_built: bool,
    /// Its settings in the cluster file.
    keys: &'static [&'static str],
    /// By API group, with spaces between.
    kinds: &'static [(&'static str, &'static str)],
}

pub(crate) const KUEUE: System = System {
    name: "kueue",
    title: "Kueue",
    feature: "kueue",
    is_built: cfg!(feature = "kueue"),
    keys: &["kueue", "versions.kueue"],
    kinds: &[(
        "kueue.x-k8s.io",
        "AdmissionCheck ClusterQueue Cohort LocalQueue MultiKueueCluster MultiKueueConfig ProvisioningRequestConfig \
         ResourceFlavor Topology Workload WorkloadPriorityClass",
    )],
};
const OPERATORS: System = System {
    name: "operator",
    title: "the job kinds of other projects",
    keys: &["operators"],
    kinds: &[
        ("jobset.x-k8s.io", "JobSet"),
        ("kubeflow.org", "JAXJob MPIJob PaddleJob PyTorchJob TFJob XGBoostJob"),
        ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"),
        ("ray.io", "RayCluster RayJob RayService"),
        ("serving.kserve.io", "InferenceService"),
        ("sparkoperator.k8s.io", "SparkApplication"),
        ("trainer.kubeflow.org", "ClusterTrainingRuntime TrainJob TrainingRuntime"),
        ("workload.codeflare.dev", "AppWrapper"),
    ],
    ..KUEUE
};
pub(crate) const AUTOSCALER: System = System {
    name: "autoscaler",
    title: "the cluster autoscaler",
    feature: "autoscaler",
    is_built: cfg!(feature = "autoscaler"),
    keys: &["autoscaler"],
    kinds: &[("autoscaling.x-k8s.io", "ProvisioningRequest"), ("cloud.google.com", "ComputeClass")],
};
pub(crate) const KARPENTER: System = System {
    name: "karpenter",
    title: "Karpenter",
    feature: "karpenter",
    is_built: cfg!(feature = "karpenter"),
    keys: &["karpenter"],
    kinds: &[
        ("karpenter.azure.com", "AKSNodeClass"),
        ("karpenter.k8s.aws", "EC2NodeClass"),
        ("karpenter.sh", "NodeClaim NodeOverlay NodePool"),
    ],
};
pub(crate) const KEDA: System = System {
    name: "keda",
    title: "KEDA",
    feature: "keda",
    is_built: cfg!(feature = "keda"),
    keys: &["keda"],
    kinds: &[("keda.sh", "ClusterTriggerAuthentication ScaledJob ScaledObject TriggerAuthentication")],
};
const SYSTEMS: [&System; 5] = [&KUEUE, &OPERATORS, &AUTOSCALER, &KARPENTER, &KEDA];

fn left_out() -> impl Iterator<Item = &'static System> {
    SYSTEMS.into_iter().filter(|system| !system.is_built)
}

impl System {
    fn lack(&self, what: &str) -> String {
        format!("{what} needs {}, and towtank-core was built without its `{}` feature", self.title, self.feature)
    }

    fn remedy(&self) -> String {
        format!("add `features = [\"{}\"]` to that dependency in Cargo.toml", self.feature)
    }

    /// For an object, which a test may want to be only stored.
    fn remedies(&self) -> String {
        format!("{}, or go without it on purpose: `cluster.controllers([\"-{}\"])`", self.remedy(), self.name)
    }

    pub fn needed_by(&self, what: &str) -> Error {
        Error::input(self.lack(what)).help(self.remedy())
    }

    pub fn refusal_of(&self, manifest: &Manifest) -> Error {
        manifest.document.error("kind", self.lack(&manifest.to_string())).help(self.remedies())
    }

    /// Each with its group.
    fn kinds(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.kinds.iter().flat_map(|(group, kinds)| kinds.split(' ').map(|kind| (*group, kind)))
    }
}

pub(super) fn check_cluster_file(document: &Document, written: &Value) -> Result {
    let is_set = |key: &&&str| !key.split('.').fold(written, |part, step| &part[step]).is_null();
    if let Some((system, key)) = left_out().find_map(|system| Some((system, system.keys.iter().find(is_set)?))) {
        return Err(system.needed_by(&format!("`{key}`")).at(document.place(key)));
    }
    match items(&written["nodePools"]).iter().position(|pool| !pool["maxCount"].is_null()) {
        Some(pool) if !AUTOSCALER.is_built => Err(AUTOSCALER
            .needed_by("a pool with `maxCount`")
            .at(document.place(&format!("nodePools[{pool}].maxCount")))),
        _ => Ok(()),
    }
}

pub(crate) fn check_manifest(manifest: &Manifest, controllers: &Controllers) -> Result {
    let has_its_kind = |system: &&System| system.kinds().any(|kind| kind == (manifest.group(), manifest.kind()));
    match left_out().find(has_its_kind).filter(|system| controllers.include(system.name)) {
        Some(system) => Err(system.refusal_of(manifest)),
        None => Ok(()),
    }
}

/// For the name of a system or of one of its parts.
pub(crate) fn check_controller(name: &str) -> Result {
    match left_out().find(|system| Controllers::means(system.name, name)) {
        Some(system) => Err(system.needed_by(&format!("the controller `{name}`"))),
        None => Ok(()),
    }
}

/// For a kind that is not served, as in `Workload`, `workloads` or `workloads.kueue.x-k8s.io`.
pub(crate) fn check_kind(name: &str) -> Result {
    let (bare, group) = name.split_once('.').map_or((name, None), |(bare, group)| (bare, Some(group)));
    let is_meant = |(its_group, kind): (&str, &str)| {
        let forms =
            [kind.to_owned(), format!("{kind}s"), format!("{kind}es"), format!("{}ies", kind.trim_end_matches('y'))];
        group.is_none_or(|group| group == its_group) && forms.iter().any(|form| form.eq_ignore_ascii_case(bare))
    };
    match left_out().find(|system| system.kinds().any(is_meant)) {
        Some(system) => Err(system.needed_by(&format!("the kind `{name}`"))),
        None => Ok(()),
    }
}

/// Without Kueue a queued job would start at once. These refuse it, whichever client sends it.
pub(crate) fn hooks(controllers: &Controllers) -> impl Iterator<Item = AdmissionHook> {
    let check = |object: &Value| {
        let (spec, job) = (&object["spec"], &object["spec"]["jobTemplate"]);
        let parts = [object, &spec["template"], job, &job["spec"]["template"]];
        match parts.iter().any(|part| part["metadata"]["labels"][QUEUE_LABEL].is_string()) {
            true => Err(Denial::forbidden(format!("{}: {}", KUEUE.lack(QUEUE_LABEL), KUEUE.remedies()))),
            false => Ok(Vec::new()),
        }
    };
    let hook = |(group, resources): (&str, &str)| AdmissionHook {
        name: "features.towtank".to_owned(),
        group: group.to_owned(),
        version: "v1".to_owned(),
        resources: resources.split(' ').map(str::to_owned).collect(),
        operations: vec![Operation::Create, Operation::Update],
        handler: AdmissionHandler::Validate(Arc::new(move |_, object| check(object))),
    };
    let owners = [
        ("", "pods replicationcontrollers"),
        ("apps", "daemonsets deployments replicasets statefulsets"),
        ("batch", "cronjobs jobs"),
    ];
    (!KUEUE.is_built && controllers.include(KUEUE.name)).then(|| owners.map(hook)).into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use towtank_kueue::release::Release;
    use towtank_runtime::json::text;

    use super::*;

    #[test]
    fn each_system_lists_the_kinds_of_its_crds() {
        let crds = [
            towtank_kueue::crds(Release::default()),
            towtank_jobs::crds(),
            towtank_autoscaler::crds(),
            towtank_karpenter::crds(),
            towtank_keda::crds(),
        ];
        for (system, crds) in SYSTEMS.into_iter().zip(crds) {
            let mut defined: Vec<_> =
                crds.iter().map(|crd| (text(&crd["spec"]["group"]), text(&crd["spec"]["names"]["kind"]))).collect();
            defined.sort_unstable();
            assert_eq!(Vec::from_iter(system.kinds()), defined, "{}", system.name);
        }
    }
}
