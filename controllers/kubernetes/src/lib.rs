//! Internal to towtank, with no stable API: the scheduler and Kubernetes' own controllers.

mod budget;
mod cronjob;
mod daemonset;
mod dependants;
mod deployment;
mod discovery;
mod furnish;
mod garbage;
mod happened;
pub mod hpa;
mod job;
mod namespace;
mod nodes;
mod pods;
mod quota;
mod replicaset;
mod resourceclaim;
mod revisions;
mod roles;
mod scheduler;
mod statefulset;
#[cfg(test)]
mod testing;
mod volumes;
mod waiting;

use std::time::Duration;

pub use scheduler::{Config as SchedulerConfig, Settings as SchedulerSettings};
use towtank_runtime::Manager;

/// The names are those of kube-controller-manager's `--controllers`.
pub fn install(manager: &Manager, scheduling: SchedulerSettings) {
    manager.add("scheduler", move |cx| scheduler::Scheduler::new(cx, &scheduling));
    manager.add("job", job::Jobs::new);
    manager.add("ttl-after-finished", job::TimeToLive::new);
    manager.add("deployment", deployment::Deployments::new);
    manager.add("replicaset", replicaset::ReplicaSets::new);
    manager.add("statefulset", statefulset::StatefulSets::new);
    manager.add("daemonset", daemonset::DaemonSets::new);
    manager.add("cronjob", cronjob::CronJobs::new);
    manager.add("disruption", budget::Budgets::new);
    manager.add("resourceclaim", resourceclaim::ResourceClaims::new);
    manager.add("resourcequota", quota::Quotas::new);
    manager.add("namespace", namespace::NamespaceDeletion::new);
    manager.add("serviceaccount", furnish::Furnisher::service_account);
    manager.add("root-ca-cert-publisher", furnish::Furnisher::root_certificate);
    manager.add("clusterrole-aggregation", roles::RoleAggregation::new);
    manager.add("garbagecollector", garbage::GarbageCollector::new);
    manager.add("nodelifecycle", nodes::NodeLifecycle::new);
    manager.add("taint-eviction", nodes::TaintEviction::new);
    manager.add("podgc", nodes::PodCollector::new);
    manager.add("persistentvolume-binder", volumes::Binder::new);
    manager.add("pvc-protection", volumes::ClaimProtection::new);
    manager.add("pv-protection", volumes::VolumeProtection::new);
    manager.add("ephemeral-volume", volumes::EphemeralVolumes::new);
}

/// A field that counts seconds. Less than none is none.
fn seconds(count: impl Into<i64>) -> Duration {
    Duration::from_secs(count.into().try_into().unwrap_or(0))
}

/// The wait after some failures: `first` after one, and twice as long after each more.
fn doubled(first: Duration, failures: u32, longest: Duration) -> Duration {
    (first * (1 << failures.saturating_sub(1).min(20))).min(longest)
}
