//! What one Workload could be given if it were the only one asking: flavors, places, and whom it would evict.
//!
//! Follows `getInitialAssignments` in `pkg/scheduler/scheduler.go`. Partial admission is `PodSetReducer.Search` in
//! `pkg/scheduler/flavorassigner/podset_reducer.go`.

mod assignment;
mod flavors;
mod precedents;
mod slice;

use std::{collections::BTreeMap, sync::Arc};

pub use assignment::{Assignment, FlavorAssignmentMode};
pub use flavors::{may_preempt_for, mismatches};
use precedents::Reading;
pub use precedents::{Precedents, nominate_by_precedent};
pub use slice::OldSlice;

use crate::{
    demand::Demand,
    pending::PendingStatus,
    preemption::{self, Preemptor, Target},
    quota::NodeId,
    release::FeatureGate,
    snapshot::{Rank, Snapshot, Usage},
};

/// For a pod set and a resource group, the flavor to go on with. It is empty once all have been tried.
pub type FlavorMemory = BTreeMap<(usize, usize), usize>;

pub struct Applicant<'a> {
    pub queue: NodeId,
    pub rank: Rank,
    pub demand: &'a Demand,
    pub memory: &'a FlavorMemory,
    pub replaces: Option<&'a OldSlice>,
    /// An earlier assignment in this cycle, whose flavors it keeps.
    pub nominated: Option<&'a Assignment>,
}

pub struct Nomination {
    pub assignment: Assignment,
    pub targets: Vec<Target>,
    pub usage: Usage,
    /// Why it does not fit now.
    pub status: Arc<PendingStatus>,
}

impl Nomination {
    /// Whether it fits, or will once its victims have gone.
    pub fn is_viable(&self) -> bool {
        self.assignment.mode == FlavorAssignmentMode::Fit || !self.targets.is_empty()
    }
}

pub fn nominate(snapshot: &mut Snapshot, applicant: &Applicant) -> Nomination {
    nominate_noting(snapshot, applicant, &mut Vec::new())
}

fn nominate_noting(snapshot: &mut Snapshot, applicant: &Applicant, readings: &mut Vec<Reading>) -> Nomination {
    let counts: Vec<_> = applicant.demand.pod_sets.iter().map(|pod_set| pod_set.count).collect();
    let whole = nominate_at(snapshot, applicant, &counts, readings);
    if whole.is_viable() || !snapshot.enabled(FeatureGate::PartialAdmission) {
        return whole;
    }
    reduce_pod_sets(snapshot, applicant, readings).unwrap_or(whole)
}

/// A binary search for the fewest pods to leave out.
fn reduce_pod_sets(snapshot: &mut Snapshot, applicant: &Applicant, readings: &mut Vec<Reading>) -> Option<Nomination> {
    let pod_sets = &applicant.demand.pod_sets;
    let spare: Vec<_> = pod_sets.iter().map(|pod_set| i64::from(pod_set.full_count - pod_set.min_count)).collect();
    let all_spare: i64 = spare.iter().sum();
    let (mut low, mut high, mut found) = (0, if all_spare > 0 { all_spare + 1 } else { 0 }, None);
    while low < high {
        let left_out = low.midpoint(high);
        let shrunk = pod_sets
            .iter()
            .zip(&spare)
            .map(|(pod_set, spare)| pod_set.full_count - (spare * left_out / all_spare) as i32);
        let nomination = nominate_at(snapshot, applicant, &shrunk.collect::<Vec<_>>(), readings);
        if nomination.is_viable() {
            (high, found) = (left_out, Some(nomination));
        } else {
            low = left_out + 1;
        }
    }
    found
}

fn nominate_at(
    snapshot: &mut Snapshot,
    applicant: &Applicant,
    counts: &[i32],
    readings: &mut Vec<Reading>,
) -> Nomination {
    let mut assignment = Assignment::new(snapshot, applicant, counts);
    readings.append(&mut assignment.readings);
    let mut targets = Vec::new();
    if assignment.mode == FlavorAssignmentMode::Preempt {
        let (orders, mut charges) = (assignment.orders(applicant.demand), assignment.charges.clone());
        charges.retain(|_, amount| *amount != 0);
        let Applicant { queue, rank, .. } = *applicant;
        let preemptor = Preemptor {
            queue,
            rank,
            charges: &charges,
            frs_need_preemption: &assignment.frs_need_preemption,
            placements: &orders,
        };
        if !orders.is_empty() || !readings.iter().any(|reading| reading.rules_out(&preemptor)) {
            targets = preemption::get_targets(snapshot, &preemptor);
            let contested = assignment.frs_need_preemption.clone();
            readings.push(Reading::Targets { charges, contested, targets: targets.clone() });
        }
        if !targets.is_empty() && !orders.is_empty() {
            let placements = preemption::without(snapshot, &targets, |snapshot| snapshot.topologies.place(&orders));
            assignment.placements = placements.unwrap_or_default();
        }
    }
    let mut usage = Usage { quota: assignment.charges.clone(), placed: Vec::new() };
    if !assignment.placements.is_empty() {
        let pod_sets = assignment.to_api(snapshot, applicant.demand);
        let claims = pod_sets.iter().zip(&applicant.demand.pod_sets);
        usage.placed =
            claims.flat_map(|(assigned, pod_set)| snapshot.topologies.claimed_by(assigned, pod_set)).collect();
    }
    Nomination { status: PendingStatus::new(assignment.reason(applicant.demand)), assignment, targets, usage }
}

#[cfg(test)]
mod tests;
