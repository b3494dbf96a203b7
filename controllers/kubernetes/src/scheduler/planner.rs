//! Where a pod goes, or why it goes nowhere. Nothing here talks to the API server.
//!
//! Upstream: `schedulePod` and `numFeasibleNodesToFind` in `pkg/scheduler/schedule_one.go`. Above 100 nodes only a
//! sample is scored, so the best node can be missed.

use std::{collections::BTreeMap, sync::Arc};

use towtank_fit::devices::{DeviceRejection, Devices};
use towtank_fit::{
    Kinship, NamespaceLabels, NodeState, Plugin, PreFilterState, Rejection, Rejections, Snapshot, SpreadRule,
};
use towtank_objects::{Namespace, Node, Pod, PodDisruptionBudget};
use towtank_runtime::{LabelSelector, View};

use super::{
    fit_error::{FitError, NO_NODES, Nomination},
    node_tree::NodeTree,
    preempt,
    profile::Profile,
    refusals::{Reads, Refusal, Refusals, Toll, Trial},
    score::Scorer,
};

/// How many kinds of pod stay prepared. Replicas arrive together, so a few are enough.
const PREPARED: usize = 8;

/// Pods that wait for victims to leave, by node. They hold their room against equal and lower priorities.
#[derive(Default)]
pub struct Nominator(BTreeMap<String, Vec<Arc<Pod>>>);

impl Nominator {
    pub fn on(&self, node: &str) -> &[Arc<Pod>] {
        self.0.get(node).map_or(&[], Vec::as_slice)
    }

    /// The pod must fit both with the nominees, who may come, and without them, as they may not.
    pub fn check(&self, state: &mut PreFilterState, pod: &Pod, node: &NodeState) -> Result<(), Rejection> {
        if self.0.is_empty() {
            return state.check(node);
        }
        let outranks = |nominee: &&Arc<Pod>| nominee.priority() >= pod.priority() && nominee.uid() != pod.uid();
        let ahead = self.on(node.name()).iter().filter(outranks);
        if ahead.clone().next().is_some() {
            let mut crowded = node.clone();
            for nominee in ahead.clone() {
                crowded.add(nominee.clone());
                state.count(nominee, node, 1);
            }
            let answer = state.check(&crowded);
            ahead.for_each(|nominee| state.count(nominee, node, -1));
            answer?;
        }
        state.check(node)
    }
}

/// What is kept up to date for one kind of pod, so that the next of its kind costs no pass over all pods.
struct Prepared {
    profile: Arc<Profile>,
    state: PreFilterState,
    default_selector: LabelSelector,
    /// By slot. A search of hundreds of nodes then fetches only those that have changed.
    passes_node_filters: Vec<Option<bool>>,
    scorer: Option<Scorer>,
}

impl Prepared {
    fn forget(&mut self, node: &NodeState) {
        self.passes_node_filters[node.slot()] = None;
        self.scorer.iter_mut().for_each(|scorer| scorer.forget(node.slot()));
    }
}

pub struct Planner {
    snapshot: Snapshot,
    tree: NodeTree,
    nominees: Nominator,
    nominated_to: BTreeMap<String, String>,
    /// How many placed pods have each priority.
    priorities: BTreeMap<i32, usize>,
    /// The one used last is last.
    prepared: Vec<Prepared>,
    refusals: Refusals,
    pub kinship: Kinship,
    next_slot: usize,
    rng: fastrand::Rng,
}

impl Planner {
    pub fn new(rng: fastrand::Rng) -> Self {
        let (snapshot, tree, nominees, nominated_to, priorities, prepared, refusals, kinship) = Default::default();
        Self { snapshot, tree, nominees, nominated_to, priorities, prepared, refusals, kinship, next_slot: 0, rng }
    }

    pub fn namespaces(&self) -> &NamespaceLabels {
        self.snapshot.namespaces()
    }

