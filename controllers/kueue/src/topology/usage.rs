//! What placed pods take of their domains.
//!
//! Follows `totalRequestsFromAdmission` in `pkg/workload/workload.go`, `ComputeTASNetUsage` in
//! `pkg/scheduler/flavorassigner/flavorassigner.go`, and `Fits` in `pkg/cache/scheduler/tas_flavor_snapshot.go`.

use std::collections::BTreeSet;

use towtank_runtime::Resources;

use super::Topologies;
use crate::{
    api::{DomainPods, PodSetAssignment, Workload},
    demand::{Demand, PodSetResources},
    release::rules::topology as rules,
};

/// Some of a Workload's pods in one lowest-level domain.
#[derive(Clone, Debug)]
pub struct Placed {
    flavor: String,
    domain: DomainPods,
    /// Besides its pod slot.
    per_pod: Resources,
    /// Whether other flavors with the same node see it.
    is_shared: bool,
    /// Upstream's last look at a placement finds room for no pods that request nothing at all, not even 0.
    never_fits: bool,
}

impl Placed {
    /// For room that a cycle only keeps free, which upstream does within the flavor.
    pub fn keep_to_flavor(&mut self) {
        self.is_shared = false;
    }

    fn all<'a>(
        assignment: &PodSetAssignment,
        flavors: impl IntoIterator<Item = &'a String>,
        per_pod: Resources,
    ) -> Vec<Self> {
        let domains = || assignment.topology_assignment.iter().flat_map(|placement| placement.domains());
        let placed = |flavor: &String, domain| Self {
            flavor: flavor.clone(),
            domain,
            per_pod: per_pod.clone(),
            is_shared: true,
            never_fits: false,
        };
        flavors.into_iter().flat_map(|flavor| domains().map(move |domain| placed(flavor, domain))).collect()
    }

    fn by_requests(assignment: &PodSetAssignment, pod_set: &PodSetResources) -> Vec<Self> {
        let mut per_pod = pod_set.on_node.clone();
        per_pod.pods = 0;
        let never_fits = per_pod.is_zero() && pod_set.per_pod.is_empty();
        let placed = Self::all(assignment, BTreeSet::from_iter(assignment.flavors.values()), per_pod);
        placed.into_iter().map(|placed| Self { never_fits, ..placed }).collect()
    }
}

impl Topologies {
    /// What a Workload with quota takes. Pods that are no longer needed keep their room.
    pub fn held_by(&self, workload: &Workload, demand: impl FnOnce() -> Demand) -> Vec<Placed> {
        if workload.assignments().iter().all(|assignment| assignment.topology_assignment.is_none()) {
            return Vec::new();
        }
        let by_requests = self.config.follows(rules::ROOM_GOES_BY_POD_REQUESTS);
        let pod_sets = if by_requests { demand().pod_sets } else { Vec::new() };
        let placed = |assignment: &PodSetAssignment| match pod_sets.iter().find(|it| it.name == assignment.name) {
            Some(pod_set) => Placed::by_requests(assignment, pod_set),
            None => {
                let count = assignment.count.or(workload.pod_set(&assignment.name).map(|pod_set| pod_set.count));
                let flavors = BTreeSet::from_iter(assignment.flavors.values());
                Placed::all(assignment, flavors, quota_per_pod(assignment, count, |_| true))
            }
        };
        workload.assignments().iter().flat_map(placed).collect()
    }

    /// What a nominated pod set takes for the rest of its cycle.
    pub fn claimed_by(&self, assignment: &PodSetAssignment, pod_set: &PodSetResources) -> Vec<Placed> {
        if self.config.follows(rules::ROOM_GOES_BY_POD_REQUESTS) {
            return Placed::by_requests(assignment, pod_set);
        }
        let on_nodes = |resource: &str| assignment.flavors.get(resource).is_some_and(|flavor| self.covers(flavor));
        // Upstream claims it all once for each resource.
        Placed::all(assignment, assignment.flavors.values(), quota_per_pod(assignment, assignment.count, on_nodes))
    }

    pub fn charge(&mut self, placed: &[Placed], arrives: bool) {
        for Placed { flavor, domain, per_pod, is_shared, .. } in placed {
            let Some(own) = self.layouts.get(flavor) else { continue };
            let is_shared = *is_shared && own.shares_nodes;
            let mut takes = per_pod.times(domain.count.into());
            takes.pods += i64::from(domain.count);
            for (name, layout) in &mut self.layouts {
                if name == flavor || (is_shared && layout.shares_nodes) {
                    layout.count_holder(&domain.values, &takes, arrives);
                }
            }
        }
    }

    /// What some placed pods take of the nodes of a flavor.
    pub fn taken_in(&self, flavor: &str, placed: &[Placed]) -> Resources {
        let mut taken = Resources::default();
        let Some(layout) = self.layouts.get(flavor) else { return taken };
        let is_seen = |placed: &&Placed| {
            let is_shared = layout.shares_nodes && self.layouts.get(&placed.flavor).is_some_and(|own| own.shares_nodes);
            (placed.flavor == flavor || is_shared) && layout.leaf(&placed.domain.values).is_some()
        };
        for Placed { domain, per_pod, .. } in placed.iter().filter(is_seen) {
            taken += &per_pod.times(domain.count.into());
            taken.pods += i64::from(domain.count);
        }
        taken
    }

    pub fn has_room_for(&self, placed: &[Placed]) -> bool {
        placed.iter().all(|Placed { flavor, domain, per_pod, never_fits, .. }| {
            let Some(layout) = self.layouts.get(flavor) else { return true };
            let mut needs = per_pod.times(domain.count.into());
            needs.pods = domain.count.into();
            !never_fits && layout.leaf(&domain.values).is_some_and(|leaf| needs.fits_in(&leaf.room))
        })
    }
}

fn quota_per_pod(assignment: &PodSetAssignment, count: Option<i32>, counts: impl Fn(&str) -> bool) -> Resources {
    let (total, pods) = (Resources::from(&assignment.resource_usage), i64::from(count.unwrap_or(1).max(1)));
    total.iter().filter(|(name, _)| counts(name)).map(|(name, sum)| (name, sum / pods)).collect()
}
