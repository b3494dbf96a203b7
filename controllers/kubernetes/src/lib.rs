//! Internal to towtank, with no stable API: the scheduler and Kubernetes' own controllers.

mod api_service;
mod budget;
mod cronjob;
mod daemonset;
mod dependants;
mod deployment;
mod discovery;
mod endpoints;
mod furnish;
mod garbage;
mod happened;
pub mod hpa;
mod job;
mod namespace;
mod nodes;
mod pods;
mod policy_status;
mod quota;
mod replicaset;
mod resourceclaim;
mod revisions;
mod roles;
mod scheduler;
mod statefulset;
#[cfg(test)]
mod testing;
mod tokens;
mod volumes;
mod waiting;

use std::time::Duration;

pub use scheduler::{Config as SchedulerConfig, Settings as SchedulerSettings};
pub use tokens::{Credentials, STAND_IN_AUTHORITY};
use towtank_fit::devices::Matcher;
use towtank_objects::{ReplicaSet, ReplicationController};
use towtank_runtime::{Manager, Object};

/// The names are those of kube-controller-manager's `--controllers`.
pub fn install(manager: &Manager, scheduling: SchedulerSettings, credentials: Credentials, matcher: Matcher) {
    manager.add("scheduler", move |cx| scheduler::Scheduler::new(cx, &scheduling, matcher));
    manager.add("job", job::Jobs::new);
    manager.add("ttl-after-finished", job::TimeToLive::new);
    manager.add("deployment", deployment::Deployments::new);
    manager.add("replicaset", replicaset::Replicas::<ReplicaSet>::new);
    let forerunners = replicaset::Replicas::<ReplicationController>::new;
    manager.add_on_demand("replicationcontroller", [ReplicationController::RESOURCE], |_| true, forerunners);
    manager.add("statefulset", statefulset::StatefulSets::new);
    manager.add("daemonset", daemonset::DaemonSets::new);
    manager.add("cronjob", cronjob::CronJobs::new);
    manager.add("disruption", budget::Budgets::new);
    manager.add("resourceclaim", resourceclaim::ResourceClaims::new);
    manager.add("resourcequota", quota::Quotas::new);
    manager.add("namespace", namespace::NamespaceDeletion::new);
    manager.add("serviceaccount", furnish::Furnisher::service_account);
    let authority = credentials.authority.clone();
    manager.add("root-ca-cert-publisher", move |cx| furnish::Furnisher::root_certificate(cx, &authority));
    tokens::install(manager, credentials);
    endpoints::install(manager);
    api_service::install(manager);
    policy_status::install(manager);
    manager.add("clusterrole-aggregation", roles::RoleAggregation::new);
    manager.add("garbagecollector", garbage::GarbageCollector::new);
    manager.add("nodelifecycle", nodes::NodeLifecycle::new);
    manager.add("taint-eviction", nodes::TaintEviction::new);
    manager.add("podgc", nodes::PodCollector::new);
    volumes::install(manager);
}

/// A field that counts seconds. Less than none is none.
fn seconds(count: impl Into<i64>) -> Duration {
    Duration::from_secs(count.into().try_into().unwrap_or(0))
}

/// The wait after some failures: `first` after one, and twice as long after each more.
fn doubled(first: Duration, failures: u32, longest: Duration) -> Duration {
    (first * (1 << failures.saturating_sub(1).min(20))).min(longest)
}
