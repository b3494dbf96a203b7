//! Which nodes the cluster can do without, and what keeps each of the others.
//!
//! Follows `categorizeNodes`, `unneededNodesLimit` and `NodesToDelete` in `core/scaledown/planner/planner.go`,
//! `FilterOutUnremovable` in `core/scaledown/eligibility/eligibility.go`, `RemovableAt` in
//! `core/scaledown/unneeded/nodes.go`, and `SimulateNodeRemoval` in `simulator/cluster.go`. Only a node that fails the
//! simulation sits out `unremovable-node-recheck-timeout`, so a newer node can outlast an older one.

mod drainability;
mod utilization;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use towtank_fit::{NodeState, NodeUsage, Snapshot};
use towtank_objects::{Affinity, NO_SCHEDULE, Node, Pod, Taint};
use towtank_runtime::{GoDuration, Timestamp, View, elapsed, json::Text};

pub(crate) use self::{
    drainability::{BlockingPod, BlockingPodReason, DrainabilityRules, Owner},
    utilization::Utilization,
};
use crate::{
    Config,
    cluster::{Cluster, Facts, Readiness, TO_BE_DELETED_TAINT},
    happening::AutoscalerHappening,
    hinting_simulator::HintingSimulator,
    limits::ResourcesLeft,
    now::Now,
    pools::{NodeGroup, Policy},
};

#[derive(Default)]
pub(crate) struct Planner {
    pub unneeded: BTreeMap<Text, Unneeded>,
    blocked: BTreeMap<Text, RecentlyUnremovable>,
    simulator: HintingSimulator,
    /// Kept only so that the next is cheap to make.
    trial: Snapshot,
}

#[derive(Clone)]
pub(crate) struct Unneeded {
    pub node: Arc<Node>,
    pub pool: usize,
    pub since: Timestamp,
    pub utilization: Utilization,
    pub moving: Vec<Arc<Pod>>,
    is_ready: bool,
    /// How long it must be unneeded.
    pub grace: GoDuration,
    /// Its pods cannot all go at once within their budgets.
    is_risky: bool,
}

/// A node that could not be drained is left alone for a while.
struct RecentlyUnremovable {
    blocking: Arc<BlockingPod>,
    /// The loop that looks at it again.
    due: Timestamp,
    /// Whether anything has changed since it was looked at. If not, that loop and its successors can be slept through.
    is_stale: bool,
}

/// Why a node of an autoscaled pool is still there.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum UnremovableReason {
    NodeGroupMinSizeReached,
    /// The flag, and when its delay ends.
    ScaleDownInCooldown((&'static str, Timestamp)),
    ScaleDownDisabledAnnotation,
    ScaleDownUnreadyDisabled,
    NotUnderutilized(Utilization),
    BlockedByPod(Arc<BlockingPod>),
    NotUnneededLongEnough(GoDuration),
    CurrentlyBeingDeleted,
    /// So many others are unneeded that its removal was not simulated.
    NotUnneededOtherReason,
    MinimalResourceLimitExceeded,
    /// Its time is up, but too many others are going.
    AwaitsTurn,
    /// Its time is up, but its slice goes only whole.
    AtomicScaleDownFailed,
    ScaleDownOff,
    ClusterUnhealthy,
}

pub(crate) struct Survey<'a> {
    pub cluster: &'a Cluster,
    pub pools: &'a [NodeGroup],
    /// The slots of the nodes that are on their way out already.
    pub leaving: &'a [usize],
}

impl Planner {
    /// Tells it that the cluster has changed, or that a timer has run out.
    pub fn invalidate(&mut self) {
        self.blocked.values_mut().for_each(|blocked| blocked.is_stale = true);
    }

    /// When a node that could not be drained is looked at again.
    pub fn recheck_of(&self, node: &str) -> Option<Timestamp> {
        self.blocked.get(node).map(|blocked| blocked.due)
    }

    pub fn next_recheck(&self) -> Option<Timestamp> {
        self.blocked.values().filter(|blocked| blocked.is_stale).map(|blocked| blocked.due).min()
    }