    pub fn set_namespaces(&mut self, namespaces: &[Arc<Namespace>]) {
        self.snapshot.set_namespaces(namespaces);
        self.forget_all();
    }

    pub fn set_storage(&mut self, storage: Arc<towtank_objects::Storage>) {
        self.snapshot.set_storage(storage);
        self.prepared.retain(|prepared| prepared.state.volumes().is_none());
        self.refusals.forget_volumes();
    }

    /// What the pod that was placed last still needs on its node, if anything.
    pub fn pod_volumes(&self, node: &str) -> Option<towtank_fit::PodVolumes> {
        let volumes = self.prepared.last()?.state.volumes()?.pod_volumes(self.snapshot.node(node)?);
        (!volumes.is_empty()).then_some(volumes)
    }

    pub fn devices(&self) -> Option<&Devices> {
        self.snapshot.devices.as_ref()
    }

    pub fn devices_mut(&mut self) -> &mut Option<Devices> {
        self.forget_claims();
        &mut self.snapshot.devices
    }

    /// Gives the claims that this changes, as they were.
    pub fn reserve_claims(&mut self, pod: &Pod, node: &str) -> Vec<Arc<towtank_objects::ResourceClaim>> {
        self.forget_claims();
        self.snapshot.slot_of(node).map(|slot| self.snapshot.reserve_claims(slot, pod)).unwrap_or_default()
    }

    fn forget_claims(&mut self) {
        self.prepared.retain(|prepared| prepared.state.pod().spec.resource_claims.is_empty());
        self.refusals.forget_claims();
    }

    fn forget_all(&mut self) {
        self.prepared.clear();
        self.refusals.forget();
    }

    pub fn set_node(&mut self, node: &Arc<Node>) {
        let old = self.snapshot.node(node.name()).map(|old| old.node().clone());
        self.snapshot.set_node(node.clone());
        if let Some(slot) = self.snapshot.slot_of(node.name()) {
            self.tree.update(slot, old.as_deref(), Some(node));
        }
        self.forget_all();
    }

    pub fn remove_node(&mut self, name: &str) {
        self.forget_all();
        if let Some(node) = self.snapshot.remove_node(name) {
            self.tree.update(node.slot(), Some(node.node()), None);
            node.pods().iter().for_each(|pod| self.count(name, pod, -1));
        }
    }

    pub fn add_pod(&mut self, node: &str, pod: &Arc<Pod>) {
        if self.snapshot.add_pod(node, pod.clone()) {
            self.count(node, pod, 1);
        }
    }

    pub fn remove_pod(&mut self, node: &str, pod: &Pod) {
        if let Some(held) = self.snapshot.remove_pod(node, pod) {
            self.count(node, &held, -1);
        }
    }

    /// Takes a newer copy of a bound pod whose labels and requests are unchanged.
    pub fn refresh_pod(&mut self, pod: &Arc<Pod>) {
        let node = &pod.spec.node_name;
        if let Some(held) = self.snapshot.remove_pod(node, pod) {
            self.snapshot.add_pod(node, pod.clone());
            if held.is_deleting() != pod.is_deleting() {
                self.count(node, &held, -1);
                self.count(node, pod, 1);
            } else if let Some(node) = self.snapshot.node(node) {
                self.prepared.iter_mut().for_each(|prepared| prepared.forget(node));
            }
        }
    }

    /// Gives the node that the pod was nominated to before.
    pub fn nominate(&mut self, pod: &Arc<Pod>, node: Option<&str>) -> Option<String> {
        let before = self.nominated_to.remove(pod.uid());
        if let Some(before) = &before {
            self.nominees.0.entry(before.clone()).or_default().retain(|nominee| nominee.uid() != pod.uid());
            self.nominees.0.retain(|_, nominees| !nominees.is_empty());
        }
        if let Some(node) = node {
            self.nominated_to.insert(pod.uid().to_owned(), node.to_owned());
            self.nominees.0.entry(node.to_owned()).or_default().push(pod.clone());
        }
        if before.as_deref() != node {
            self.refusals.forget();
        }
        before
    }

