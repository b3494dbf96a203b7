//! A ClusterQueue without a `namespaceSelector` selects no namespace, where most expect it to select all.

use towtank_runtime::View;

use super::{Evidence, Observation};

pub(super) fn check(evidence: &Evidence) -> Vec<Observation> {
    let closed = evidence.queues.list().into_iter().filter(|queue| queue.spec.namespace_selector.is_none());
    let observations = closed.map(|queue| Observation {
        message: format!("ClusterQueue {} has no namespaceSelector, so it admits from no namespace", queue.name()),
        place: evidence.place(&queue, "spec"),
        remedy: "add `namespaceSelector: {}` to admit from every namespace".to_owned(),
    });
    observations.collect()
}
