//! Places a Workload that already has quota: once its checks have made its nodes, or again after a node has failed.
//!
//! Follows `NeedsSecondPass` in `pkg/workload/workload.go`, and what `assignFlavors` in
//! `pkg/scheduler/flavorassigner/flavorassigner.go` does for such a Workload.

use std::sync::Arc;

use towtank_runtime::View;

use super::{Decision, Lookups, Scheduler};
use crate::{
    api::{Admission, CheckState, DelayedTopology, PodSetAssignment, TopologyAssignment, Workload},
    demand::PodSetResources,
    pending::{FlavorReason, PendingReason, Skip, UnassignedPodSet},
    preemption::{self, Preemptor, Target},
    quota::{FlavorResourceQuantities, NodeId, amount_of},
    release::{FeatureGate, rules::topology as rules},
    snapshot::WorkloadInfo,
    topology::{Misfit, Placements, PodSetOrder},
};

pub enum SecondPass {
    /// The Workload's admission with the missing places filled in.
    Placed(Admission),
    NoRoom {
        why: PendingReason,
        preemptions: Vec<Decision>,
    },
    /// By something other than a lack of room.
    Thwarted {
        why: String,
    },
}

pub fn needs_second_pass(workload: &Workload) -> bool {
    let checks = &workload.status.admission_checks;
    let provisioned = !checks.is_empty() && checks.iter().all(|check| check.state == CheckState::Ready);
    let unplaced = provisioned && workload.assignments().iter().any(PodSetAssignment::awaits_topology);
    let displaced = || workload.is_admitted() && workload.assignments().iter().any(|pods| is_displaced(workload, pods));
    workload.is_live() && workload.has_quota() && !workload.is_evicted() && (unplaced || displaced())
}

fn is_displaced(workload: &Workload, assignment: &PodSetAssignment) -> bool {
    let mut hosts = assignment.topology_assignment.iter().flat_map(|placement| placement.hosts());
    workload.status.unhealthy_nodes.first().is_some_and(|node| hosts.any(|host| host == node.name))
}

impl Scheduler {
    pub fn second_pass(&mut self, workload: &Arc<Workload>, lookups: &Lookups) -> SecondPass {
        let mut admission = workload.status.admission.as_deref().cloned().unwrap_or_default();
        let cq = self.snapshot.find(&admission.cluster_queue);
        let Some(holder) = cq.filter(|cq| cq.is_active()).and_then(|cq| cq.holders.get(&workload.key())).cloned()
        else {
            let fault = if cq.is_some() { "is inactive" } else { "not found" };
            return SecondPass::Thwarted { why: format!("ClusterQueue {} {fault}", admission.cluster_queue) };
        };
        let (assignments, demands) = (workload.assignments(), self.demands_after_checks(workload, lookups));
        let failed_node = workload.status.unhealthy_nodes.first();
        let orders = self.orders_due(workload, &demands);

        let placed = self.check_quota_again(holder.queue, assignments).and_then(|()| {
            self.place_again(workload, &orders).map_err(|Misfit { index, reason }| {
                let reasons = vec![FlavorReason::NoRoomInTopology(reason)];
                vec![UnassignedPodSet { name: assignments[index].name.as_str().into(), reasons }]
            })
        });
        match placed {
            Ok(placements) if !placements.values().all(TopologyAssignment::is_storable) => {
                SecondPass::Thwarted { why: PendingReason::Skipped(Skip::Unstorable).to_string() }
            }
            Ok(placements) => {
                for (index, placement) in placements {
                    let PodSetAssignment { topology_assignment, delayed_topology_request: delayed, .. } =
                        &mut admission.pod_set_assignments[index];
                    (*topology_assignment, *delayed) = (Some(placement), delayed.and(Some(DelayedTopology::Ready)));
                }
                SecondPass::Placed(admission)
            }
            Err(pod_sets) => {
                let targets = if failed_node.is_some() { Vec::new() } else { self.targets_for(&holder, &orders) };
                let why = PendingReason::Unassigned { pod_sets, targets: targets.len() };
                let preempt = |target| Decision::preempt(&self.snapshot, target, workload, holder.rank, holder.queue);
                SecondPass::NoRoom { why, preemptions: targets.iter().filter_map(preempt).collect() }
            }
        }
    }

