//! Quota beyond the nodes lets Kueue admit jobs whose pods then stay pending, in no order and out of its hands.

use std::collections::BTreeMap;

use towtank_kueue::api::ResourceGroup;
use towtank_runtime::{CPU, EPHEMERAL_STORAGE, GPU, MEMORY, PODS, Quantity, View};

use super::{Evidence, Observation, supply::Supplier};
use crate::text::Place;

/// Quota for these is often set high on purpose, so that another resource decides.
const PLENTIFUL: [&str; 4] = [CPU, MEMORY, EPHEMERAL_STORAGE, PODS];

/// By flavor and resource: the sum of the nominal quotas, and where the first is written.
type Totals = BTreeMap<String, BTreeMap<String, (Quantity, Option<Place>)>>;

pub(super) fn check(evidence: &Evidence) -> Vec<Observation> {
    let mut observations = Vec::new();
    for (name, quotas) in totals(evidence) {
        let Some(flavor) = evidence.flavors.find("", &name).filter(|it| it.spec.topology_name.is_none()) else {
            continue;
        };
        let suppliers: Vec<&Supplier> =
            evidence.suppliers.iter().filter(|supplier| supplier.offers(&flavor.spec.node_labels)).collect();
        let (mut beyond, mut one_binds) = (Vec::new(), false);
        for (resource, (quota, place)) in quotas.into_iter().filter(|(resource, _)| is_of_nodes(evidence, resource)) {
            let most = suppliers.iter().map(|supplier| supplier.most(&resource));
            match most.reduce(|sum, more| Some(sum? + more?)).flatten().filter(|most| quota > *most) {
                Some(most) => beyond.push((resource, quota, most, place)),
                None => one_binds |= !quota.is_zero(),
            }
        }
        let scarce = beyond.iter().find(|(resource, ..)| !PLENTIFUL.contains(&resource.as_str()));
        if let Some((resource, quota, most, place)) = scarce.or(beyond.first().filter(|_| !one_binds)) {
            observations.push(Observation {
                message: format!("flavor {name} has a quota of {quota} {resource} in all, and its pools reach {most}"),
                place: place.clone(),
                remedy: format!(
                    "lower the nominalQuota to {most} in all, let the pools grow further, or add a provisioning check"
                ),
            });
        }
    }
    observations
}

/// A resource that a transformation makes up, such as credits, is on no node.
fn is_of_nodes(evidence: &Evidence, resource: &str) -> bool {
    let has_some = |supplier: &Supplier| supplier.most(resource).is_some_and(|most| !most.is_zero());
    resource == GPU || evidence.suppliers.iter().any(has_some)
}

/// Quota behind an admission check is left out, since the check then decides.
fn totals(evidence: &Evidence) -> Totals {
    let mut totals = Totals::new();
    let mut add = |groups: &[ResourceGroup], uid: &str, is_checked: &dyn Fn(&str) -> bool| {
        for (group_index, group) in groups.iter().enumerate() {
            for (flavor_index, flavor) in group.flavors.iter().enumerate().filter(|(_, it)| !is_checked(&it.name)) {
                for (index, quota) in flavor.resources.iter().enumerate() {
                    let path = format!("spec.resourceGroups[{group_index}].flavors[{flavor_index}].resources[{index}]");
                    let of_flavor = totals.entry(flavor.name.clone()).or_default();
                    let (sum, place) = of_flavor.entry(quota.name.clone()).or_default();
                    if sum.is_zero() {
                        *place = evidence.view.place(uid, &format!("{path}.nominalQuota"));
                    }
                    *sum += quota.nominal_quota;
                }
            }
        }
    };
    for queue in evidence.queues.list() {
        let is_checked = |flavor: &str| queue.spec.checks().iter().any(|check| check.applies_to(flavor));
        add(&queue.spec.resource_groups, queue.uid(), &is_checked);
    }
    for cohort in evidence.cohorts.list() {
        add(&cohort.spec.resource_groups, cohort.uid(), &|_| false);
    }
    totals
}
