//! How many new nodes of one kind some pods need.
//!
//! Follows the `BinpackingNodeEstimator`'s `Estimate` in `estimator/binpacking_estimator.go`.

use std::{collections::BTreeSet, sync::Arc};

use towtank_fit::{PreFilterState, Rejection, Snapshot};
use towtank_objects::{HOSTNAME_LABEL, Pod};

use crate::{
    hinting_simulator::{HintingSimulator, put},
    template::TemplateNodeInfo,
};

/// First fit, largest pods first. `groups` hold like pods, and only pods that an empty node accepts.
pub(crate) fn estimate(
    snapshot: &Snapshot,
    template: &TemplateNodeInfo,
    groups: &[&[Arc<Pod>]],
    most_nodes: u32,
) -> (u32, Vec<Arc<Pod>>) {
    let size = template.state.allocatable();
    let share = |amount: i64, of: i64| if of > 0 { amount as f64 / of as f64 } else { 0.0 };
    let bulk = |pod: &Pod| share(pod.requests().cpu, size.cpu) + share(pod.requests().memory, size.memory);
    let mut groups = groups.to_vec();
    groups.sort_by(|a, b| bulk(&b[0]).total_cmp(&bulk(&a[0])));

    let mut packing = Packing { trial: snapshot.clone(), ..Packing::default() };
    for pods in groups {
        let rest = packing.fill_opened(pods);
        packing.open_more(rest, template, most_nodes as usize);
    }
    (packing.used.len() as u32, packing.placed)
}

#[derive(Default)]
struct Packing {
    trial: Snapshot,
    simulator: HintingSimulator,
    /// Nodes are known by their slots.
    opened: BTreeSet<usize>,
    newest: Option<usize>,
    used: BTreeSet<usize>,
    placed: Vec<Arc<Pod>>,
    is_at_limit: bool,
}

impl Packing {
    fn record(&mut self, pod: &Arc<Pod>, slot: usize) {
        self.used.insert(slot);
        self.placed.push(pod.clone());
    }

    /// Gives the pods that are left.
    fn fill_opened<'a>(&mut self, mut pods: &'a [Arc<Pod>]) -> &'a [Arc<Pod>] {
        let mut probe = PreFilterState::new(&self.trial, &pods[0]);
        while let Some((pod, rest)) = pods.split_first()
            && let Some(slot) =
                self.simulator.place(&mut self.trial, &mut probe, pod, &|node| self.opened.contains(&node.slot()))
        {
            self.record(pod, slot);
            pods = rest;
        }
        pods
    }

    fn open_more(&mut self, pods: &[Arc<Pod>], template: &TemplateNodeInfo, most_nodes: usize) {
        let Some(first) = pods.first().filter(|_| !self.is_at_limit) else { return };
        let mut probe = PreFilterState::new(&self.trial, first);
        for pod in pods {
            if self.place_without_opening(&mut probe, pod) {
                continue;
            }
            // Another node like an empty one would be no better.
            if self.newest.is_some_and(|slot| !self.used.contains(&slot)) {
                return;
            }
            if self.opened.len() >= most_nodes {
                self.is_at_limit = true;
                return;
            }
            let name = template.add_to(&mut self.trial, &format!("e-{}", self.opened.len()));
            self.newest = self.trial.node(&name).map(|node| node.slot());
            self.opened.extend(self.newest);
            probe = PreFilterState::new(&self.trial, first);
            if !matches!(self.try_newest(&mut probe, pod), Some(Ok(()))) {
                return;
            }
        }
    }

    fn place_without_opening(&mut self, probe: &mut PreFilterState, pod: &Arc<Pod>) -> bool {
        let spreads_by_node =
            || pod.spec.topology_spread_constraints.iter().any(|rule| rule.topology_key == HOSTNAME_LABEL);
        match self.try_newest(probe, pod) {
            Some(Ok(())) => true,
            // The newest node has raised the minimum, so an older one may now take the pod.
            Some(Err(Rejection::PodTopologySpread)) if spreads_by_node() => {
                let newest = self.newest;
                let slot = self.simulator.place(&mut self.trial, probe, pod, &|node| Some(node.slot()) != newest);
                slot.inspect(|slot| self.record(pod, *slot)).is_some()
            }
            _ => false,
        }
    }

    fn try_newest(&mut self, probe: &mut PreFilterState, pod: &Arc<Pod>) -> Option<Result<(), Rejection>> {
        let slot = self.newest?;
        probe.aim_at(&self.trial, pod);
        let verdict = probe.check(self.trial.slots()[slot].as_ref()?);
        if verdict.is_ok() {
            put(&mut self.trial, probe, pod, slot);
            self.record(pod, slot);
        }
        Some(verdict)
    }
}