    /// Works out the unneeded nodes afresh, and gives what keeps each node, by its slot.
    pub fn plan(
        &mut self,
        snapshot: &mut Snapshot,
        survey: &Survey,
        mut rules: DrainabilityRules,
    ) -> Vec<(usize, UnremovableReason)> {
        let (config, now) = (rules.config, rules.now);
        self.simulator.start_loop();
        let (mut kept, mut candidates) = (Vec::with_capacity(snapshot.len()), Vec::new());
        let is_real = |slot: usize| snapshot.slots()[slot].is_some() && survey.cluster.facts_at(slot).is_some();
        let mut is_destination: Vec<bool> = (0..snapshot.slots().len()).map(is_real).collect();
        survey.leaving.iter().for_each(|slot| is_destination[*slot] = false);
        let mut blocked = self.still_blocked(snapshot, config, now);
        let held: Vec<Option<UnremovableReason>> =
            survey.pools.iter().map(|pool| Self::screen_pool(pool, config, now)).collect();
        for (slot, (node, gauge)) in snapshot.slots().iter().zip(snapshot.usages()).enumerate() {
            let facts = survey.cluster.facts_at(slot).filter(|_| is_destination[slot]);
            let Some((node, facts)) = node.as_ref().zip(facts) else { continue };
            let Some(pool) = facts.pool.filter(|_| !facts.deleted) else { continue };
            let keep = held[pool].clone().or_else(|| blocked[slot].take().map(UnremovableReason::BlockedByPod));
            match keep.map_or_else(
                || Self::screen(snapshot, node, gauge, facts, &survey.pools[pool].policy, config, now),
                Err,
            ) {
                Ok(utilization) => candidates.push((node.clone(), *facts, pool, utilization)),
                Err(keep) => kept.push((slot, keep)),
            }
        }
        candidates
            .sort_by_cached_key(|(node, ..)| (!rules.is_empty(node.pods()), !self.unneeded.contains_key(node.name())));

        let (limit, mut unneeded) = (self.most_unneeded(config), BTreeMap::new());
        for (state, facts, pool, utilization) in candidates {
            if unneeded.len() >= limit && !survey.pools[pool].is_atomic {
                kept.push((state.slot(), UnremovableReason::NotUnneededOtherReason));
                continue;
            }
            let (node, name) = (state.node().clone(), state.node().metadata.name.clone());
            is_destination[state.slot()] = false;
            match self.drain(snapshot, &name, &is_destination, &unneeded, &rules) {
                Ok(moving) => {
                    let since = self.unneeded.get(&name).map_or(now.at, |earlier| earlier.since);
                    let (is_ready, is_risky) = (facts.readiness == Readiness::Ready, rules.disrupt(&moving));
                    let unneeded_time =
                        survey.pools[pool].policy.unneeded_time.unwrap_or(config.scale_down_unneeded_time);
                    let grace = if is_ready { unneeded_time } else { config.scale_down_unready_time };
                    let found = Unneeded { node, pool, since, utilization, moving, is_ready, grace, is_risky };
                    kept.push((state.slot(), UnremovableReason::NotUnneededLongEnough(grace)));
                    unneeded.insert(name, found);
                }
                Err(blocking) => {
                    let blocking = Arc::new(blocking);
                    is_destination[state.slot()] = true;
                    let due = now.clock.next_tick(now.at, recheck_period(config), now.at);
                    self.blocked.insert(name, RecentlyUnremovable { blocking: blocking.clone(), due, is_stale: false });
                    kept.push((state.slot(), UnremovableReason::BlockedByPod(blocking)));
                }
            }
        }
        if !unneeded.keys().eq(self.unneeded.keys()) {
            now.again();
        }
        self.unneeded = unneeded;
        kept
    }

    /// Forgets the blocks that have run out, and gives the others by slot.
    fn still_blocked(&mut self, snapshot: &Snapshot, config: &Config, now: &Now) -> Vec<Option<Arc<BlockingPod>>> {
        let mut by_slot = vec![None; snapshot.slots().len()];
        self.blocked.retain(|name, blocked| {
            // The rechecks that were slept through would each have started the wait again.
            if blocked.due < now.at {
                blocked.due = now.clock.next_tick(blocked.due, recheck_period(config), now.at);
            }
            let slot = snapshot.slot_of(name).filter(|_| now.at < blocked.due);
            slot.map(|slot| by_slot[slot] = Some(blocked.blocking.clone())).is_some()
        });
        by_slot
    }

    /// What keeps every node of the pool, if anything does.
    fn screen_pool(pool: &NodeGroup, config: &Config, now: &Now) -> Option<UnremovableReason> {
        if pool.target() <= pool.min {
            return Some(UnremovableReason::NodeGroupMinSizeReached);
        }
        config
            .scale_down_delay_type_local
            .then(|| pool.history.cooldown(config, now))?
            .map(UnremovableReason::ScaleDownInCooldown)
    }

    fn screen(
        snapshot: &Snapshot,
        node: &NodeState,
        gauge: &NodeUsage,
        facts: &Facts,
        policy: &Policy,
        config: &Config,
        now: &Now,
    ) -> Result<Utilization, UnremovableReason> {
        if facts.scale_down_disabled {
            return Err(UnremovableReason::ScaleDownDisabledAnnotation);
        }
        if !config.scale_down_unready_enabled && facts.readiness != Readiness::Ready {
            return Err(UnremovableReason::ScaleDownUnreadyDisabled);
        }
        let of_devices =
            snapshot.devices.as_ref().filter(|_| !facts.has_gpu).and_then(|it| it.utilization(node.name()));
        let utilization =
            of_devices.map_or_else(|| Utilization::of(node, gauge, facts.has_gpu, config, now), Utilization::Devices);
        if utilization.is_low(policy, config) {
            Ok(utilization)
        } else {
            Err(UnremovableReason::NotUnderutilized(utilization))
        }
    }