    /// Chooses a node and counts the pod as being there, or else says why not and nominates it where it can preempt.
    pub fn place(
        &mut self,
        profile: &Arc<Profile>,
        pod: &Arc<Pod>,
        default_selector: LabelSelector,
        budgets: &[Arc<PodDisruptionBudget>],
    ) -> Result<String, Arc<Refusal>> {
        let seen = profile.with_default_constraints(pod, &default_selector);
        let mut prepared = self.take_prepared(profile, &seen, default_selector.clone());
        let trial = Trial {
            is_ordinary: !self.nominated_to.contains_key(pod.uid()) && preempt::is_allowed(pod),
            reads: Reads { storage: prepared.state.volumes().is_some(), devices: !pod.spec.resource_claims.is_empty() },
            has_twins: prepared.state.claims().is_none_or(|claims| claims.suits(pod)),
            default_selector,
            pod: seen,
        };
        let outcome = match self.refusals.take_recent(&trial, &prepared.state) {
            Some(fit_error) => Err((fit_error, None)),
            None => self.search(&mut prepared, &trial.pod, budgets).map_err(|(error, toll)| (error, Some(toll))),
        };
        self.prepared.push(prepared);
        let decision = outcome.map_err(|(fit_error, toll)| {
            let kin = self.kinship.kin_of(&self.snapshot, &trial.pod);
            let has_twins = trial.has_twins && !fit_error.is_error;
            self.refusals.add(Trial { has_twins, ..trial }, kin, fit_error, toll)
        });
        match decision.as_ref().map_err(|refusal| &refusal.fit_error.nomination) {
            Ok(node) => {
                self.nominate(pod, None);
                self.add_pod(node, pod);
            }
            Err(Nomination::Keep) => {}
            Err(Nomination::Clear) => drop(self.nominate(pod, None)),
            Err(Nomination::Set(preemption)) => {
                preemption.outranked.iter().for_each(|outranked| drop(self.nominate(outranked, None)));
                self.nominate(pod, Some(&preemption.node));
            }
        }
        decision
    }

    /// Does what [`Self::place`] would for a pod that has not changed, if that is known to refuse it as before.
    pub fn refuses_again(&mut self, refusal: &Arc<Refusal>) -> bool {
        let Some(Toll { steps, places, drawn_among }) = self.refusals.repeat(refusal) else { return false };
        if places > 0 {
            self.next_slot = (self.next_slot + steps) % places;
        }
        if drawn_among > 0 {
            self.rng.usize(..drawn_among);
        }
        true
    }

    fn search(
        &mut self,
        prepared: &mut Prepared,
        pod: &Arc<Pod>,
        budgets: &[Arc<PodDisruptionBudget>],
    ) -> Result<String, (Arc<FitError>, Toll)> {
        self.choose(prepared, pod).map_err(|(rejected, places)| {
            let before = self.rng.clone();
            let fit_error = self.explain(&prepared.profile, &mut prepared.state, pod, &rejected, budgets);
            let helped = rejected.iter().filter(|(_, rejection)| rejection.preemption_can_help());
            let drawn_among = if self.rng == before { 0 } else { helped.count() };
            (Arc::new(fit_error), Toll { steps: rejected.len(), places, drawn_among })
        })
    }

    fn take_prepared(&mut self, profile: &Arc<Profile>, pod: &Arc<Pod>, default_selector: LabelSelector) -> Prepared {
        match self.prepared.iter().rposition(|prepared| {
            Arc::ptr_eq(&prepared.profile, profile)
                && prepared.default_selector == default_selector
                && prepared.state.suits(pod)
        }) {
            Some(index) => self.prepared.remove(index),
            None => {
                self.prepared.drain(..self.prepared.len().saturating_sub(PREPARED - 1));
                let passes_node_filters = vec![None; self.snapshot.slots().len()];
                Prepared {
                    profile: profile.clone(),
                    state: PreFilterState::with(&self.snapshot, pod, &profile.filters),
                    default_selector,
                    passes_node_filters,
                    scorer: None,
                }
            }
        }
    }

