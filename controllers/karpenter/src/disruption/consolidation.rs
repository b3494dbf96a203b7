//! Whether some nodes can be deleted, or replaced by one that costs less.

use towtank_runtime::View;

use super::{Candidate, Command, Judge, Method};
use crate::{
    api::{CAPACITY_TYPE_LABEL, ON_DEMAND, SPOT},
    cluster::headroom,
    pods,
    requirements::Requirement,
    scheduling::{Draft, Plan, Refused, describe_min_values},
};

/// With fewer cheaper types than this, spot nodes would chase the lowest price down to the least stable machine.
const SPOT_TO_SPOT_TYPES: usize = 15;
/// The longest prefix that multi-node consolidation tries.
const MOST_MERGED: usize = 101;
const ERRORS_SHOWN: usize = 5;
const NO_CHEAPER_NODE: &str = "Can't replace with a cheaper node";

impl Judge<'_> {
    /// Where the candidates' pods would go, or else why some would have no place.
    pub(super) fn simulate(&mut self, candidates: &[Candidate]) -> Result<Plan, String> {
        if !self.planner.has_pools() {
            return Err("No NodePool is ready".into());
        }
        let removed: Vec<usize> = candidates.iter().map(|candidate| candidate.position).collect();
        let plan = self.planner.plan(&removed, self.rng);
        let nodes = &self.planner.cluster.nodes;
        let is_moved = |node: &str| candidates.iter().any(|candidate| candidate.node.name() == node);
        let too_early = plan.placed.iter().filter(|(node, _)| !nodes[**node].initialized).flat_map(|(node, pods)| {
            let moved = pods.iter().filter(|pod| is_moved(&pod.spec.node_name));
            moved.map(|pod| {
                Refused::because(pod, format!("would schedule against uninitialized {}", nodes[*node].describe()))
            })
        });
        let refused = plan.refused.iter().filter(|refused| !pods::is_provisionable(&refused.pod)).cloned();
        let homeless: Vec<Refused> = refused.chain(too_early).collect();
        if homeless.is_empty() {
            return Ok(plan);
        }
        let shown = homeless.iter().take(ERRORS_SHOWN).map(|it| format!(" {} => {}", it.pod.key(), it.message()));
        let hidden = homeless.len().checked_sub(ERRORS_SHOWN).filter(|hidden| *hidden > 0);
        let hidden = hidden.map(|hidden| format!(" and {hidden} other(s)")).unwrap_or_default();
        Err(format!("Not all pods would schedule,{}{hidden}", shown.collect::<String>()))
    }

    /// No NodeClaim is created in a pool that is over its limits, as it is when they have been lowered.
    pub(super) fn command(&self, method: Method, candidates: &[Candidate], plan: Plan) -> Result<Command, String> {
        let cluster = self.planner.cluster;
        for draft in &plan.drafts {
            let left = headroom(&draft.pool, cluster.nodes.iter().filter(|host| !host.leaving));
            if let Some((name, _)) = left.iter().find(|(_, left)| **left < 0) {
                return Err(format!(
                    "Resource usage exceeds limit (NodePool={}, resource-name={name})",
                    draft.pool.name()
                ));
            }
        }
        let nominations = plan.nominations(cluster);
        Ok(Command { method, candidates: candidates.to_vec(), replacements: plan.drafts, nominations })
    }

    pub(super) fn consolidate(&mut self, method: Method, candidates: &[Candidate]) -> Result<Command, String> {
        let mut plan = self.simulate(candidates)?;
        match &mut plan.drafts[..] {
            [] => {}
            [draft] => self.keep_cheaper(draft, candidates)?,
            drafts => return Err(format!("Can't remove without creating {} candidates", drafts.len())),
        }
        self.command(method, candidates, plan)
    }

    /// Searches for the longest prefix of the candidates that can be consolidated.
    pub(super) fn merge(&mut self, candidates: &[Candidate]) -> Option<Command> {
        let (mut shortest, mut longest, mut best) = (2, candidates.len().min(MOST_MERGED), None);
        while shortest <= longest {
            let length = shortest.midpoint(longest);
            match self.consolidate(Method::MultiNode, &candidates[..length]) {
                Ok(command) => (shortest, best) = (length + 1, Some(command)),
                Err(_) => longest = length - 1,
            }
        }
        best
    }

    fn keep_cheaper(&self, draft: &mut Draft, candidates: &[Candidate]) -> Result<(), String> {
        let may_be_spot = draft.requirements.allows(CAPACITY_TYPE_LABEL, SPOT);
        let spot_to_spot = may_be_spot && candidates.iter().all(|candidate| candidate.is_spot);
        if spot_to_spot && !self.config.feature_gates.spot_to_spot_consolidation {
            return Err("SpotToSpotConsolidation is disabled, can't replace a spot node with a spot node".into());
        }
        if spot_to_spot {
            insist_on_spot(draft);
        }
        keep_below(draft, candidates.iter().map(|candidate| candidate.price).sum())?;
        // The prices compared were those of spot, so a fall-back to on-demand could cost more than the old nodes.
        if may_be_spot && draft.requirements.allows(CAPACITY_TYPE_LABEL, ON_DEMAND) {
            insist_on_spot(draft);
        }
        if candidates.len() > 1 {
            // Launching a type that is being removed gains nothing over keeping that node and deleting the others.
            let recurring = candidates.iter().filter(|it| it.instance_type.is_some_and(|it| draft.types.contains(it)));
            return keep_below(draft, recurring.map(|candidate| candidate.price).fold(f64::MAX, f64::min));
        }
        if spot_to_spot {
            if draft.types.len() < SPOT_TO_SPOT_TYPES {
                return Err(format!(
                    "SpotToSpotConsolidation requires {SPOT_TO_SPOT_TYPES} cheaper instance type options than the \
                     current candidate to consolidate, got {}",
                    draft.types.len()
                ));
            }
            draft.keep_cheapest(SPOT_TO_SPOT_TYPES);
        }
        Ok(())
    }
}

fn insist_on_spot(draft: &mut Draft) {
    draft.requirements.add(CAPACITY_TYPE_LABEL.into(), Requirement::one_of([SPOT]));
}

fn keep_below(draft: &mut Draft, price: f64) -> Result<(), String> {
    draft.types = draft.types.filtered(|index| draft.catalog.launch_price(index, &draft.requirements) < price);
    if draft.types.is_empty() {
        return Err(NO_CHEAPER_NODE.into());
    }
    let short = draft.catalog.short_of_min_values(&draft.types, &draft.requirements);
    if short.is_empty() { Ok(()) } else { Err(format!("Filtering by price: {}", describe_min_values(&short))) }
}
