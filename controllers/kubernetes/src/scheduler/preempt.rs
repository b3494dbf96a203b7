//! Which pods must go so that a pod of higher priority can run.
//!
//! Upstream: `DefaultPreemption.SelectVictimsOnNode` in
//! `pkg/scheduler/framework/plugins/defaultpreemption/default_preemption.go`, and `pickOneNodeForPreemption` in
//! `pkg/scheduler/framework/preemption/preemption.go`. Each pod that still fits is put back, so a small pod can outlive
//! a large one of higher priority.

use std::{cmp::Reverse, sync::Arc};

use towtank_fit::{NodeState, PreFilterState, Rejection, Rejections};
use towtank_objects::{Conditions, Pod, PodDisruptionBudget};
use towtank_runtime::{Timestamp, View};

use super::{planner::Nominator, profile::Profile};

#[derive(Debug)]
pub struct Candidate {
    pub node: String,
    /// The most important first.
    pub victims: Vec<Arc<Pod>>,
    /// Pods of lower priority that lose their nomination to the node.
    pub outranked: Vec<Arc<Pod>>,
    num_pdb_violations: usize,
}

impl Candidate {
    /// `pickOneNodeForPreemption`: the node with the least cost is chosen.
    fn cost(&self) -> impl Ord + use<> {
        let top = self.victims.first().map(|victim| importance(victim));
        let priorities: i64 = self.victims.iter().map(|victim| i64::from(victim.priority()) + (1 << 31)).sum();
        (self.num_pdb_violations, top.map(|top| top.0.0), priorities, self.victims.len(), top.map(|top| Reverse(top.1)))
    }
}

pub fn is_allowed(pod: &Pod) -> bool {
    pod.spec.preemption_policy.as_deref() != Some("Never")
}

pub struct Search<'a> {
    pub profile: &'a Profile,
    pub pod: &'a Pod,
    /// The nodes whose rejection preemption can help with, out of `total`.
    pub potential_nodes: Vec<&'a NodeState>,
    pub total: usize,
    pub nominated_to: Option<&'a str>,
    pub any_lower_priority: bool,
    pub nominees: &'a Nominator,
    pub budgets: &'a [Arc<PodDisruptionBudget>],
}

impl Search<'_> {
    /// Why the pod may not preempt at all.
    pub fn ineligibility(&self) -> Option<&'static str> {
        let is_leaving_victim = |other: &Arc<Pod>| {
            let disruption = other.status.conditions.of_type("DisruptionTarget");
            other.is_deleting()
                && other.priority() < self.pod.priority()
                && disruption.is_some_and(|disruption| disruption.reason == "PreemptionByScheduler")
        };
        let nominated = self.nominated_to.and_then(|name| self.potential_nodes.iter().find(|node| node.name() == name));
        if !is_allowed(self.pod) {
            Some("not eligible due to preemptionPolicy=Never")
        } else if nominated.is_some_and(|node| node.pods().iter().any(is_leaving_victim)) {
            Some("not eligible due to a terminating pod on the nominated node")
        } else {
            None
        }
    }

    /// The error lists each node's reason.
    pub fn run(&self, state: &mut PreFilterState, rng: &mut fastrand::Rng) -> Result<Candidate, String> {
        let (mut candidates, mut rejections) = (Vec::<Candidate>::new(), Rejections::default());
        if self.any_lower_priority && !self.potential_nodes.is_empty() {
            let enough = self.profile.num_candidates(self.potential_nodes.len());
            let (before, after) = self.potential_nodes.split_at(rng.usize(..self.potential_nodes.len()));
            for node in after.iter().chain(before) {
                match self.select_victims_on_node(state, node) {
                    Ok(candidate) => candidates.extend(candidate),
                    Err(rejection) => rejections.add(rejection, 1),
                }
                if candidates.len() >= enough && candidates.iter().any(|found| found.num_pdb_violations == 0) {
                    break;
                }
            }
        }
        candidates.into_iter().min_by_key(Candidate::cost).ok_or_else(|| {
            let without_victims = self.potential_nodes.len() - rejections.iter().map(|(_, nodes)| nodes).sum::<usize>();
            let further = [
                ("No preemption victims found for incoming pod", without_victims),
                ("Preemption is not helpful for scheduling", self.total - self.potential_nodes.len()),
            ];
            rejections.summary(self.pod, &further)
        })
    }

    /// Removes all lower priorities, then puts back each that still fits. The state ends as it began.
    fn select_victims_on_node(
        &self,
        state: &mut PreFilterState,
        node: &NodeState,
    ) -> Result<Option<Candidate>, Rejection> {
        let is_lower = |other: &&Arc<Pod>| other.priority() < self.pod.priority();
        let mut lower: Vec<&Arc<Pod>> = node.pods().iter().filter(is_lower).collect();
        if lower.is_empty() {
            return Ok(None);
        }
        lower.sort_by_key(|pod| importance(pod));
        let mut trial = node.clone();
        for pod in &lower {
            trial.remove(pod);
            state.count(pod, node, -1);
        }
        if let Err(rejection) = self.nominees.check(state, self.pod, &trial) {
            lower.iter().for_each(|pod| state.count(pod, node, 1));
            return Err(rejection);
        }
        let mut reprievable: Vec<(bool, &Arc<Pod>)> = self.violations(&lower).into_iter().zip(lower).collect();
        reprievable.sort_by_key(|(violates, _)| !violates);
        let (mut victims, mut num_pdb_violations) = (Vec::new(), 0);
        for (violates, pod) in reprievable {
            trial.add(pod.clone());
            state.count(pod, node, 1);
            if self.nominees.check(state, self.pod, &trial).is_err() {
                victims.extend(trial.remove(pod));
                state.count(pod, node, -1);
                num_pdb_violations += usize::from(violates);
            }
        }
        victims.iter().for_each(|pod| state.count(pod, node, 1));
        victims.sort_by_key(|pod| importance(pod));
        let outranked = self.nominees.on(node.name()).iter().filter(is_lower).cloned().collect();
        Ok(Some(Candidate { node: node.name().to_owned(), victims, outranked, num_pdb_violations }))
    }

    /// For each pod, whether removing it after those before it would break a budget.
    fn violations(&self, pods: &[&Arc<Pod>]) -> Vec<bool> {
        let mut allowed: Vec<i32> = self.budgets.iter().map(|budget| budget.status.disruptions_allowed).collect();
        let mut violates = |pod: &Pod| {
            let mut violates = false;
            for (budget, allowed) in self.budgets.iter().zip(&mut allowed) {
                // As upstream, a budget with the empty selector protects no pod from preemption.
                let is_selective = budget.spec.selector.as_ref().is_some_and(|selector| !selector.is_empty());
                if is_selective && budget.covers(pod) && !budget.status.disrupted_pods.contains_key(pod.name()) {
                    *allowed -= 1;
                    violates |= *allowed < 0;
                }
            }
            violates
        };
        pods.iter().map(|pod| violates(pod)).collect()
    }
}

/// Sorts the most important first: higher priority, then earlier start.
fn importance(pod: &Pod) -> (Reverse<i32>, Timestamp) {
    (Reverse(pod.priority()), pod.status.start_time.unwrap_or(Timestamp::MAX))
}
