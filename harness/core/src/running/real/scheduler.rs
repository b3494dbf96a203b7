//! The cluster file's `scheduler`, as the real kube-scheduler reads it.

use towtank_kubernetes::SchedulerConfig;
use towtank_runtime::json::{Value, json};

use super::Target;
use crate::input::Cluster;

pub(super) const FILE: &str = "scheduler.json";

/// How it reaches its server is ours to say. Extenders stay out, as on the fake, so that it calls nobody.
pub(super) fn configuration(cluster: &Cluster, kubeconfig: &str) -> String {
    let mut file = json!({
        "apiVersion": SchedulerConfig::API_VERSION,
        "kind": SchedulerConfig::KIND,
        "clientConnection": {"kubeconfig": kubeconfig, "qps": 500, "burst": 1000},
        "leaderElection": {"leaderElect": false},
    });
    for key in
        ["profiles", "percentageOfNodesToScore", "podInitialBackoffSeconds", "podMaxBackoffSeconds", "parallelism"]
    {
        let written: &Value = &cluster.written["scheduler"][key];
        if !written.is_null() {
            file[key] = written.clone();
        }
    }
    file.to_string()
}

pub(super) fn is_configured(cluster: &Cluster) -> bool {
    !cluster.written["scheduler"].is_null()
}

/// Why this target cannot run the cluster.
pub(super) fn obstacle(cluster: &Cluster, target: &Target) -> Option<&'static str> {
    let is_shared = target.name == "kubeconfig" || target.option("reuse").is_some();
    (is_shared && is_configured(cluster))
        .then_some("it sets `scheduler`, and the scheduler of a shared cluster is not ours to change")
}
