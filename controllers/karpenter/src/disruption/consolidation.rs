//! Whether some nodes can be deleted, or replaced by one that costs less.
//!
//! Follows, in `controllers/disruption/`: `SimulateScheduling` in `helpers.go`, `computeConsolidation` and
//! `computeSpotToSpotConsolidation` in `consolidation.go`, and `firstNConsolidationOption` and
//! `filterOutSameInstanceType` in `multinodeconsolidation.go`.

use towtank_objects::INSTANCE_TYPE_LABEL;
use towtank_runtime::View;

use super::{Candidate, Command, Judge, Method, Undisruptable};
use crate::{
    api::{CAPACITY_TYPE_LABEL, ON_DEMAND, SPOT},
    cluster::headroom,
    pods,
    requirements::Requirement,
    scheduling::{Cause, InflightNodeClaim, MinValuesUnmet, PodError, Results},
};

/// With fewer cheaper types than this, spot nodes would chase the lowest price down to the least stable machine.
const SPOT_TO_SPOT_TYPES: usize = 15;
/// The longest prefix that multi-node consolidation tries.
const MOST_MERGED: usize = 101;
const ERRORS_SHOWN: usize = 5;

impl Judge<'_> {
    /// Where the candidates' pods would go, or else why some would have no place.
    pub(super) fn simulate_scheduling(&mut self, candidates: &[Candidate]) -> Result<Results, Undisruptable> {
        if !self.scheduler.has_pools() {
            return Err(Undisruptable::NoReadyNodePool);
        }
        let removed: Vec<usize> = candidates.iter().map(|candidate| candidate.position).collect();
        let results = self.scheduler.solve(&removed, self.rng);
        let nodes = &self.scheduler.cluster.nodes;
        let is_moved = |node: &str| candidates.iter().any(|candidate| candidate.node.name() == node);
        let too_early =
            results.placed.iter().filter(|(node, _)| !nodes[**node].initialized).flat_map(|(node, pods)| {
                let moved = pods.iter().filter(|pod| is_moved(&pod.spec.node_name));
                moved.map(|pod| {
                    let claim = nodes[*node].claim.as_ref().map(|claim| claim.name().to_owned());
                    PodError::because(pod, Cause::UninitializedNode { claim, place: nodes[*node].describe() })
                })
            });
        let refused = results.refused.iter().filter(|refused| !pods::is_provisionable(&refused.pod)).cloned();
        let homeless: Vec<PodError> = refused.chain(too_early).collect();
        if homeless.is_empty() {
            return Ok(results);
        }
        let shown = homeless.iter().take(ERRORS_SHOWN).map(|it| (it.pod.key(), it.errors.clone())).collect();
        Err(Undisruptable::PodsWouldNotSchedule { shown, others: homeless.len().saturating_sub(ERRORS_SHOWN) })
    }

    /// No NodeClaim is created in a pool that is over its limits, as it is when they have been lowered.
    pub(super) fn command(
        &self,
        method: Method,
        candidates: &[Candidate],
        results: Results,
    ) -> Result<Command, Undisruptable> {
        let cluster = self.scheduler.cluster;
        for inflight in &results.new_node_claims {
            let left = headroom(&inflight.pool, cluster.nodes.iter().filter(|host| !host.leaving));
            if let Some((name, _)) = left.iter().find(|(_, left)| **left < 0) {
                return Err(Undisruptable::LimitExceeded {
                    pool: inflight.pool.name().to_owned(),
                    resource: name.clone(),
                });
            }
        }
        let nominations = results.nominations(cluster);
        Ok(Command { method, candidates: candidates.to_vec(), replacements: results.new_node_claims, nominations })
    }

    pub(super) fn compute_consolidation(
        &mut self,
        method: Method,
        candidates: &[Candidate],
    ) -> Result<Command, Undisruptable> {
        let mut results = self.simulate_scheduling(candidates)?;
        match &mut results.new_node_claims[..] {
            [] => {}
            [inflight] => self.keep_cheaper(inflight, candidates)?,
            new_node_claims => return Err(Undisruptable::SeveralReplacements(new_node_claims.len())),
        }
        self.command(method, candidates, results)
    }

    /// Searches for the longest prefix of the candidates that can be consolidated.
    pub(super) fn first_n_consolidation_option(&mut self, candidates: &[Candidate]) -> Option<Command> {
        let (mut shortest, mut longest, mut best) = (2, candidates.len().min(MOST_MERGED), None);
        while shortest <= longest {
            let length = shortest.midpoint(longest);
            match self.compute_consolidation(Method::MultiNode, &candidates[..length]) {
                Ok(command) => (shortest, best) = (length + 1, Some(command)),
                Err(_) => longest = length - 1,
            }
        }
        best
    }

    fn keep_cheaper(&self, inflight: &mut InflightNodeClaim, candidates: &[Candidate]) -> Result<(), Undisruptable> {
        let may_be_spot = inflight.requirements.allows(CAPACITY_TYPE_LABEL, SPOT);
        let spot_to_spot = may_be_spot && candidates.iter().all(|candidate| candidate.is_spot);
        if spot_to_spot && !self.config.feature_gates.spot_to_spot_consolidation {
            return Err(Undisruptable::SpotToSpotDisabled);
        }
        if spot_to_spot {
            insist_on_spot(inflight);
        }
        keep_below(inflight, candidates.iter().map(|candidate| candidate.price).sum())?;
        // The prices compared were those of spot, so a fall-back to on-demand could cost more than the old nodes.
        if may_be_spot && inflight.requirements.allows(CAPACITY_TYPE_LABEL, ON_DEMAND) {
            insist_on_spot(inflight);
        }
        if candidates.len() > 1 {
            // Launching a type that is being removed gains nothing over keeping that node and deleting the others.
            let recurring = candidates
                .iter()
                .filter(|it| it.node.label(INSTANCE_TYPE_LABEL).is_some_and(|name| inflight.may_be(name)));
            return keep_below(inflight, recurring.map(|candidate| candidate.price).fold(f64::MAX, f64::min));
        }
        if spot_to_spot {
            if inflight.types.len() < SPOT_TO_SPOT_TYPES {
                return Err(Undisruptable::SpotToSpotTooFewTypes {
                    needed: SPOT_TO_SPOT_TYPES,
                    found: inflight.types.len(),
                });
            }
            inflight.keep_cheapest(SPOT_TO_SPOT_TYPES);
        }
        Ok(())
    }
}

fn insist_on_spot(inflight: &mut InflightNodeClaim) {
    inflight.requirements.add(CAPACITY_TYPE_LABEL.into(), Requirement::one_of([SPOT]));
}

fn keep_below(inflight: &mut InflightNodeClaim, price: f64) -> Result<(), Undisruptable> {
    inflight.types = inflight.catalog.launching_below(price, &inflight.types, &inflight.requirements);
    if inflight.types.is_empty() {
        return Err(Undisruptable::NoCheaperNode);
    }
    let short = inflight.catalog.short_of_min_values(&inflight.types, &inflight.requirements);
    if short.is_empty() { Ok(()) } else { Err(Undisruptable::MinValues(MinValuesUnmet::of(short))) }
}
