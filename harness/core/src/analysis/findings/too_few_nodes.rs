//! From zero, the autoscaler buys too few nodes for a ProvisioningRequest, and never makes up for it.

use towtank_runtime::journal::Turn;

use super::{Evidence, Observation};

pub(super) fn check(evidence: &Evidence) -> Vec<Observation> {
    let pages = evidence.view.journal().pages();
    let observations = pages.notes.iter().filter_map(|note| {
        let Turn::BoughtTooFew { pool, bought, needed } = note.what.turn()? else { return None };
        let owner = note.subject.owner.as_ref().and_then(|(_, name)| evidence.workloads.find(&note.subject.key.namespace, name));
        let job = owner.as_ref().and_then(|workload| workload.metadata.owner_references.first());
        let subject = owner.as_ref().map_or_else(|| note.subject.to_string(), |workload| workload.title());
        Some(Observation {
            message: format!(
                "{subject} got {bought} nodes of pool {pool} and needs {needed}: with no node to copy, the autoscaler takes a \
                 machine's whole size for allocatable"
            ),
            place: evidence.view.place(job.map_or(&note.subject.uid, |job| &job.uid), "spec"),
            remedy: format!("keep one node in {pool} with minCount, or tell the autoscaler the real amounts, as the pool's `allocatable` does here"),
        })
    });
    observations.collect()
}
