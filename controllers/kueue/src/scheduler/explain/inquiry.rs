//! Nominates a waiting Workload as a cycle would now, and says what stands in its way.
//!
//! Alike Workloads share one answer, so that all of a backlog costs about as much as one retry of it.

use std::{collections::BTreeMap, sync::Arc};

use towtank_runtime::{Timestamp, fingerprint, json::Text};

use super::{
    Machines, quota,
    room::{self, Rooms},
};
use crate::{
    api::PreemptionPolicy,
    demand::Demand,
    flavorassigner::{self, Applicant, Assignment, FlavorAssignmentMode, FlavorMemory, OldSlice, may_preempt_for},
    journal::{Few, Grounds, Hindrance, MOST_NAMED, Shortage, Title},
    pending::FlavorReason,
    preemption::{self, Preemptor, Review, Target},
    quota::{Amount, FlavorResource, FlavorResourceQuantities, NodeId, amount_of},
    scheduler::heap::PendingWorkload,
    snapshot::{Rank, Snapshot, WorkloadInfo},
    topology::PodSetOrder,
};

/// How often a search for flavors is taken up where it stopped.
const MOST_ROUNDS: usize = 8;
const MOST_PROTECTIONS: usize = 4;

#[derive(Clone)]
pub(super) struct Finding {
    pub grounds: Grounds,
    /// If a cycle would now admit it or evict for it, whether it would evict.
    pub would_fit: Option<bool>,
}

/// The queue, the priority, the age where that counts, and a fingerprint of the amounts.
type Likeness = (NodeId, i64, Option<Timestamp>, u64);

pub(super) struct Inquiry {
    rooms: Rooms,
    findings: BTreeMap<Likeness, Vec<(Arc<Demand>, Finding)>>,
    shortages: BTreeMap<(NodeId, FlavorResource), Arc<Shortage>>,
}

impl Inquiry {
    pub fn new(machines: Option<Machines>) -> Self {
        Self { rooms: Rooms::new(machines), findings: BTreeMap::new(), shortages: BTreeMap::new() }
    }

    /// What it would lack, without a nomination.
    pub fn glance(&mut self, snapshot: &Snapshot, queue: NodeId, demand: &Demand) -> Vec<Arc<Shortage>> {
        self.grounds(snapshot, queue, quota::short(snapshot, queue, demand), Vec::new()).shortages
    }

    pub fn inquire(&mut self, snapshot: &mut Snapshot, queue: NodeId, pending: &PendingWorkload) -> Finding {
        let (PendingWorkload { workload, demand, .. }, rank) = (pending, pending.ticket.rank());
        if let Some(old) = OldSlice::of(workload, snapshot, queue) {
            return self.nominate(snapshot, queue, rank, demand, Some(&old));
        }
        let policy = snapshot.queue(queue).spec().preemption.within_cluster_queue;
        let age = (policy == PreemptionPolicy::LowerOrNewerEqualPriority).then_some(rank.since);
        let amounts = demand.pod_sets.iter().fold(0, |earlier, it| fingerprint((earlier, it.count, &it.per_pod)));
        let likeness = (queue, rank.priority, age, amounts);
        if let Some((_, known)) = self.findings.get(&likeness).into_iter().flatten().find(|(its, _)| its == demand) {
            return known.clone();
        }
        let finding = self.nominate(snapshot, queue, rank, demand, None);
        self.findings.entry(likeness).or_default().push((demand.clone(), finding.clone()));
        finding
    }

    /// For a holder of quota that has yet to be placed.
    pub fn second_pass(
        &mut self,
        snapshot: &mut Snapshot,
        holder: &WorkloadInfo,
        placements: &[PodSetOrder],
    ) -> Vec<Hindrance> {
        let mut hindrances = self.rooms.account(snapshot, placements, &[]);
        if !hindrances.is_empty() && snapshot.topologies.place_in_vacuum(placements).is_ok() {
            let (queue, rank, charges) = (holder.queue, holder.rank, &holder.usage.quota);
            let frs_need_preemption = &Vec::from_iter(charges.keys().copied());
            let preemptor = Preemptor { queue, rank, charges, frs_need_preemption, placements };
            match &preemption::get_targets(snapshot, &preemptor)[..] {
                [] => hindrances.extend(why_no_targets(snapshot, &preemptor)),
                targets => hindrances.extend(awaited(targets)),
            }
        }
        hindrances
    }

