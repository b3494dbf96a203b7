//! The second half of a cycle: each nomination in turn gets its quota, evicts its victims, or falls to an earlier one.
//!
//! Follows `processEntry`, `updateAssignmentIfNeeded` and `resourcesToReserve` in `pkg/scheduler/scheduler.go`.

use std::sync::Arc;

use super::{
    cycle::{Entry, Fate},
    order::EntryIterator,
};
use crate::{
    api::{Admission, PreemptionPolicy, TopologyAssignment, Workload},
    flavorassigner::{self, Applicant, FlavorAssignmentMode, FlavorMemory, Nomination, OldSlice},
    journal::MOST_NAMED,
    pending::Skip,
    preemption::{self, Target},
    quota::{Amount, NodeId},
    release::FeatureGate,
    snapshot::{Rank, Snapshot, Usage},
    topology::Placed,
};

pub enum Decision {
    Reserve(Reservation),
    Preempt { target: Target, preemptor: Arc<Workload>, preemptor_priority: i64, paths: [String; 2] },
}

impl Decision {
    /// Absent if the target is already on its way out.
    pub(super) fn preempt(
        snapshot: &Snapshot,
        target: &Target,
        preemptor: &Arc<Workload>,
        rank: Rank,
        queue: NodeId,
    ) -> Option<Self> {
        (!target.holder.evicted).then(|| Self::Preempt {
            target: target.clone(),
            preemptor: preemptor.clone(),
            preemptor_priority: rank.priority,
            paths: [queue, target.holder.queue].map(|queue| snapshot.tree.path_name(queue)),
        })
    }
}

pub struct Reservation {
    pub workload: Arc<Workload>,
    pub admission: Admission,
    pub checks: Vec<String>,
    pub borrows: bool,
    /// The flavors that were passed over, in upstream's words.
    pub considered: String,
    pub replaces: Option<OldSlice>,
}

/// Seals the fate of each entry. Each one that is served is charged for the rest of the cycle.
pub(super) fn serve(snapshot: &mut Snapshot, entries: &mut [Entry]) -> Vec<Decision> {
    let mut decisions = Vec::new();
    if !entries.iter().any(|entry| entry.nomination.is_viable()) {
        return decisions;
    }
    let (mut charged, mut doomed): (Vec<(NodeId, Usage)>, Vec<Target>) = (Vec::new(), Vec::new());
    let mut has_served = false;
    let mut turns = EntryIterator::new(snapshot, entries);
    while let Some(turn) = turns.next(snapshot, entries) {
        let entry = &mut entries[turn];
        if has_served && snapshot.enabled(FeatureGate::TASRecomputeAssignmentWithinSchedulingCycle) {
            place_again_if_spoilt(snapshot, entry, &doomed);
        }
        let usage = if entry.nomination.is_viable() {
            entry.fate = match contests_a_slice(snapshot, entry, &decisions, &doomed) {
                true => Fate::Skipped(Skip::OverlappingTargets),
                false => judge(snapshot, entry, &mut doomed),
            };
            match entry.fate {
                Fate::Reserves => decisions.push(reservation(snapshot, entry)),
                Fate::Preempts => decisions.extend(evictions(snapshot, entry)),
                _ => {
                    // Only a cycle that decides nothing is the last, and so the one that is explained.
                    if decisions.is_empty() {
                        entry.rivals = rivals(snapshot, entry, &charged);
                    }
                    continue;
                }
            }
            entry.nomination.usage.clone()
        } else {
            resources_to_reserve(snapshot, entry)
        };
        has_served = true;
        if !usage.quota.is_empty() || !usage.placed.is_empty() {
            snapshot.charge(entry.queue, &usage, 1);
            charged.push((entry.queue, usage));
        }
    }
    charged.iter().for_each(|(queue, usage)| snapshot.charge(*queue, usage, -1));
    decisions
}

/// The queues of the earlier entries that were charged for quota or nodes which this one wants.
fn rivals(snapshot: &Snapshot, entry: &Entry, charged: &[(NodeId, Usage)]) -> Vec<NodeId> {
    let (wanted, root) = (&entry.nomination.usage, snapshot.queue(entry.queue).root);
    let competes = |(queue, kept): &&(NodeId, Usage)| {
        let keeps_quota = || kept.quota.iter().any(|(fr, amount)| *amount > 0 && wanted.quota.contains_key(fr));
        (snapshot.queue(*queue).root == root && keeps_quota()) || !(kept.placed.is_empty() || wanted.placed.is_empty())
    };
    charged.iter().filter(competes).map(|(queue, _)| *queue).take(MOST_NAMED).collect()
}

