//! The scale-down of one loop.
//!
//! Follows `isScaleDownInCooldown` and `updateSoftDeletionTaints` in `core/static_autoscaler.go`, and `StartDeletion`
//! in `core/scaledown/actuation/actuator.go`.

use std::{collections::BTreeSet, sync::Arc};

use towtank_fit::Snapshot;
use towtank_objects::{NO_SCHEDULE, Node, PREFER_NO_SCHEDULE, Pod, Taint};
use towtank_runtime::{
    ApiError, EventType, View, if_unchanged, join_all,
    json::{Text, json},
    later,
};

use super::{Autoscaler, Sources, removal::Removal};
use crate::{
    cluster::{CANDIDATE_TAINT, TO_BE_DELETED_TAINT},
    kept::NodeVerdict,
    limits::ResourcesLeft,
    now::Now,
    scale_down::{DrainabilityRules, Owner, Survey, Unneeded, UnremovableReason},
};

const MOST_CONFLICTS: u32 = 5;

impl Sources {
    pub(super) fn owner_of(&self, pod: &Pod) -> Owner {
        let Some(owner) = pod.controller() else { return Owner::Fine };
        let (namespace, name, is_built_in) = (pod.namespace(), &owner.name, owner.api_version.starts_with("apps/"));
        let found = match owner.kind.as_str() {
            "ReplicaSet" => self.replica_sets.find(namespace, name).map(|set| Owner::Replicas(set.spec.replicas)),
            "Job" => self.jobs.find(namespace, name).map(|_| Owner::Fine),
            "StatefulSet" if is_built_in => self.stateful_sets.find(namespace, name).map(|_| Owner::Fine),
            "DaemonSet" if is_built_in => self.daemon_sets.find(namespace, name).map(|_| Owner::Fine),
            _ => Some(Owner::Fine),
        };
        found.unwrap_or(Owner::Missing)
    }
}

impl Autoscaler {
    pub(super) async fn shrink(&mut self, snapshot: &mut Snapshot, pods_are_new: bool, now: &Now) {
        let leaving = self.removals.keys().filter_map(|name| self.cluster.snapshot.slot_of(name));
        let leaving: Vec<usize> = leaving.collect();
        let survey = Survey { cluster: &self.cluster, pools: &self.pools, leaving: &leaving };
        let owner_of = |pod: &Pod| self.api.owner_of(pod);
        let kept = self.planner.plan(
            snapshot,
            &survey,
            DrainabilityRules::new(&self.config, now, &owner_of, self.api.budgets.list()),
        );

        let cooldown =
            if self.config.scale_down_delay_type_local { None } else { self.history.cooldown(&self.config, now) };
        let acts = cooldown.is_none() && !pods_are_new;
        let removable = if acts { self.removable(now) } else { Vec::new() };
        let may_go: BTreeSet<Text> = removable.iter().map(|it| it.node.metadata.name.clone()).collect();
        self.kept.resize(self.cluster.snapshot.slots().len(), None);
        for (slot, mut keep) in kept {
            if matches!(keep, UnremovableReason::NotUnneededLongEnough(_)) {
                let overdue = acts.then(|| self.holds_overdue(slot, &may_go, now)).flatten();
                keep = cooldown.map(UnremovableReason::ScaleDownInCooldown).or(overdue).unwrap_or(keep);
            }
            self.explain_node(slot, keep, snapshot);
        }
        for unneeded in self.within_parallelism(removable) {
            self.start_removal(unneeded, now).await;
        }
        self.update_soft_taints(now).await;
    }

    /// What keeps an unneeded node whose time is up, if this loop does not remove it.
    fn holds_overdue(&self, slot: usize, may_go: &BTreeSet<Text>, now: &Now) -> Option<UnremovableReason> {
        let name = self.cluster.snapshot.slots()[slot].as_ref()?.name();
        let is_up = |it: &&Unneeded| later(it.since, it.grace.0) <= now.at && it.since < now.at;
        let pool = &self.pools[self.planner.unneeded.get(name).filter(is_up)?.pool];
        Some(match may_go.contains(name) {
            true if pool.is_atomic => UnremovableReason::AtomicScaleDownFailed,
            true => UnremovableReason::AwaitsTurn,
            false if self.limits.iter().all(|limit| limit.min == 0) => UnremovableReason::NodeGroupMinSizeReached,
            false => UnremovableReason::MinimalResourceLimitExceeded,
        })
    }

    pub(super) fn forget_verdict(&mut self, node: &str) {
        if let Some(kept) = self.cluster.snapshot.node(node).and_then(|node| self.kept.get_mut(node.slot())) {
            *kept = None;
        }
    }

    fn removable(&self, now: &Now) -> Vec<Unneeded> {
        if self.planner.unneeded.is_empty() {
            return Vec::new();
        }
        let mut spare: Vec<u32> = self.pools.iter().map(|pool| pool.target().saturating_sub(pool.min)).collect();
        self.removals.values().for_each(|removal| spare[removal.pool] = spare[removal.pool].saturating_sub(1));
        let staying = self
            .cluster
            .nodes()
            .filter(|(node, _)| !self.limits.is_empty() && !self.removals.contains_key(node.name()));
        let staying: Vec<(&Node, u32)> = staying.map(|(node, _)| (&**node.node(), 1)).collect();
        self.planner.removable(spare, ResourcesLeft::above_minimum(&self.limits, &staying), now)
    }