    fn nominate(
        &mut self,
        snapshot: &mut Snapshot,
        queue: NodeId,
        rank: Rank,
        demand: &Demand,
        replaces: Option<&OldSlice>,
    ) -> Finding {
        let (mut memory, mut failed) = (FlavorMemory::new(), Vec::new());
        while failed.is_empty() || (!memory.is_empty() && failed.len() < MOST_ROUNDS) {
            let applicant = Applicant { queue, rank, demand, memory: &memory, replaces, nominated: None };
            let nomination = flavorassigner::nominate(snapshot, &applicant);
            if nomination.is_viable() {
                let targets = &nomination.targets;
                let hindrances = Vec::from_iter(awaited(targets));
                let would_fit = hindrances.is_empty().then_some(!targets.is_empty());
                return Finding { grounds: Grounds { shortages: Vec::new(), hindrances }, would_fit };
            }
            memory.clone_from(&nomination.assignment.memory);
            failed.push(nomination.assignment);
        }
        let Objections { mut lacking, mut hindrances } = Objections::to(snapshot, queue, &failed);
        let short: Vec<_> = lacking.values().flat_map(BTreeMap::keys).copied().collect();

        for assignment in &failed {
            let placements = &assignment.orders(demand);
            hindrances.extend(self.rooms.account(snapshot, placements, &short));
            let frs_need_preemption = &assignment.frs_need_preemption;
            // An assignment that has found no place even on empty nodes is not one to evict for.
            if assignment.mode == FlavorAssignmentMode::Preempt || !placements.is_empty() {
                frs_need_preemption
                    .iter()
                    .for_each(|fr| _ = lacking.remove(snapshot.tree.flavor_resources.flavor(*fr)));
            }
            if assignment.mode == FlavorAssignmentMode::Preempt {
                let mut charges = assignment.charges.clone();
                charges.retain(|_, amount| *amount != 0);
                let preemptor = Preemptor { queue, rank, charges: &charges, frs_need_preemption, placements };
                hindrances.extend(why_no_targets(snapshot, &preemptor));
            }
        }
        let has_chosen = failed.iter().any(|assignment| assignment.mode == FlavorAssignmentMode::Preempt);
        for (flavor, charges) in lacking.iter().take(MOST_NAMED) {
            let frs_need_preemption = &Vec::from_iter(charges.keys().copied());
            let preemptor = Preemptor { queue, rank, charges, frs_need_preemption, placements: &[] };
            if let Some(above) = above_nominal(snapshot, &preemptor) {
                hindrances.push(above);
                continue;
            }
            match &preemption::get_targets(snapshot, &preemptor)[..] {
                [] => hindrances.extend(why_no_targets(snapshot, &preemptor)),
                targets if has_chosen => {
                    hindrances.push(Hindrance::FlavorPassedOver { flavor: flavor.into(), victims: titles(targets) });
                }
                _ => {}
            }
        }
        Finding { grounds: self.grounds(snapshot, queue, short, hindrances), would_fit: None }
    }

    fn grounds(
        &mut self,
        snapshot: &Snapshot,
        queue: NodeId,
        short: Vec<FlavorResource>,
        hindrances: Vec<Hindrance>,
    ) -> Grounds {
        let shortage = |fr| {
            self.shortages.entry((queue, fr)).or_insert_with(|| Arc::new(quota::shortage(snapshot, queue, fr))).clone()
        };
        Grounds { shortages: short.into_iter().map(shortage).collect(), hindrances }
    }
}

/// What stood against the flavors that were tried.
#[derive(Default)]
struct Objections {
    /// By flavor, all that is asked of each FlavorResource of which too little is unused.
    lacking: BTreeMap<String, FlavorResourceQuantities>,
    hindrances: Vec<Hindrance>,
}

