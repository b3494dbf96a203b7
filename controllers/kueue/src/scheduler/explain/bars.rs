//! All that would keep a Workload out of its ClusterQueue even if nothing else ran or waited.
//!
//! Kueue stops at the first pod set, resource group and resource that fails, so its message names only one of these.

use std::collections::BTreeSet;

use towtank_runtime::{PODS, json::Text};

use super::quota;
use crate::{
    demand::{Amounts, Demand, PodSetResources},
    flavorassigner::mismatches,
    journal::{Hindrance, MOST_NAMED},
    pending::{FlavorReason, PendingReason},
    quota::{Amount, FlavorResource, FlavorResourceQuantities, NodeId},
    release::FeatureGate,
    snapshot::Snapshot,
};

/// One flavor that a pod set might take for a resource group.
struct Choice {
    mismatches: Vec<FlavorReason>,
    charges: Vec<(FlavorResource, Amount)>,
}

/// Leaves out what Kueue has `said`, and the ceilings that are `known`.
pub(super) fn unsaid(
    snapshot: &Snapshot,
    queue: NodeId,
    demand: &Demand,
    said: Option<&PendingReason>,
    known: &[Hindrance],
) -> Vec<Hindrance> {
    let (tree, names) = (&snapshot.tree, &snapshot.tree.flavor_resources);
    let reasons: Vec<&FlavorReason> = match said {
        Some(PendingReason::Unassigned { pod_sets, .. }) => pod_sets.iter().flat_map(|it| &it.reasons).collect(),
        _ => Vec::new(),
    };
    let defect = demand.defect.clone().filter(|_| !matches!(said, Some(PendingReason::InvalidResources(_))));
    let mut bars = Vec::from_iter(defect.map(Hindrance::AlsoInvalid));

    let requests = Vec::from_iter(demand.pod_sets.iter().map(|pod_set| least_request(snapshot, queue, pod_set)));
    let mut uncovered = uncovered(snapshot, queue, &requests);
    uncovered.retain(|it| !reasons.contains(&&FlavorReason::ResourceUnavailable { resource: it.clone() }));
    bars.extend((!uncovered.is_empty()).then_some(Hindrance::AlsoUncovered(uncovered)));

    let mut asks = Vec::new();
    for (pod_set, request) in demand.pod_sets.iter().zip(&requests) {
        let groups: BTreeSet<_> = request.keys().filter_map(|name| snapshot.queue(queue).group_of(name)).collect();
        asks.extend(groups.into_iter().map(|group| (pod_set, choices(snapshot, queue, group, pod_set, request))));
    }
    // Pod sets that have no other flavor share this one's quota.
    let mut bound = FlavorResourceQuantities::new();
    for (fr, amount) in asks.iter().filter(|(_, it)| it.len() == 1).flat_map(|(_, only)| &only[0].charges) {
        *bound.entry(*fr).or_default() += amount;
    }
    let is_known = |fr: FlavorResource| {
        let is_meant = |flavor: &str, resource: &str| flavor == names.flavor(fr) && resource == names.resource(fr);
        known.iter().any(|it| matches!(it, Hindrance::Ceiling(it) if is_meant(&it.flavor, &it.resource)))
    };
    for (pod_set, choices) in &asks {
        let excess = |choice: &Choice| -> Vec<_> {
            let asked = choice.charges.iter().map(|(fr, own)| {
                (*fr, bound.get(fr).copied().unwrap_or(0) + if choices.len() == 1 { 0 } else { *own })
            });
            asked.filter(|(fr, asked)| *asked > tree.potential_available(queue, *fr)).collect()
        };
        if choices.iter().any(|choice| choice.mismatches.is_empty() && excess(choice).is_empty()) {
            continue;
        }
        for choice in choices.iter().take(MOST_NAMED) {
            let name = || (demand.pod_sets.len() > 1).then(|| pod_set.name.as_str().into());
            let unsaid = choice.mismatches.iter().filter(|reason| !reasons.contains(reason));
            bars.extend(unsaid.map(|reason| Hindrance::AlsoMismatched { pod_set: name(), reason: reason.clone() }));
            bars.extend(excess(choice).into_iter().filter(|(fr, _)| !is_known(*fr)).map(|(fr, asked)| {
                Hindrance::AlsoTooLarge { request: names.quantity(fr, asked), ceiling: quota::ceiling(tree, queue, fr) }
            }));
        }
    }
    bars
}

/// At the fewest pods with which it may be admitted.
fn least_request(snapshot: &Snapshot, queue: NodeId, pod_set: &PodSetResources) -> Amounts {
    let may_shrink = snapshot.enabled(FeatureGate::PartialAdmission);
    let count = if may_shrink { pod_set.min_count.min(pod_set.count) } else { pod_set.count };
    let mut request = pod_set.total(count);
    request.extend(snapshot.queue(queue).group_of(PODS).map(|_| (PODS.to_owned(), count.into())));
    request
}

fn uncovered(snapshot: &Snapshot, queue: NodeId, requests: &[Amounts]) -> Vec<Text> {
    let asked = requests.iter().flatten().filter(|(_, amount)| **amount != 0).map(|(name, _)| name.as_str());
    let is_refused =
        |name: &&str| snapshot.queue(queue).group_of(name).is_none() && !snapshot.config.ignores_undeclared_resources();
    asked.filter(is_refused).collect::<BTreeSet<_>>().into_iter().map(Text::from).collect()
}

/// The flavors that suit the pod set, or all if none does.
fn choices(
    snapshot: &Snapshot,
    queue: NodeId,
    group: usize,
    pod_set: &PodSetResources,
    request: &Amounts,
) -> Vec<Choice> {
    let (cq, names) = (snapshot.queue(queue), &snapshot.tree.flavor_resources);
    let group = &cq.groups[group];
    let all = group.flavors.iter().map(|offer| Choice {
        mismatches: mismatches(snapshot, cq.topology_only, group, offer, pod_set).collect(),
        charges: offer.frs.iter().filter_map(|fr| Some((*fr, *request.get(names.resource(*fr))?))).collect(),
    });
    let (suited, others): (Vec<_>, Vec<_>) = all.partition(|choice| choice.mismatches.is_empty());
    if suited.is_empty() { others } else { suited }
}