    /// The error has the slot and answer of each node that was tried, and how many places the search goes round.
    fn choose(&mut self, prepared: &mut Prepared, pod: &Arc<Pod>) -> Result<String, (Vec<(usize, Rejection)>, usize)> {
        let (snapshot, nominees) = (&self.snapshot, &self.nominees);
        let nominated = self.nominated_to.get(pod.uid()).and_then(|node| snapshot.node(node));
        if let Some(node) = nominated.filter(|node| nominees.check(&mut prepared.state, pod, node).is_ok()) {
            return Ok(node.name().to_owned());
        }
        let slot_of = |name: &String| snapshot.node(name).map(|node| node.slot());
        let named: Option<Vec<_>> = prepared.state.named_nodes().map(|names| names.iter().map(slot_of).collect());
        let wanted = prepared.profile.num_feasible_nodes_to_find(snapshot.len());
        // A search that reaches every node may take them in any order.
        let by_zone = if named.is_none() && wanted < snapshot.len() { self.tree.list() } else { None };
        let all = by_zone.map_or(snapshot.slots().len(), <[usize]>::len);
        let count = named.as_ref().map_or(all, Vec::len);
        let slot_at = |at: usize| named.as_ref().map_or(Some(by_zone.map_or(at, |slots| slots[at])), |named| named[at]);
        let start = self.next_slot % count.max(1);
        let needs_inter_pod_filters = prepared.state.needs_inter_pod_filters() || !nominees.0.is_empty();
        let (mut feasible, mut rejected) = (Vec::new(), Vec::new());
        for slot in (start..count).chain(0..start).filter_map(slot_at) {
            let (Some(node), state) = (&snapshot.slots()[slot], &mut prepared.state) else { continue };
            let fits = state.may_fit(&snapshot.usages()[slot])
                && *prepared.passes_node_filters[slot].get_or_insert_with(|| state.passes_node_filters(node))
                && (!needs_inter_pod_filters || nominees.check(state, pod, node).is_ok());
            if fits { &mut feasible } else { &mut rejected }.push(slot);
            if feasible.len() == wanted {
                break;
            }
        }
        self.next_slot = (self.next_slot + feasible.len() + rejected.len()) % all.max(1);
        let chosen = match feasible[..] {
            _ if prepared.state.claims().is_some_and(|claims| claims.error().is_some()) => {
                return Err((Vec::new(), all));
            }
            [] => {
                let why =
                    |slot: usize| Some((slot, nominees.check(&mut prepared.state, pod, snapshot.at(slot)).err()?));
                return Err((rejected.into_iter().filter_map(why).collect(), all.max(1)));
            }
            [only] => only,
            _ => {
                let scorer = prepared
                    .scorer
                    .get_or_insert_with(|| Scorer::new(&prepared.profile, snapshot, pod, &prepared.default_selector));
                let scores = scorer.score(snapshot, pod, &feasible);
                let best = scores.iter().max();
                let tied: Vec<usize> = (0..scores.len()).filter(|index| scores.get(*index) == best).collect();
                feasible[tied[self.rng.usize(..tied.len())]]
            }
        };
        Ok(snapshot.at(chosen).name().to_owned())
    }

