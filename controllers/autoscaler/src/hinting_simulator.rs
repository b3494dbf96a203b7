//! Putting pods on the nodes of a simulation.
//!
//! Follows `TrySchedulePods` in `simulator/scheduling/hinting_simulator.go`.

use std::{ops::Range, sync::Arc};

use towtank_fit::{NodeState, PreFilterState, Snapshot};
use towtank_objects::Pod;
use towtank_runtime::{Lookup, View, fingerprint};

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
