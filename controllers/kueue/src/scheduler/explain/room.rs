//! Why a topology has no place for a Workload, and who has the room.

use std::{cmp::Reverse, collections::BTreeMap};

use towtank_objects::Pod;
use towtank_runtime::{Resources, View, json::Text};

use super::Machines;
use crate::{
    journal::{Few, Gaps, Hindrance, Share},
    quota::FlavorResource,
    snapshot::Snapshot,
    topology::{Misfit, PodSetOrder, bystanding},
};

const MOST_ABSENCES: usize = 5;

pub(super) struct Rooms {
    machines: Option<Machines>,
    /// By flavor and resource: what the pods that Kueue did not place take, and what Workloads do.
    takers: BTreeMap<(String, Text), [Few<Share>; 2]>,
}

impl Rooms {
    pub fn new(machines: Option<Machines>) -> Self {
        Self { machines, takers: BTreeMap::new() }
    }

    /// Empty if there is a place. The holders of what is `short` of quota have been named already.
    pub fn account(&mut self, snapshot: &Snapshot, orders: &[PodSetOrder], short: &[FlavorResource]) -> Vec<Hindrance> {
        let topologies = &snapshot.topologies;
        let (Err(misfit), Some(machines)) = (topologies.place(orders), &self.machines) else { return Vec::new() };
        let in_vacuum = topologies.place_in_vacuum(orders).err();
        let Some(order) = culprit(orders, in_vacuum.as_ref().unwrap_or(&misfit)) else { return Vec::new() };
        let (flavor, is_vacant) = (Text::from(order.flavor), in_vacuum.is_some());

        let left_out = topologies.left_out(order, &machines.nodes.list()).into_iter().take(MOST_ABSENCES);
        let mut found: Vec<_> =
            left_out.map(|(why, nodes)| Hindrance::LeftOut { flavor: flavor.clone(), nodes, why }).collect();
        let Some(gaps) = topologies.gaps(order, orders, is_vacant) else {
            found.extend(found.is_empty().then_some(Hindrance::NoNodes { flavor }));
            return found;
        };
        let resource = gaps.resource.clone();
        found.push(Hindrance::NoRoom { flavor, gaps, is_vacant });
        let takers = self.takers.entry((order.flavor.to_owned(), resource.clone()));
        let [bystanders, tenants] =
            takers.or_insert_with(|| takers_of(snapshot, machines, order.flavor, &resource)).clone();
        let is_named =
            snapshot.tree.flavor_resources.find(order.flavor, &resource).is_some_and(|fr| short.contains(&fr));
        if !bystanders.is_empty() {
            found.push(Hindrance::Bystanders { resource: resource.clone(), takers: bystanders });
        }
        if !(tenants.is_empty() || is_vacant || is_named) {
            found.push(Hindrance::Tenants { resource, takers: tenants });
        }
        found
    }
}

/// Nothing if there is a place.
pub(super) fn gaps(snapshot: &Snapshot, orders: &[PodSetOrder]) -> Option<Gaps> {
    let misfit = snapshot.topologies.place(orders).err()?;
    snapshot.topologies.gaps(culprit(orders, &misfit)?, orders, false)
}

/// A leader's misfit is its workers'.
fn culprit<'a, 'b>(orders: &'a [PodSetOrder<'b>], misfit: &Misfit) -> Option<&'a PodSetOrder<'b>> {
    let first = orders.iter().find(|order| order.index == misfit.index)?;
    let group = first.demand.group();
    let workers = orders.iter().find(|it| group.is_some() && it.demand.group() == group && it.count > first.count);
    Some(workers.unwrap_or(first))
}

fn takers_of(snapshot: &Snapshot, machines: &Machines, flavor: &str, resource: &str) -> [Few<Share>; 2] {
    let pods = snapshot.topologies.nodes(flavor).flat_map(|node| machines.pods.linked_to(node.name()));
    let bystanders = pods.filter_map(|pod| Some((bystanding(&pod)?.get(resource), owner_of(&pod))));
    let holders = snapshot.queues().iter().flat_map(|cq| cq.holders.values());
    let tenants = holders.map(|holder| {
        (snapshot.topologies.taken_in(flavor, &holder.usage.placed).get(resource), holder.workload.title())
    });
    [largest(resource, bystanders), largest(resource, tenants)]
}

fn owner_of(pod: &Pod) -> String {
    match pod.controller() {
        Some(owner) => format!("{} {}/{}", owner.kind, pod.namespace(), owner.name),
        None => format!("Pod {}", pod.key()),
    }
}

fn largest(resource: &str, amounts: impl Iterator<Item = (i64, String)>) -> Few<Share> {
    let mut totals: BTreeMap<String, i64> = BTreeMap::new();
    for (amount, taker) in amounts.filter(|(amount, _)| *amount > 0) {
        let total = totals.entry(taker).or_default();
        *total = total.saturating_add(amount);
    }
    let mut totals = Vec::from_iter(totals);
    totals.sort_by_key(|(_, total)| Reverse(*total));
    Few::of(totals, |(taker, total)| Share::Of(Resources::quantity(resource, total), taker))
}
