//! Kueue never admits a Workload that asks for a resource which its ClusterQueue does not list.

use std::collections::BTreeMap;

use towtank_kueue::{api::Workload, workload::QUOTA_RESERVED};
use towtank_runtime::View;

use super::{Evidence, Observation, first_and_others};

pub(super) fn check(evidence: &Evidence) -> Vec<Observation> {
    let mut refused = BTreeMap::new();
    for workload in evidence.workloads.list().iter().filter(|workload| !workload.is_finished()) {
        if let Some((resource, queue)) = uncovered(workload).zip(evidence.queue_of(workload)) {
            let key = (queue.name().to_owned(), resource.to_owned());
            refused.entry(key).or_insert((queue, Vec::new())).1.push(workload.title());
        }
    }
    let observations = refused.into_iter().map(|((name, resource), (queue, jobs))| Observation {
        message: format!(
            "ClusterQueue {name} does not cover {resource}, so it never admits {}",
            first_and_others(&jobs)
        ),
        place: evidence.place(&queue, "spec.resourceGroups[0].coveredResources"),
        remedy: format!(
            "add {resource} to coveredResources with a quota in each flavor, or to \
             kueue.resources.excludeResourcePrefixes in the cluster file"
        ),
    });
    observations.collect()
}

/// Kueue's own word counts, as it has applied the exclusions, transformations and LimitRanges.
fn uncovered(workload: &Workload) -> Option<&str> {
    let refusal = workload.condition(QUOTA_RESERVED).filter(|condition| !condition.is_true())?;
    refusal.message.split_once(" unavailable in ClusterQueue")?.0.rsplit(' ').next()
}