/// Upstream counts a slice that is being replaced among the victims, so it cannot be preempted in the same cycle too.
fn contests_a_slice(snapshot: &Snapshot, entry: &Entry, decisions: &[Decision], doomed: &[Target]) -> bool {
    let is_among =
        |OldSlice(old): &OldSlice, targets: &[Target]| targets.iter().any(|it| Arc::ptr_eq(&it.holder.workload, old));
    let is_wanted = |decision: &Decision| matches!(decision, Decision::Reserve(Reservation { replaces: Some(old), .. }) if is_among(old, &entry.nomination.targets));
    OldSlice::of(&entry.pending.workload, snapshot, entry.queue).is_some_and(|old| is_among(&old, doomed))
        || (!entry.nomination.targets.is_empty() && decisions.iter().any(is_wanted))
}

/// If the entries before it have left it its quota but not its nodes, it is nominated again in the same flavors.
fn place_again_if_spoilt(snapshot: &mut Snapshot, entry: &mut Entry, doomed: &[Target]) {
    let (Nomination { assignment, targets, usage, .. }, queue) = (&*entry.nomination, entry.queue);
    if usage.placed.is_empty() {
        return;
    }
    let own = targets.iter().filter(|target| !target.is_among(doomed));
    let victims: Vec<_> = doomed.iter().chain(own).cloned().collect();
    let is_spoilt = |snapshot: &Snapshot| snapshot.has_quota_for(queue, usage) && !snapshot.fits(queue, usage);
    if preemption::without(snapshot, &victims, is_spoilt) {
        let (rank, demand, memory) = (entry.pending.ticket.rank(), &entry.pending.demand, &FlavorMemory::new());
        let replaces = OldSlice::of(&entry.pending.workload, snapshot, queue);
        let applicant =
            Applicant { queue, rank, demand, memory, replaces: replaces.as_ref(), nominated: Some(assignment) };
        entry.nomination = Arc::new(flavorassigner::nominate(snapshot, &applicant));
    }
}

/// Whether a nomination still stands after the entries before it. If so, its victims join the doomed.
fn judge(snapshot: &mut Snapshot, entry: &Entry, doomed: &mut Vec<Target>) -> Fate {
    let Nomination { assignment, targets, usage, .. } = &*entry.nomination;
    if targets.iter().any(|target| target.is_among(doomed)) {
        return Fate::Skipped(Skip::OverlappingTargets);
    }
    let earlier = doomed.len();
    doomed.extend_from_slice(targets);
    if !preemption::without(snapshot, doomed, |snapshot| snapshot.fits(entry.queue, usage)) {
        doomed.truncate(earlier);
        return Fate::Skipped(Skip::NoLongerFits);
    }
    if !targets.is_empty() {
        Fate::Preempts
    } else if assignment.placements.values().all(TopologyAssignment::is_storable) {
        Fate::Reserves
    } else {
        Fate::Skipped(Skip::Unstorable)
    }
}

/// What is kept from later entries for one that waits for quota which it could not take back.
fn resources_to_reserve(snapshot: &Snapshot, entry: &Entry) -> Usage {
    let Nomination { assignment, usage, .. } = &*entry.nomination;
    let reclaims_any = snapshot.queue(entry.queue).spec().preemption.reclaim_within_cohort == PreemptionPolicy::Any;
    if assignment.mode == FlavorAssignmentMode::NoFit || reclaims_any {
        return Usage::default();
    }
    let mut usage = usage.clone();
    usage.placed.iter_mut().for_each(Placed::keep_to_flavor);
    for (fr, amount) in &mut usage.quota {
        let account = snapshot.tree.resource_node(entry.queue, *fr);
        let borrowing = if assignment.level > 0 { account.limits.borrowing } else { Some(0) };
        let room = borrowing.map_or(Amount::MAX, |limit| account.limits.nominal + limit - account.usage);
        *amount = room.min(*amount).max(0);
    }
    usage
}

fn reservation(snapshot: &Snapshot, Entry { queue, pending, nomination, .. }: &Entry) -> Decision {
    let (cq, assignment) = (snapshot.queue(*queue), &nomination.assignment);
    let pod_set_assignments = assignment.to_api(snapshot, &pending.demand);
    let admission = Admission { cluster_queue: cq.name().to_owned(), pod_set_assignments };
    Decision::Reserve(Reservation {
        workload: pending.workload.clone(),
        checks: cq.checks_for(Some(&admission)).into_iter().map(str::to_owned).collect(),
        admission,
        borrows: assignment.level > 0,
        considered: assignment.considered(&pending.demand),
        replaces: OldSlice::of(&pending.workload, snapshot, *queue),
    })
}

fn evictions(snapshot: &Snapshot, entry: &Entry) -> impl Iterator<Item = Decision> {
    let (workload, rank) = (&entry.pending.workload, entry.pending.ticket.rank());
    entry
        .nomination
        .targets
        .iter()
        .filter_map(move |target| Decision::preempt(snapshot, target, workload, rank, entry.queue))
}
