//! Kueue never admits a Workload that asks for a resource which its ClusterQueue does not list.

use std::collections::BTreeMap;

use towtank_runtime::{View, journal::Obstacle};

use super::{Evidence, Observation};
use crate::text::first_and_others;

pub(super) fn check(evidence: &Evidence) -> Vec<Observation> {
    let mut refused = BTreeMap::new();
    // Kueue's own word counts, as it has applied the exclusions, transformations and LimitRanges.
    for (_, verdict) in evidence.verdicts.iter().filter(|(_, verdict)| verdict.subject.resource.kind == "Workload") {
        let resource = verdict.reason.obstacles().into_iter().find_map(|obstacle| match obstacle {
            Obstacle::UncoveredResource { resource } => Some(resource),
            _ => None,
        });
        let Some((resource, workload)) = resource.zip(evidence.workloads.get(&verdict.subject.key)) else { continue };
        if let Some(queue) = evidence.queue_of(&workload) {
            refused.entry((queue.name().to_owned(), resource)).or_insert((queue, Vec::new())).1.push(workload.title());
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
