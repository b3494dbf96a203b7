//! The findings about Kueue's queues.

mod namespace_selector;
mod preemption_loop;
mod supply;
mod unanswered_gate;
mod uncovered_resource;
mod unreachable_quota;
mod unsupplied_flavor;

use std::{ops::Deref, sync::Arc};

use supply::Supplier;
use towtank_kueue::api::{AdmissionCheck, ClusterQueue, Cohort, LocalQueue, ResourceFlavor, Workload};
use towtank_runtime::Cache;

use super::{Observation, as_findings};
use crate::{error::Result, output::Finding};

type Check = fn(&Evidence) -> Vec<Observation>;

const CHECKS: [(&str, Check); 6] = [
    ("missing-namespace-selector", namespace_selector::check),
    ("uncovered-resource", uncovered_resource::check),
    ("unsupplied-flavor", unsupplied_flavor::check),
    ("unreachable-quota", unreachable_quota::check),
    ("unanswered-gate", unanswered_gate::check),
    ("preemption-loop", preemption_loop::check),
];

/// Kueue's objects, beside the rest of the cluster.
struct Evidence<'a> {
    cluster: &'a super::Evidence<'a>,
    queues: Cache<ClusterQueue>,
    local_queues: Cache<LocalQueue>,
    cohorts: Cache<Cohort>,
    flavors: Cache<ResourceFlavor>,
    checks: Cache<AdmissionCheck>,
    suppliers: Vec<Supplier>,
}

impl<'a> Deref for Evidence<'a> {
    type Target = super::Evidence<'a>;

    fn deref(&self) -> &Self::Target {
        self.cluster
    }
}

impl Evidence<'_> {
    fn queue_of(&self, workload: &Workload) -> Option<Arc<ClusterQueue>> {
        self.queues.find("", &self.local_queues.get(&workload.local_queue())?.spec.cluster_queue)
    }
}

pub(super) async fn find(cluster: &super::Evidence<'_>) -> Result<Vec<Finding>> {
    let view = cluster.view;
    let evidence = Evidence {
        cluster,
        queues: view.cache(),
        local_queues: view.cache(),
        cohorts: view.cache(),
        flavors: view.cache(),
        checks: view.cache(),
        suppliers: Supplier::all(view, &cluster.nodes.list()).await?,
    };
    view.settle().await;
    Ok(CHECKS.into_iter().flat_map(|(check, observe)| as_findings(check, observe(&evidence))).collect())
}
