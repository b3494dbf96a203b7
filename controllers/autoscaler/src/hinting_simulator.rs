//! Putting pods on the nodes of a simulation.
//!
//! Follows `TrySchedulePods` in `simulator/scheduling/hinting_simulator.go`.

use std::{ops::Range, sync::Arc};

use towtank_fit::{Member, NodeState, PreFilterState, Snapshot, Stretch, stretches};
use towtank_objects::Pod;
use towtank_runtime::{Lookup, View, fingerprint};

use crate::verdict::PodVerdict;

/// As upstream, it tries a pod's last place first, and otherwise goes round the nodes from where it last stopped.
#[derive(Default)]
pub(crate) struct HintingSimulator {
    next_slot: usize,
    /// How many pods of each UID it has placed, by its fingerprint. Those of a ProvisioningRequest's pod set share one.
    placed: Lookup<u64, usize>,
    /// The slot where the nth pod of a UID went.
    hints: Lookup<(u64, usize), usize>,
    earlier_hints: Lookup<(u64, usize), usize>,
}

impl HintingSimulator {
    /// Every loop starts at the first node, so that one which finds nothing changed decides nothing new.
    pub fn start_loop(&mut self) {
        std::mem::swap(&mut self.earlier_hints, &mut self.hints);
        self.hints.clear();
        self.placed.clear();
        self.next_slot = 0;
    }

    /// The slot where the pod has gone in this loop.
    pub fn slot_of(&self, pod: &Pod) -> Option<usize> {
        self.hints.get(&(fingerprint(pod.uid()), 0)).copied()
    }

    /// Gives the pods that found a place, and those that did not.
    ///
    /// The second leave out a herd's pod if another has been given since a pod last found a place.
    pub fn try_schedule_backlog(
        &mut self,
        snapshot: &mut Snapshot,
        line: &[Member<PodVerdict>],
        loose: &[Arc<Pod>],
    ) -> (Vec<Arc<Pod>>, Vec<Arc<Pod>>) {
        let (mut placed, mut left) = (Vec::new(), Vec::new());
        // By herd, how many pods had been placed when it last failed.
        let mut failed_at = Lookup::<u64, usize>::default();
        for stretch in stretches(line, &Vec::from_iter(loose.iter().map(|pod| &**pod))) {
            match stretch {
                Stretch::Loose(range) => {
                    let pods = &loose[range];
                    let refused = self.try_schedule_pods(snapshot, pods, &|_| true);
                    let mut unplaced = refused.iter().peekable();
                    let is_placed = |pod: &&Arc<Pod>| unplaced.next_if(|it| Arc::ptr_eq(it, pod)).is_none();
                    placed.extend(pods.iter().filter(is_placed).cloned());
                    left.extend(refused);
                }
                Stretch::Herded(range) => {
                    for Member { pod, herd } in &line[range] {
                        if failed_at.get(&herd.id) == Some(&placed.len()) {
                            break;
                        }
                        let mut probe = PreFilterState::new(snapshot, pod);
                        if self.place(snapshot, &mut probe, pod, &|_| true).is_some() {
                            placed.push(pod.clone());
                        } else {
                            failed_at.insert(herd.id, placed.len());
                            left.push(pod.clone());
                        }
                    }
                }
            }
        }
        (placed, left)
    }

    /// Gives the pods that found no place.
    pub fn try_schedule_pods(
        &mut self,
        snapshot: &mut Snapshot,
        pods: &[Arc<Pod>],
        allowed: &dyn Fn(&NodeState) -> bool,
    ) -> Vec<Arc<Pod>> {
        let (mut left, mut rest) = (Vec::new(), pods);
        while let Some(first) = rest.first() {
            let mut probe = PreFilterState::new(snapshot, first);
            let alike = rest.iter().take_while(|pod| Arc::ptr_eq(pod, first) || probe.suits(pod)).count().max(1);
            let placed =
                rest[..alike].iter().take_while(|pod| self.place(snapshot, &mut probe, pod, allowed).is_some()).count();
            left.extend_from_slice(&rest[placed..alike]);
            rest = &rest[alike..];
        }
        left
    }

