//! The scores. Each is from 0 to 100, times its weight in the profile.
//!
//! Upstream: the `Score` and `NormalizeScore` of `TaintToleration`, `NodeAffinity` and `InterPodAffinity`, in
//! `pkg/scheduler/framework/plugins`. `ImageLocality` is not modelled.

use std::sync::Arc;

use towtank_fit::{Domains, NamespaceLabels, NodeState, Plugin, Snapshot, scoring_requests, term_selects};
use towtank_objects::Pod;
use towtank_runtime::LabelSelector;

use super::{profile::Profile, resource_score::balanced_allocation, spread_score::SpreadScore};

/// Like a `PreFilterState`, it stays right while it is told of each pod that comes or goes.
pub struct Scorer {
    profile: Arc<Profile>,
    spread: SpreadScore,
    /// The summed weights of the affinity terms that draw the pod to each domain, or push it away.
    topology_scores: Domains,
    namespaces: NamespaceLabels,
    /// By slot, for a pod whose requests count as `assumed`.
    node_scores: Vec<Option<NodeScores>>,
    assumed: [i64; 2],
}

/// What a node scores whatever the other nodes hold.
#[derive(Clone, Copy)]
struct NodeScores {
    resources: i64,
    intolerable_taints: i64,
    node_affinity: i64,
}

impl NodeScores {
    fn of(profile: &Profile, node: &NodeState, pod: &Pod, assumed: [i64; 2]) -> Self {
        let fit = profile.weight(Plugin::NodeResourcesFit) * profile.scoring_strategy.score(node, pod, assumed);
        let balance = balanced_allocation(node, pod, &profile.balanced_resources);
        Self {
            resources: fit + profile.weight(Plugin::NodeResourcesBalancedAllocation) * balance,
            intolerable_taints: intolerable_taints(node, pod),
            node_affinity: node_affinity(profile, node, pod),
        }
    }
}

impl Scorer {
    pub fn new(profile: &Arc<Profile>, snapshot: &Snapshot, pod: &Pod, default_selector: &LabelSelector) -> Self {
        let system_selector = Some(default_selector).filter(|_| profile.default_constraints.is_none());
        let mut scorer = Self {
            profile: profile.clone(),
            spread: SpreadScore::new(snapshot, pod, system_selector),
            topology_scores: Domains::default(),
            namespaces: snapshot.namespaces().clone(),
            node_scores: vec![None; snapshot.slots().len()],
            assumed: [0; 2],
        };
        if !has_preferred_terms(pod) {
            snapshot.pods_with_affinity().for_each(|(other, node)| scorer.score_terms(pod, other, node, 1));
        } else {
            snapshot.pods().for_each(|(other, node)| scorer.score_terms(pod, other, node, 1));
        }
        scorer
    }

    pub fn count(&mut self, pod: &Pod, other: &Pod, node: &NodeState, by: i64) {
        self.spread.count(pod, other, node, by);
        self.score_terms(pod, other, node, by);
    }

    /// For a node whose pods have changed.
    pub fn forget(&mut self, slot: usize) {
        self.node_scores[slot] = None;
    }

    /// The nodes are given by their slots.
    pub fn score(&mut self, snapshot: &Snapshot, pod: &Pod, slots: &[usize]) -> Vec<i64> {
        let assumed = scoring_requests(&pod.spec);
        if std::mem::replace(&mut self.assumed, assumed) != assumed {
            self.node_scores.fill(None);
        }
        let scores = |slot: &usize| {
            *self.node_scores[*slot]
                .get_or_insert_with(|| NodeScores::of(&self.profile, snapshot.at(*slot), pod, assumed))
        };
        let node_scores: Vec<NodeScores> = slots.iter().map(scores).collect();
        let each = |measure: fn(&NodeScores) -> i64| node_scores.iter().map(measure).collect::<Vec<_>>();
        let mut totals = each(|scores| scores.resources);
        let mut add = |plugin: Plugin, sign: i64, scores: Vec<i64>| {
            let weight = sign * self.profile.weight(plugin);
            totals.iter_mut().zip(scores).for_each(|(total, score)| *total += weight * score);
        };
        // Every node would get 100 more; only the differences matter.
        add(Plugin::TaintToleration, -1, share_of_highest(each(|scores| scores.intolerable_taints)));
        if !(pod.spec.affinity.node_affinity.preferred.is_empty() && self.profile.added_preferences.is_empty()) {
            add(Plugin::NodeAffinity, 1, share_of_highest(each(|scores| scores.node_affinity)));
        }
        add(Plugin::PodTopologySpread, 1, self.spread.score(slots));
        if !self.topology_scores.is_empty() {
            let topology_scores = slots.iter().map(|slot| self.topology_scores.around(snapshot.at(*slot)));
            add(Plugin::InterPodAffinity, 1, from_worst_to_best(topology_scores.collect()));
        }
        totals
    }

    fn score_terms(&mut self, pod: &Pod, other: &Pod, node: &NodeState, by: i64) {
        if self.profile.ignores_preferred_terms_of_existing_pods && !has_preferred_terms(pod) {
            return;
        }
        for (holder, subject) in [(pod, other), (other, pod)] {
            let affinity = &holder.spec.affinity;
            for (terms, sign) in [(&affinity.pod_affinity.preferred, by), (&affinity.pod_anti_affinity.preferred, -by)]
            {
                for preferred in terms {
                    let term = &preferred.pod_affinity_term;
                    if term_selects(term, holder, subject, &self.namespaces) {
                        self.topology_scores.add(&term.topology_key, node, sign * i64::from(preferred.weight));
                    }
                }
            }
        }
        for term in &other.spec.affinity.pod_affinity.required {
            if term_selects(term, other, pod, &self.namespaces) {
                self.topology_scores.add(&term.topology_key, node, by * self.profile.hard_pod_affinity_weight);
            }
        }
    }
}

fn has_preferred_terms(pod: &Pod) -> bool {
    let affinity = &pod.spec.affinity;
    !(affinity.pod_affinity.preferred.is_empty() && affinity.pod_anti_affinity.preferred.is_empty())
}

fn intolerable_taints(node: &NodeState, pod: &Pod) -> i64 {
    let taints = if node.is_open() { [].iter() } else { node.node().spec.taints.iter() };
    taints.map(|taint| i64::from(!taint.repels() && !taint.is_tolerated_by(&pod.spec.tolerations))).sum()
}

fn node_affinity(profile: &Profile, node: &NodeState, pod: &Pod) -> i64 {
    let terms = pod.spec.affinity.node_affinity.preferred.iter().chain(&profile.added_preferences);
    terms.filter(|term| term.preference.matches(node.name(), node.labels())).map(|term| i64::from(term.weight)).sum()
}

fn share_of_highest(mut amounts: Vec<i64>) -> Vec<i64> {
    if let Some(highest) = amounts.iter().copied().max().filter(|highest| *highest > 0) {
        amounts.iter_mut().for_each(|amount| *amount = 100 * *amount / highest);
    }
    amounts
}

fn from_worst_to_best(amounts: Vec<i64>) -> Vec<i64> {
    let worst = amounts.iter().copied().min().unwrap_or_default();
    let range = amounts.iter().map(|amount| amount - worst).max().unwrap_or_default().max(1);
    amounts.into_iter().map(|amount| (100.0 * ((amount - worst) as f64 / range as f64)) as i64).collect()
}
