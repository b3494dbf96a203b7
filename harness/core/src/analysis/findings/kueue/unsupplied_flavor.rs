//! Kueue admits into a flavor without asking whether any node can have its labels.

use std::collections::BTreeSet;

use towtank_runtime::{Labels, View};

use super::{Evidence, Observation};

pub(super) fn check(evidence: &Evidence) -> Vec<Observation> {
    // A cluster without any node is there to try queues alone.
    if evidence.suppliers.is_empty() {
        return Vec::new();
    }
    let is_supplied = |labels: &Labels| evidence.suppliers.iter().any(|supplier| supplier.offers(labels));
    let queues = evidence.queues.list();
    let used: BTreeSet<&str> = queues.iter().flat_map(|queue| queue.spec.flavors()).collect();
    let flavors = used.into_iter().filter_map(|name| evidence.flavors.find("", name));
    let observations = flavors.filter(|flavor| !is_supplied(&flavor.spec.node_labels)).map(|flavor| {
        let all = &flavor.spec.node_labels;
        let mut wanting = all.clone();
        wanting.retain(|key, value| !is_supplied(&[(key, value)].into()));
        let labels = if wanting.is_empty() { all } else { &wanting };
        let labels: Vec<String> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        Observation {
            message: format!(
                "no pool can supply ResourceFlavor {}: no node has or can have {}",
                flavor.name(),
                labels.join(" with ")
            ),
            place: evidence.place(&flavor, "spec.nodeLabels"),
            remedy: "correct its nodeLabels, or give a node pool or a Karpenter NodePool these labels".to_owned(),
        }
    });
    observations.collect()
}