    /// Gives the slot of the node that took the pod. The probe must suit it.
    pub fn place(
        &mut self,
        snapshot: &mut Snapshot,
        probe: &mut PreFilterState,
        pod: &Arc<Pod>,
        allowed: &dyn Fn(&NodeState) -> bool,
    ) -> Option<usize> {
        probe.aim_at(snapshot, pod);
        let (slots, gauges) = (snapshot.slots(), snapshot.usages());
        let has_room = |slot: &usize| gauges.get(*slot).is_some_and(|gauge| probe.may_fit(gauge));
        let takes_it = |slot: &usize| {
            let is_cordoned = |node: &NodeState| !node.is_open() && node.node().spec.unschedulable;
            slots[*slot].as_ref().is_some_and(|node| allowed(node) && !is_cordoned(node) && probe.check(node).is_ok())
        };
        let uid = fingerprint(pod.uid());
        let nth = self.placed.get(&uid).copied().unwrap_or_default();
        let hinted = self.earlier_hints.get(&(uid, nth)).copied().filter(has_room).filter(takes_it);
        let start = self.next_slot.min(slots.len());
        let search = |among: Range<usize>| among.filter(has_room).find(takes_it);
        let slot = hinted.or_else(|| search(start..slots.len())).or_else(|| search(0..start))?;
        if hinted.is_none() {
            self.next_slot = slot + 1;
        }
        self.placed.insert(uid, nth + 1);
        self.hints.insert((uid, nth), slot);
        put(snapshot, probe, pod, slot);
        Some(slot)
    }
}

/// Checks nothing, and keeps the `PreFilterState` right.
pub(crate) fn put(snapshot: &mut Snapshot, probe: &mut PreFilterState, pod: &Arc<Pod>, slot: usize) {
    if let Some(state) = &snapshot.slots()[slot] {
        probe.count(pod, state, 1);
        snapshot.reserve_claims(slot, pod);
        snapshot.add_pod_at(slot, pod.clone());
    }
}

#[cfg(test)]
mod tests {
    use towtank_fit::{Answer, Backlog};
    use towtank_runtime::{Change, json::json};

    use super::*;
    use crate::testing::{node, pod};

    #[test]
    fn herds_are_placed_as_their_pods_would_be_one_by_one() {
        let mut spared = 0;
        for seed in 0..30 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let nodes = ["a", "b", "c"].map(|name| {
                let mut node = towtank_objects::Node::clone(&node(name, "4"));
                node.metadata.labels = serde::Deserialize::deserialize(&json!({"host": name})).unwrap();
                Arc::new(node)
            });
            let (snapshot, mut backlog) = (Snapshot::new(&nodes, &[], &[]), Backlog::<PodVerdict>::default());
            let mut pods = Vec::new();
            for index in 0..40 {
                let term = json!({"topologyKey": "host", "labelSelector": {"matchLabels": {"app": "a"}}});
                let kind = ["podAffinity", "podAntiAffinity"][rng.usize(..2)];
                let terms = Vec::from_iter((rng.u8(..4) == 0).then_some(term));
                let affinity = json!({kind: {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
                let labels = json!({"app": (["a", "b", "b"][rng.usize(..3)]), "job": index.to_string()});
                let changes =
                    json!({"metadata": {"labels": labels}, "spec": {"affinity": affinity, "priority": rng.i32(0..2)}});
                pods.push(pod(&format!("pod-{index}"), ["1", "3"][rng.usize(..2)], changes));
                backlog.see_pod(&Change { old: None, new: pods.last().cloned() }, |_| true);
            }
            for pod in pods.iter().filter(|_| rng.u8(..5) > 0) {
                backlog.settle(&snapshot, pod, &PodVerdict::MaxNodesTotalReached(3));
            }
            let mut loose = Vec::from_iter(backlog.loose().cloned());
            [&mut pods, &mut loose].into_iter().for_each(|pods| pods.sort_by(|a, b| PodVerdict::order(a, b)));

            let [mut quick, mut plain] = [(); 2].map(|()| HintingSimulator::default());
            let (placed, few) = quick.try_schedule_backlog(&mut snapshot.clone(), backlog.line(), &loose);
            let all = plain.try_schedule_pods(&mut snapshot.clone(), &pods, &|_| true);
            let places = |simulator: &HintingSimulator| Vec::from_iter(pods.iter().map(|pod| simulator.slot_of(pod)));
            assert_eq!((places(&quick), placed.len()), (places(&plain), pods.len() - all.len()), "seed {seed}");
            let mut kin_of = |pod: &Arc<Pod>| backlog.kinship.kin_of(&snapshot, pod);
            let kins = Vec::from_iter(few.iter().map(&mut kin_of));
            assert!(all.iter().all(|pod| kins.contains(&kin_of(pod))), "seed {seed}");
            spared += all.len() - few.len();
        }
        assert!(spared > 100, "only {spared} attempts were spared");
    }
}
