//! Flavors, and places on nodes, for all the pod sets of a Workload at given sizes.
//!
//! Follows `assignFlavors` and `RepresentativeMode` in `pkg/scheduler/flavorassigner/flavorassigner.go`.

use std::collections::{BTreeMap, BTreeSet};

use towtank_runtime::{PODS, View};

use super::{
    Applicant, FlavorMemory,
    flavors::{self, Ask, Attempt, PreemptionMode},
    precedents::Reading,
};
use crate::{
    api::{DelayedTopology, PodSetAssignment},
    demand::{Amounts, Demand, spell},
    pending::{FlavorReason, PendingReason, SiteFault, UnassignedPodSet},
    quota::{FlavorResource, FlavorResourceQuantities},
    release::{FeatureGate, rules::topology as rules},
    snapshot::Snapshot,
    topology::{Placements, PodSetOrder},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FlavorAssignmentMode {
    NoFit,
    /// It fits only if others leave, whether or not any may be made to.
    Preempt,
    Fit,
}

pub struct Assignment {
    pub mode: FlavorAssignmentMode,
    /// How far up the tree it borrows.
    pub level: usize,
    pub charges: FlavorResourceQuantities,
    /// The FlavorResources that it cannot have without preemption.
    pub frs_need_preemption: Vec<FlavorResource>,
    pub memory: FlavorMemory,
    pub placements: Placements,
    /// What it has asked the snapshot, until the nomination collects that.
    pub(super) readings: Vec<Reading>,
    /// By index. After a pod set that fits nowhere, the rest are left out.
    pod_sets: BTreeMap<usize, Assigned>,
}

#[derive(Debug, Default)]
struct Assigned {
    count: i32,
    requests: Amounts,
    frs: BTreeMap<String, FlavorResource>,
    reasons: Vec<FlavorReason>,
    attempts: Vec<Attempt>,
    /// The flavor among whose nodes it is placed now.
    site: Option<String>,
    /// It is placed once its nodes have been made.
    delayed: bool,
    site_fault: Option<SiteFault>,
}

impl Assignment {
    pub fn new(snapshot: &mut Snapshot, applicant: &Applicant, counts: &[i32]) -> Self {
        let pod_sets = &applicant.demand.pod_sets;
        let mut assignment = Self {
            mode: if pod_sets.is_empty() { FlavorAssignmentMode::NoFit } else { FlavorAssignmentMode::Fit },
            level: 0,
            charges: FlavorResourceQuantities::new(),
            frs_need_preemption: Vec::new(),
            memory: FlavorMemory::new(),
            placements: Placements::new(),
            readings: Vec::new(),
            pod_sets: BTreeMap::new(),
        };
        for (first, pod_set) in pod_sets.iter().enumerate() {
            if assignment.mode != FlavorAssignmentMode::NoFit && !assignment.pod_sets.contains_key(&first) {
                let together = |index: &usize| pod_set.group().is_some() && pod_sets[*index].group() == pod_set.group();
                let members: Vec<_> =
                    (first..pod_sets.len()).filter(|index| *index == first || together(index)).collect();
                assignment.add(snapshot, applicant, &members, counts);
            }
        }
        if assignment.mode != FlavorAssignmentMode::NoFit && snapshot.enabled(FeatureGate::TopologyAwareScheduling) {
            assignment.place(snapshot, applicant);
        }
        assignment
    }

    /// Gives flavors to pod sets that get them together.
    fn add(&mut self, snapshot: &mut Snapshot, applicant: &Applicant, members: &[usize], counts: &[i32]) {
        let mut requests = Amounts::new();
        for &index in members {
            let mut own = applicant.demand.pod_sets[index].total(counts[index]);
            if snapshot.queue(applicant.queue).group_of(PODS).is_some() {
                own.insert(PODS.to_owned(), counts[index].into());
            }
            own.iter().for_each(|(name, amount)| *requests.entry(name.clone()).or_default() += amount);
            self.pod_sets.insert(index, Assigned { count: counts[index], requests: own, ..Assigned::default() });
        }
        let shared = self.choose(snapshot, applicant, members, &requests).unwrap_or_else(|reasons| {
            self.mode = FlavorAssignmentMode::NoFit;
            Assigned { reasons, ..Assigned::default() }
        });
        for (index, assigned) in self.pod_sets.iter_mut().filter(|(index, _)| members.contains(index)) {
            let name = &applicant.demand.pod_sets[*index].name;
            if assigned.requests.is_empty() && snapshot.config.follows(rules::LEADER_TAKES_WORKERS_FLAVOR) {
                let on_nodes =
                    |fr: FlavorResource| snapshot.topologies.covers(snapshot.tree.flavor_resources.flavor(fr));
                assigned
                    .requests
                    .extend(shared.frs.iter().filter(|(_, fr)| on_nodes(**fr)).map(|(name, _)| (name.clone(), 0)));
            }
            for (resource, amount) in &assigned.requests {
                if let Some(fr) = shared.frs.get(resource) {
                    assigned.frs.insert(resource.clone(), *fr);
                    let held = applicant.replaces.map_or(0, |old| old.held(name, resource, &snapshot.config));
                    *self.charges.entry(*fr).or_default() += amount - held;
                }
            }
            (assigned.reasons, assigned.attempts) = (shared.reasons.clone(), shared.attempts.clone());
        }
    }

    /// A flavor for each resource group, or the reasons why one of them has none.
    fn choose(
        &mut self,
        snapshot: &mut Snapshot,
        applicant: &Applicant,
        members: &[usize],
        requests: &Amounts,
    ) -> Result<Assigned, Vec<FlavorReason>> {
        let pod_sets: Vec<_> = members.iter().map(|index| &applicant.demand.pod_sets[*index]).collect();
        let (mut assigned, mut scores, mut memory) = (Assigned::default(), Vec::new(), FlavorMemory::new());
        for (resource, amount) in requests {
            let group = match snapshot.queue(applicant.queue).group_of(resource) {
                Some(group) if !assigned.frs.contains_key(resource) => group,
                None if *amount != 0 && !snapshot.config.ignores_undeclared_resources() => {
                    return Err(vec![FlavorReason::ResourceUnavailable { resource: resource.as_str().into() }]);
                }
                _ => continue,
            };
            let first_flavor = applicant.memory.get(&(members[0], group)).copied().unwrap_or(0);
            let nominated = applicant.nominated.and_then(|earlier| {
                members.iter().find_map(|index| earlier.pod_sets.get(index)?.frs.get(resource).copied())
            });
            let ask = Ask { group, pod_sets: &pod_sets, requests, earlier: &self.charges, first_flavor, nominated };
            let search = flavors::search(snapshot, applicant, &ask, &mut self.readings);
            let reasons = search.attempts.iter().flat_map(|attempt| &attempt.reasons).cloned();
            let Some(chosen) = search.chosen.map(|index| &search.attempts[index]) else {
                return Err(reasons.collect());
            };
            if chosen.score.grade != PreemptionMode::Fit {
                assigned.reasons.extend(reasons);
            }
            let names = &snapshot.tree.flavor_resources;
            assigned.frs.extend(chosen.frs.iter().map(|(fr, _)| (names.resource(*fr).to_owned(), *fr)));
            scores.extend(&chosen.frs);
            memory.extend(search.next.map(|next| ((members[0], group), next)));
            let was_tried = |attempt: &Attempt| !matches!(attempt.reasons[..], [FlavorReason::NotNominated { .. }]);
            assigned.attempts.extend(search.attempts.into_iter().filter(was_tried));
        }
        if !assigned.reasons.is_empty() {
            self.mode = FlavorAssignmentMode::Preempt;
        }
        self.memory.extend(memory);
        self.level = scores.iter().map(|(_, score)| score.level).fold(self.level, usize::max);
        self.frs_need_preemption
            .extend(scores.iter().filter(|(_, score)| score.grade != PreemptionMode::Fit).map(|(fr, _)| fr));
        Ok(assigned)
    }

    fn place(&mut self, snapshot: &Snapshot, applicant: &Applicant) {
        let cq = snapshot.queue(applicant.queue);
        let asks = |index: usize| cq.topology_only || applicant.demand.pod_sets[index].explicit_topology().is_some();
        for (_, assigned) in self.pod_sets.iter_mut().filter(|(index, assigned)| assigned.count > 0 && asks(**index)) {
            let flavors = assigned.frs.values().map(|fr| snapshot.tree.flavor_resources.flavor(*fr));
            let sites: BTreeSet<_> = flavors.filter(|flavor| snapshot.topologies.covers(flavor)).collect();
            let mut offers = cq.groups.iter().flat_map(|group| &group.flavors);
            match Vec::from_iter(sites)[..] {
                [site] if cq.provisions(site) => assigned.delayed = true,
                [site] => assigned.site = Some(site.to_owned()),
                [] if offers.any(|offer| snapshot.topologies.covers(offer.flavor.name())) => {
                    assigned.site_fault = Some(SiteFault::NoneAssigned)
                }
                [] => assigned.site_fault = Some(SiteFault::NoneInQueue),
                ref several => assigned.site_fault = Some(SiteFault::Several(several.join(", "))),
            }
        }
        let has_fault = self.pod_sets.values().any(|assigned| assigned.site_fault.is_some());
        if has_fault && snapshot.config.follows(rules::POD_SET_NEEDS_ONE_TOPOLOGY) {
            return self.mode = FlavorAssignmentMode::NoFit;
        }
        if self.pod_sets.values().any(|assigned| assigned.site.is_some()) {
            self.readings.push(Reading::Room);
        }
        if self.mode == FlavorAssignmentMode::Fit {
            match snapshot.topologies.place(&self.orders(applicant.demand)) {
                Ok(placements) => return self.placements = placements,
                Err(misfit) => self
                    .pod_sets
                    .entry(misfit.index)
                    .or_default()
                    .reasons
                    .push(FlavorReason::NoRoomInTopology(misfit.reason)),
            }
        }
        match snapshot.topologies.place_in_vacuum(&self.orders(applicant.demand)) {
            Ok(placements) => {
                let placed = self.pod_sets.values().filter(|assigned| assigned.site.is_some());
                self.frs_need_preemption.extend(placed.flat_map(|assigned| assigned.frs.values()));
                (self.mode, self.placements) = (FlavorAssignmentMode::Preempt, placements);
            }
            Err(_) => self.mode = FlavorAssignmentMode::NoFit,
        }
    }

    pub fn orders<'a>(&'a self, demand: &'a Demand) -> Vec<PodSetOrder<'a>> {
        let order = |(index, assigned): (&usize, &'a Assigned)| {
            let (flavor, demand) = (assigned.site.as_deref()?, &demand.pod_sets[*index]);
            Some(PodSetOrder { index: *index, flavor, demand, count: assigned.count })
        };
        self.pod_sets.iter().filter_map(order).collect()
    }

    pub fn to_api(&self, snapshot: &Snapshot, demand: &Demand) -> Vec<PodSetAssignment> {
        let spelled = |(index, assigned): (&usize, &Assigned)| {
            let mut resource_usage = spell(&assigned.requests);
            resource_usage.retain(|resource, _| assigned.frs.contains_key(resource));
            let flavor = |(resource, fr): (&String, &FlavorResource)| {
                (resource.clone(), snapshot.tree.flavor_resources.flavor(*fr).to_owned())
            };
            PodSetAssignment {
                name: demand.pod_sets[*index].name.clone(),
                flavors: assigned.frs.iter().map(flavor).collect(),
                resource_usage,
                count: Some(assigned.count),
                topology_assignment: self.placements.get(index).cloned(),
                delayed_topology_request: assigned.delayed.then_some(DelayedTopology::Pending),
            }
        };
        self.pod_sets.iter().map(spelled).collect()
    }

    /// What stood against each flavor that was tried.
    pub fn objections(&self) -> impl Iterator<Item = &FlavorReason> {
        self.pod_sets.values().flat_map(|assigned| &assigned.reasons)
    }

    /// Why it does not fit now.
    pub fn reason(&self, demand: &Demand) -> PendingReason {
        let faulty = self.pod_sets.iter().find_map(|(index, assigned)| Some((*index, assigned.site_fault.clone()?)));
        if let Some((index, fault)) = faulty {
            return PendingReason::NoSite { pod_set: demand.pod_sets[index].name.as_str().into(), fault };
        }
        let unassigned = self.pod_sets.iter().filter(|(_, assigned)| !assigned.reasons.is_empty());
        let pod_sets = unassigned.map(|(index, assigned)| UnassignedPodSet {
            name: demand.pod_sets[*index].name.as_str().into(),
            reasons: assigned.reasons.clone(),
        });
        PendingReason::Unassigned { pod_sets: pod_sets.collect(), targets: 0 }
    }

    /// The flavors that were passed over or that borrow, as the `QuotaReserved` event lists them.
    pub fn considered(&self, demand: &Demand) -> String {
        let part = |(index, assigned): (&usize, &Assigned)| {
            let attempts: BTreeSet<_> = assigned.attempts.iter().filter_map(describe).collect();
            let name = &demand.pod_sets[*index].name;
            (!attempts.is_empty()).then(|| format!("{name}: {}", Vec::from_iter(attempts).join(", ")))
        };
        self.pod_sets.iter().filter_map(part).collect::<Vec<_>>().join(" | ")
    }
}

fn describe(attempt: &Attempt) -> Option<String> {
    let level = attempt.frs.iter().map(|(_, score)| score.level).max().unwrap_or(0);
    let mut parts = vec![match attempt.score.grade {
        PreemptionMode::Fit if level == 0 => return None,
        grade @ (PreemptionMode::Fit | PreemptionMode::NoFit) => format!("{grade:?}"),
        grade => format!("preemptionMode={grade:?}"),
    }];
    parts.extend((level > 0).then(|| format!("borrow={level}")));
    parts.extend(attempt.reasons.iter().map(FlavorReason::to_string));
    Some(format!("{}({})", attempt.flavor, parts.join(";")))
}