    /// A slice goes only whole, and then whatever the limits.
    fn within_parallelism(&self, mut removable: Vec<Unneeded>) -> Vec<Unneeded> {
        let of_slices: Vec<Unneeded> = removable.extract_if(.., |it| self.pools[it.pool].is_atomic).collect();
        let is_whole = |pool: usize| {
            of_slices.iter().filter(|it| it.pool == pool).count() as u32 >= self.pools[pool].counts.registered()
        };
        let mut drains = self.removals.values().filter(|removal| removal.drains).count();
        removable.retain(|unneeded| {
            drains += usize::from(!unneeded.moving.is_empty());
            unneeded.moving.is_empty() || drains <= self.config.max_drain_parallelism
        });
        removable.truncate(self.config.max_scale_down_parallelism.saturating_sub(self.removals.len()));
        removable.extend(of_slices.iter().filter(|it| is_whole(it.pool)).cloned());
        removable
    }

    async fn start_removal(&mut self, unneeded: Unneeded, now: &Now) {
        let Unneeded { node, pool, moving, utilization, .. } = &unneeded;
        let name = node.name();
        if let Err(error) = self.mark_to_be_deleted(name, true).await {
            let message = format!("failed to mark the node as toBeDeleted/unschedulable: {error}");
            self.cx.event(node, EventType::Warning, "ScaleDownFailed", message);
            (self.history.failed, self.pools[*pool].history.failed) = (Some(now.at), Some(now.at));
            self.may_have_leftovers = true;
            return now.again();
        }
        self.cx.event(node, EventType::Normal, "ScaleDown", "marked the node as toBeDeleted/unschedulable");
        if moving.is_empty() {
            self.log(EventType::Normal, "ScaleDownEmpty", format!("Scale-down: removing empty node {name:?}"));
        } else {
            let pods = moving.iter().map(|pod| pod.name()).collect::<Vec<_>>().join(",");
            let used = utilization.as_upstream_prints_it();
            let message = format!("Scale-down: removing node {name}, utilization: {used}, pods to reschedule: {pods}");
            self.log(EventType::Normal, "ScaleDown", message);
        }
        self.cx.note(node, unneeded.to_be_deleted(now.at));
        let reason = UnremovableReason::CurrentlyBeingDeleted;
        self.cx.set_verdict(node, NodeVerdict { pool: self.pools[*pool].name.clone(), reason, detail: None });
        self.forget_verdict(name);
        self.history.deleted = Some(now.at);
        let starts = self.cx.clock().after(self.config.node_delete_delay_after_taint.0);
        self.removals.insert(name.to_owned(), Removal::new(node.clone(), *pool, !moving.is_empty(), starts));
        self.new_removals.push(name.to_owned());
    }

    async fn update_soft_taints(&self, now: &Now) {
        let is_wanted = |node: &Node| self.planner.unneeded.contains_key(node.name());
        let tainted = self.cluster.nodes().filter(|(_, facts)| facts.pool.is_some() && facts.has_candidate_taint);
        let tainted = tainted.map(|(node, _)| node.node()).filter(|node| !is_wanted(node));
        let untainted =
            self.planner.unneeded.values().map(|it| &it.node).filter(|node| !node.has_taint(CANDIDATE_TAINT));
        let wrong = tainted.chain(untainted).filter(|node| !self.removals.contains_key(node.name()));
        let wrong: Vec<&Arc<Node>> = wrong.take(self.config.max_bulk_soft_taint_count).collect();
        let writes = wrong.into_iter().map(|node| self.set_taint(node.name(), CANDIDATE_TAINT, is_wanted(node), false));
        if join_all(writes).await.iter().any(Result::is_err) {
            now.again();
        }
    }

    pub(super) async fn clear_leftover_taints(&mut self, now: &Now) {
        if !self.may_have_leftovers {
            return;
        }
        let pooled = self.cluster.nodes().filter(|(_, facts)| facts.pool.is_some()).map(|(node, _)| node.name());
        let staying: Vec<&str> = pooled.filter(|node| !self.removals.contains_key(*node)).collect();
        let results = join_all(staying.into_iter().map(|node| self.mark_to_be_deleted(node, false))).await;
        self.may_have_leftovers = results.iter().any(Result::is_err);
        if self.may_have_leftovers {
            now.again();
        }
    }

    pub(super) async fn mark_to_be_deleted(&self, node: &str, marked: bool) -> Result<(), ApiError> {
        self.set_taint(node, TO_BE_DELETED_TAINT, marked, self.config.cordon_node_before_terminating).await
    }

    async fn set_taint(&self, name: &str, key: &str, present: bool, with_cordon: bool) -> Result<(), ApiError> {
        let effect = if key == CANDIDATE_TAINT { PREFER_NO_SCHEDULE } else { NO_SCHEDULE };
        let added = present.then(|| Taint::new(key, &self.cx.now().as_second().to_string(), effect));
        let mut conflicts = 0;
        while let Some(node) = self.api.nodes.find("", name).filter(|node| node.has_taint(key) != present) {
            let taints: Vec<&Taint> = node.spec.taints.iter().filter(|taint| taint.key != key).chain(&added).collect();
            let mut patch = json!({"spec": {"taints": taints}});
            if with_cordon {
                patch["spec"]["unschedulable"] = present.into();
            }
            match self.cx.patch(&node, if_unchanged(&node, patch)).await {
                Err(error) if error.is_conflict() && conflicts < MOST_CONFLICTS => conflicts += 1,
                other => return other.map(drop),
            }
        }
        Ok(())
    }
}