impl Objections {
    fn to(snapshot: &Snapshot, queue: NodeId, failed: &[Assignment]) -> Self {
        let (tree, mut found) = (&snapshot.tree, Self::default());
        // By resource: how much is asked, and how much is unused in each flavor that has too little.
        let mut unused: BTreeMap<&Text, (Amount, FlavorResourceQuantities)> = BTreeMap::new();
        let mut note = |resource, fr, asked: Amount| {
            let (most, frs) = unused.entry(resource).or_default();
            *most = asked.max(*most);
            frs.insert(fr, tree.available(queue, fr));
        };
        for reason in failed.iter().flat_map(Assignment::objections) {
            match reason {
                FlavorReason::InsufficientUnusedQuota { flavor, resource, lacking } => {
                    let Some(fr) = tree.flavor_resources.find(flavor, resource) else { continue };
                    let asked = tree.available(queue, fr) + amount_of(resource, *lacking);
                    found.lacking.entry(flavor.to_string()).or_default().insert(fr, asked);
                    note(resource, fr, asked);
                }
                FlavorReason::InsufficientQuota { flavor, resource, earlier, request, .. } => {
                    let Some(fr) = tree.flavor_resources.find(flavor, resource) else { continue };
                    found.hindrances.push(Hindrance::Ceiling(quota::ceiling(tree, queue, fr)));
                    note(resource, fr, amount_of(resource, *earlier) + amount_of(resource, *request));
                }
                FlavorReason::MissingLevel { flavor } => {
                    let unknown =
                        |levels: &[_]| Hindrance::UnknownLevel { flavor: flavor.clone(), levels: levels.into() };
                    found.hindrances.extend(snapshot.topologies.levels(flavor).map(unknown));
                }
                _ => {}
            }
        }
        found.hindrances.truncate(MOST_NAMED);
        let spread = unused.into_iter().find(|(_, (asked, frs))| frs.values().sum::<Amount>() >= *asked);
        found
            .hindrances
            .extend(spread.map(|(resource, _)| Hindrance::SpreadOverFlavors { resource: resource.clone() }));
        found
    }
}

fn why_no_targets(snapshot: &mut Snapshot, preemptor: &Preemptor) -> Vec<Hindrance> {
    let Preemptor { queue, charges, placements, .. } = *preemptor;
    let Review { victims, mut protected } = preemption::review(snapshot, preemptor);
    let in_vain = |snapshot: &Snapshot| {
        let (names, victims) = (&snapshot.tree.flavor_resources, titles(&victims));
        let mut lacks = charges.iter().map(|(fr, amount)| (*fr, amount - snapshot.tree.available(queue, *fr)));
        match lacks.find(|(_, lacking)| *lacking > 0) {
            Some((fr, lacking)) => Some(Hindrance::TooLittleQuota {
                victims,
                lacking: names.quantity(fr, lacking),
                resource: names.resource(fr).into(),
                flavor: names.flavor(fr).into(),
            }),
            None => room::gaps(snapshot, placements).map(|gaps| Hindrance::TooLittleRoom { victims, gaps }),
        }
    };
    let in_vain = if victims.is_empty() { None } else { preemption::without(snapshot, &victims, in_vain) };
    let more: usize = protected.drain(protected.len().min(MOST_PROTECTIONS)..).map(|(_, it)| it.len()).sum();
    let protected = protected.into_iter().map(|(by, holders)| Hindrance::Protected { holders, by });
    in_vain.into_iter().chain(protected).chain((more > 0).then_some(Hindrance::MoreProtected(more))).collect()
}

fn above_nominal(snapshot: &Snapshot, &Preemptor { queue, charges, .. }: &Preemptor) -> Option<Hindrance> {
    let (fr, request) = charges.iter().find(|(fr, request)| !may_preempt_for(snapshot, queue, **fr, **request))?;
    let names = &snapshot.tree.flavor_resources;
    snapshot.queue(queue).preempts().then(|| Hindrance::AboveNominal {
        resource: names.resource(*fr).into(),
        flavor: names.flavor(*fr).into(),
        request: names.quantity(*fr, *request),
        nominal: names.quantity(*fr, snapshot.tree.resource_node(queue, *fr).limits.nominal),
        is_fair: snapshot.config.fair_sharing.is_some(),
    })
}

fn awaited(targets: &[Target]) -> Option<Hindrance> {
    let are_leaving = !targets.is_empty() && targets.iter().all(|target| target.holder.evicted);
    are_leaving.then(|| Hindrance::AwaitsVictims(titles(targets)))
}

fn titles(targets: &[Target]) -> Few<Title> {
    Few::of(targets, |target| Title::of(&target.holder.workload))
}