    /// The pod sets that have no place yet, or have lost it.
    pub(super) fn orders_due<'a>(
        &self,
        workload: &'a Workload,
        demands: &'a [PodSetResources],
    ) -> Vec<PodSetOrder<'a>> {
        let has_failed_node = !workload.status.unhealthy_nodes.is_empty();
        let order = |(index, assignment): (usize, &'a PodSetAssignment)| {
            let is_due =
                if has_failed_node { is_displaced(workload, assignment) } else { assignment.awaits_topology() };
            let demand = demands.iter().find(|demand| is_due && demand.name == assignment.name)?;
            let flavor = assignment.flavors.values().find(|flavor| self.snapshot.topologies.covers(flavor))?;
            Some(PodSetOrder { index, flavor, demand, count: assignment.count.unwrap_or(demand.count) })
        };
        workload.assignments().iter().enumerate().filter_map(order).collect()
    }

    pub(super) fn demands_after_checks(&self, workload: &Workload, lookups: &Lookups) -> Vec<PodSetResources> {
        let mut demands = lookups.demand(workload, &self.snapshot.config).pod_sets;
        for update in workload.checks_in(CheckState::Ready).flat_map(|check| &check.pod_set_updates) {
            for demand in demands.iter_mut().filter(|demand| demand.name == update.name) {
                demand.node_selector.extend(&update.node_selector);
                demand.tolerations.extend(update.tolerations.clone());
            }
        }
        demands
    }

    fn place_again(&self, workload: &Workload, orders: &[PodSetOrder]) -> Result<Placements, Misfit> {
        let topologies = &self.snapshot.topologies;
        let Some(node) = workload.status.unhealthy_nodes.first() else { return topologies.place(orders) };
        // Such a pod cannot move, and its Workload ends with it.
        if self.snapshot.enabled(FeatureGate::SkipReassignmentForPodOwnedWorkloads) && workload.is_owned_by_single_pod()
        {
            return Ok(Placements::new());
        }
        let place_of = |order: &PodSetOrder| workload.assignments()[order.index].topology_assignment.as_ref();
        topologies
            .repair(&Vec::from_iter(orders.iter().filter_map(|order| Some((*order, place_of(order)?)))), &node.name)
    }

    /// See [`rules::SECOND_PASS_NEEDS_QUOTA_AGAIN`]. Upstream draws the resource that it keeps; here it is the best one.
    pub(super) fn check_quota_again(
        &mut self,
        queue: NodeId,
        assignments: &[PodSetAssignment],
    ) -> Result<(), Vec<UnassignedPodSet>> {
        let snapshot = &mut self.snapshot;
        if !snapshot.config.follows(rules::SECOND_PASS_NEEDS_QUOTA_AGAIN) {
            return Ok(());
        }
        let (mut totals, mut unassigned) = (FlavorResourceQuantities::new(), Vec::new());
        for PodSetAssignment { name, flavors, resource_usage, .. } in assignments {
            let (mut reasons, mut may_keep) = (Vec::new(), true);
            for (resource, flavor) in flavors {
                let fr = snapshot.tree.flavor_resources.intern(flavor, resource);
                let total = totals.entry(fr).or_default();
                *total += resource_usage.get(resource).map_or(0, |quantity| amount_of(resource, *quantity));
                let lacking = *total - snapshot.tree.available(queue, fr);
                // Any other resource of its group has the whole group looked at.
                let is_alone = flavors.values().filter(|other| *other == flavor).count() == 1;
                if lacking > 0 && !(is_alone && std::mem::take(&mut may_keep)) {
                    let lacking = snapshot.tree.flavor_resources.quantity(fr, lacking);
                    let (flavor, resource) = (flavor.as_str().into(), resource.as_str().into());
                    reasons.push(FlavorReason::InsufficientUnusedQuota { flavor, resource, lacking });
                }
            }
            unassigned.extend((!reasons.is_empty()).then(|| UnassignedPodSet { name: name.as_str().into(), reasons }));
        }
        if unassigned.is_empty() { Ok(()) } else { Err(unassigned) }
    }

    /// As upstream, it asks for its quota too, although it holds that already.
    fn targets_for(&mut self, holder: &WorkloadInfo, placements: &[PodSetOrder]) -> Vec<Target> {
        if self.snapshot.topologies.place_in_vacuum(placements).is_err() {
            return Vec::new();
        }
        let (queue, rank, charges) = (holder.queue, holder.rank, &holder.usage.quota);
        let frs_need_preemption = &Vec::from_iter(charges.keys().copied());
        preemption::get_targets(
            &mut self.snapshot,
            &Preemptor { queue, rank, charges, frs_need_preemption, placements },
        )
    }
}