    /// Upstream looks for little more than it could remove before their time is up.
    fn most_unneeded(&self, config: &Config) -> usize {
        let parallelism = config.max_scale_down_parallelism;
        let loops = (config.scale_down_unneeded_time.0.as_nanos() / config.scan_interval.0.as_nanos().max(1)).max(1);
        let at_most = parallelism.saturating_mul(usize::try_from(loops + 1).unwrap_or(usize::MAX));
        at_most.min(self.unneeded.len().saturating_add(parallelism.saturating_mul(2)))
    }

    /// `SimulateNodeRemoval`: moves the node's pods elsewhere in the snapshot, which stays as it is if that fails.
    fn drain(
        &mut self,
        snapshot: &mut Snapshot,
        name: &str,
        is_destination: &[bool],
        drained: &BTreeMap<Text, Unneeded>,
        rules: &DrainabilityRules,
    ) -> Result<Vec<Arc<Pod>>, BlockingPod> {
        let moving = rules.pods_to_move(snapshot.node(name).map_or(&[], |node| node.pods()))?;
        if moving.is_empty() {
            return Ok(moving);
        }
        let trial = &mut self.trial;
        trial.clone_from(snapshot);
        for pod in &moving {
            trial.remove_pod(name, pod);
            trial.devices.iter_mut().for_each(|devices| devices.unreserve(pod));
        }
        // Only such pods can tell a node that is gone from one that takes no pods, and removing nodes is dear.
        let minds_neighbours = |pod: &Arc<Pod>| {
            let Affinity { pod_affinity, pod_anti_affinity, .. } = &pod.spec.affinity;
            !(pod.spec.topology_spread_constraints.is_empty()
                && pod_affinity.required.is_empty()
                && pod_anti_affinity.required.is_empty())
        };
        if moving.iter().any(minds_neighbours) {
            // While it is drained the node is still a domain, empty and tainted: `replaceWithTaintedGhostNode`.
            if let Some(state) = trial.node(name).cloned() {
                state.pods().iter().for_each(|pod| drop(trial.remove_pod(name, pod)));
                let mut ghost = Node::clone(state.node());
                ghost.spec.taints.push(Taint::new(TO_BE_DELETED_TAINT, "", NO_SCHEDULE));
                trial.set_node(Arc::new(ghost));
            }
            drained.keys().for_each(|gone| drop(trial.remove_node(gone)));
        }
        match self.simulator.try_schedule_pods(trial, &moving, &|node| is_destination[node.slot()]).first() {
            Some(homeless) if homeless.spec.node_name == name => {
                Err(BlockingPod { pod: homeless.key(), reason: BlockingPodReason::NoPlaceToMovePods })
            }
            Some(homeless) => Err(BlockingPod { pod: homeless.key(), reason: BlockingPodReason::NoOtherPlace }),
            None => {
                std::mem::swap(snapshot, trial);
                Ok(moving)
            }
        }
    }

    /// The unneeded nodes that may go now: empty ones first, and those that strain a budget last.
    ///
    /// `spare` is how far each pool is above its minimum.
    pub fn removable(&self, mut spare: Vec<u32>, mut resources_left: ResourcesLeft, now: &Now) -> Vec<Unneeded> {
        let is_due = |it: &&Unneeded| now.is_after(it.since, it.grace) && it.since < now.at;
        let mut due: Vec<&Unneeded> = self.unneeded.values().filter(is_due).collect();
        due.sort_by_key(|it| (!it.moving.is_empty(), it.is_risky, it.since));
        due.retain(|it| {
            let may_go = spare[it.pool] > 0 && resources_left.broken_by(&it.node).is_empty();
            if may_go {
                spare[it.pool] -= 1;
                resources_left.spend(&it.node);
            }
            may_go
        });
        due.into_iter().cloned().collect()
    }
}

/// The timeout, rounded up to whole loops.
fn recheck_period(config: &Config) -> Duration {
    let interval = config.scan_interval.0;
    let loops = config.unremovable_node_recheck_timeout.0.as_nanos().div_ceil(interval.as_nanos().max(1));
    interval.saturating_mul(u32::try_from(loops.max(1)).unwrap_or(u32::MAX))
}

impl Unneeded {
    pub fn to_be_deleted(&self, now: Timestamp) -> AutoscalerHappening {
        AutoscalerHappening::ToBeDeleted {
            is_ready: self.is_ready,
            utilization: (!self.moving.is_empty()).then_some(self.utilization),
            unneeded_for: GoDuration(elapsed(self.since, now)),
        }
    }
}

#[cfg(test)]
mod tests;