    fn explain(
        &mut self,
        profile: &Profile,
        state: &mut PreFilterState,
        pod: &Pod,
        rejected: &[(usize, Rejection)],
        budgets: &[Arc<PodDisruptionBudget>],
    ) -> FitError {
        let (total, mut rejections) = (self.snapshot.len(), Rejections::default());
        let volumes = state.volumes().map(|volumes| volumes.holds(&self.snapshot, rejected)).unwrap_or_default();
        if total == 0 {
            return FitError {
                summary: NO_NODES.into(),
                volumes,
                claims: state.claims().cloned(),
                ..FitError::default()
            };
        }
        let claims = state.claims().cloned();
        if let Some(error) = claims.as_ref().and_then(|claims| claims.error()) {
            let summary = format!("running \"DynamicResources\" filter plugin: {error}");
            rejections.add(Rejection::DynamicResources(DeviceRejection::Faulty), total);
            return FitError { rejections, summary, claims, is_error: true, ..FitError::default() };
        }
        rejected.chunk_by(|a, b| a.1 == b.1).for_each(|run| rejections.add(run[0].1, run.len()));
        rejections.add(Rejection::NodeAffinityPreFilter, total - rejected.len());
        let reasons = match state.named_nodes() {
            Some(named) if named.is_empty() => "pod affinity terms conflict".to_owned(),
            _ if let Some(claim) = state.unusable_claim() => claim.to_string(),
            _ if let Some(fault) = claims.as_ref().and_then(|claims| claims.fault()) => fault.to_string(),
            _ => rejections.summary(pod, &[]),
        };
        // `DynamicResources` then fails for want of its own state, which ends the steps after the filters.
        if state.unusable_claim().is_some() && profile.post_filters.contains(&Plugin::DynamicResources) {
            let (summary, no_deallocation) = (format!("0/{total} nodes are available: {reasons}"), Some("not found"));
            return FitError { rejections, summary, no_deallocation, volumes, ..FitError::default() };
        }
        let deallocates = profile.post_filters.contains(&Plugin::DynamicResources);
        let to_deallocate = claims.as_ref().filter(|_| deallocates).and_then(|it| it.to_deallocate(pod)).cloned();
        let no_deallocation = deallocates.then_some(match &claims {
            _ if to_deallocate.is_some() => "deallocation of ResourceClaim completed",
            Some(claims) if claims.fault().is_none() => "still not schedulable",
            _ => "no new claims to deallocate",
        });
        let claims = claims.filter(|_| rejections.iter().any(|(it, _)| matches!(it, Rejection::DynamicResources(_))));
        let potential_nodes = rejected.iter().filter(|(_, rejection)| rejection.preemption_can_help());
        let search = preempt::Search {
            profile,
            pod,
            potential_nodes: potential_nodes.filter_map(|(slot, _)| self.snapshot.slots()[*slot].as_deref()).collect(),
            total,
            nominated_to: self.nominated_to.get(pod.uid()).map(String::as_str),
            any_lower_priority: self.priorities.range(..pod.priority()).next().is_some(),
            nominees: &self.nominees,
            budgets,
        };
        let (nomination, no_preemption) = match search.ineligibility() {
            _ if !profile.post_filters.contains(&Plugin::DefaultPreemption) => (Nomination::Keep, None),
            Some(ineligibility) => (Nomination::Keep, Some(ineligibility.to_owned())),
            None => match search.run(state, &mut self.rng) {
                Ok(preemption) => (Nomination::Set(preemption), None),
                Err(reasons) => (Nomination::Clear, Some(format!("0/{total} nodes are available: {reasons}"))),
            },
        };
        FitError {
            rejections,
            summary: format!("0/{total} nodes are available: {reasons}"),
            no_preemption,
            nomination,
            no_deallocation,
            claims,
            to_deallocate,
            is_error: false,
            spread_rules: SpreadRule::all(pod, "DoNotSchedule"),
            volumes,
        }
    }

    fn count(&mut self, node: &str, pod: &Pod, by: i64) {
        let peers = self.priorities.entry(pod.priority()).or_default();
        *peers = peers.saturating_add_signed(by as isize);
        if *peers == 0 {
            self.priorities.remove(&pod.priority());
        }
        let Some(node) = self.snapshot.node(node) else { return };
        self.refusals.forget();
        for prepared in &mut self.prepared {
            prepared.forget(node);
            prepared.state.count(pod, node, by);
            if let Some(scorer) = &mut prepared.scorer {
                scorer.count(prepared.state.pod(), pod, node, by);
            }
        }
    }
}
