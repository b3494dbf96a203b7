//! The PyTorchJob: a master and its workers.

use towtank_runtime::json::Value;

use super::{
    PyTorchJob, Role, Suspendable,
    foreign::{count, ending, role, true_condition},
};
use crate::jobs::{Progress, topology::Numbering};

pub const REPLICA_INDEX_LABEL: &str = "training.kubeflow.org/replica-index";

impl Suspendable for PyTorchJob {
    const FRAMEWORK: &str = "kubeflow.org/pytorchjob";
    const EVENT_SOURCE: &str = "kubeflow.org/pytorchjob-kueue-controller";
    const SUSPEND_IN: &[&str] = &["runPolicy"];

    fn spec_json(&self) -> Value {
        self.spec.clone()
    }

    fn roles(&self) -> Vec<Role> {
        let of_type = |kind: &str| {
            let replicas = count(&self.spec["pytorchReplicaSpecs"].get(kind)?["replicas"], 1);
            let pointer = format!("/pytorchReplicaSpecs/{kind}/template");
            Some(role(&self.spec, pointer, kind, replicas, Numbering::by(REPLICA_INDEX_LABEL)))
        };
        ["Master", "Worker"].into_iter().filter_map(of_type).collect()
    }

    fn progress(&self) -> Progress {
        let mut replicas = self.status["replicaStatuses"].as_object().into_iter().flatten();
        Progress {
            suspended: self.spec["runPolicy"]["suspend"] == true,
            active: replicas.any(|(_, status)| count(&status["active"], 0) > 0),
            pods_ready: true_condition(&self.status, "Running").is_some(),
            ending: ending(&self.status, "Succeeded"),
            reclaimable: None,
        }
    }

    fn priority_class(&self) -> Option<&str> {
        self.spec["runPolicy"]["schedulingPolicy"]["priorityClass"].as_str()
    }
}
