//! Makes a run's report: the end state, what still waits, and the outcome.

mod nodes;
mod outcome;
mod owners;
mod reasons;

use std::sync::LazyLock;

pub(crate) use outcome::describe as describe_outcome;
pub(crate) use reasons::{Reasons, evident_reason};

use super::{ClusterView, findings};
use crate::{
    error::Result,
    input::{
        Objects,
        kueue::{JOB_KINDS, JobKind},
    },
    output::{Bill, Report},
};

const BEFORE_JOB_KINDS: [&str; 14] = [
    "nodes",
    "nodepools.karpenter.sh",
    "nodeclaims.karpenter.sh",
    "clusterqueues.kueue.x-k8s.io",
    "localqueues.kueue.x-k8s.io",
    "workloads.kueue.x-k8s.io",
    "provisioningrequests.autoscaling.x-k8s.io",
    "scaledobjects.keda.sh",
    "scaledjobs.keda.sh",
    "horizontalpodautoscalers.autoscaling",
    "poddisruptionbudgets.policy",
    "daemonsets.apps",
    "deployments.apps",
    "statefulsets.apps",
];
const AFTER_JOB_KINDS: [&str; 3] = ["cronjobs.batch", "jobs.batch", "pods"];

/// The kinds of the end state, from the machines up to the work.
static END_STATE_KINDS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let mut job_kinds: Vec<_> = JOB_KINDS.iter().map(JobKind::crd_name).collect();
    job_kinds.sort();
    BEFORE_JOB_KINDS.map(String::from).into_iter().chain(job_kinds).chain(AFTER_JOB_KINDS.map(String::from)).collect()
});

pub(crate) async fn report(view: ClusterView<'_>, outcome: String) -> Result<Report> {
    let mut end_state = vec![nodes::table(view).await?];
    for kind in END_STATE_KINDS.iter().map(String::as_str).filter(|kind| *kind != "nodes") {
        if view.api().kind_if_served(kind).await?.is_some() {
            end_state.push(view.api().table(&Objects::of(kind)).await?);
        }
    }
    end_state.retain(|table| !table.rows.is_empty());
    Ok(Report {
        elapsed: view.elapsed(),
        stopped: None,
        is_exact: view.is_fake(),
        releases: view.releases(),
        timeline: view.timeline(|_| true),
        end_state,
        bill: Bill::new(view.charges(), view.started(), view.now()),
        figures: None,
        waiting: Reasons::gather(view).await?.waiting(),
        findings: findings::find(view).await?,
        warnings: view.warnings(),
        outcome,
    })
}
