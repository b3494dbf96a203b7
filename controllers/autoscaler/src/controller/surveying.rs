//! The start and the end of a loop: taking stock, and reporting it.
//!
//! Follows `removeOldUnregisteredNodes` and `addUpcomingNodesToClusterSnapshot` in `core/static_autoscaler.go`, and
//! `isNodeGoodTemplateCandidate` in `processors/nodeinfosprovider/mixed_nodeinfos_processor.go`.

use std::sync::Arc;

use towtank_cloud::{node_of, pool_reference};
use towtank_fit::Snapshot;
use towtank_objects::ConfigMap;
use towtank_runtime::{EventType, GoDuration, Object, elapsed, json::json};

use super::Autoscaler;
use crate::{
    cluster::TO_BE_DELETED_TAINT,
    happening::AutoscalerHappening,
    now::Now,
    pools::{NodeCounts, is_starting},
    status::{Status, go_time},
    template::TemplateNodeInfo,
};

/// How long a node must have been Ready to be a template's model.
const SETTLING_TIME: GoDuration = GoDuration::from_secs(60);

impl Autoscaler {
    pub(super) fn survey(&mut self, now: &Now) {
        if std::mem::take(&mut self.machines_changed) {
            self.list_machines(now);
        }
        self.refresh_templates(now);
        let mut counts = vec![NodeCounts::default(); self.pools.len()];
        let mut unpooled = NodeCounts::default();
        for (node, facts) in self.cluster.nodes() {
            facts.pool.map_or(&mut unpooled, |pool| &mut counts[pool]).add(node, facts, now);
        }
        self.total = counts.iter().fold(unpooled, NodeCounts::plus_registered);
        for (index, counts) in counts.into_iter().enumerate() {
            let pool = &mut self.pools[index];
            let timed_out = pool.survey(counts, &self.config, now);
            self.total.unregistered += pool.counts.unregistered;
            self.total.long_unregistered += pool.counts.long_unregistered;
            if let Some(increase) = timed_out {
                let (name, waited) = (pool.name.clone(), GoDuration(elapsed(increase.at, now.at)));
                let message = format!("Scale-up timed out for node group {name} after {waited}");
                let backoff = pool.back_off("timeout", message, &self.config, now);
                self.cx.note(&pool_reference(&name), AutoscalerHappening::ScaleUpTimedOut { waited, backoff });
                let message = format!("Nodes added to group {name} failed to register within {waited}");
                self.log(EventType::Warning, "ScaleUpTimedOut", message);
                self.explain_backoff(index);
            }
        }
    }

    fn list_machines(&mut self, now: &Now) {
        let mut has_machine = vec![false; self.cluster.snapshot.slots().len()];
        for pool in &mut self.pools {
            pool.machines = self.cloud.members(&pool.name);
            let earlier = std::mem::take(&mut pool.unregistered);
            for machine in pool.machines.iter() {
                match self.cluster.snapshot.slot_of(node_of(machine)) {
                    Some(slot) => has_machine[slot] = true,
                    None => drop(pool.unregistered.insert(machine.clone(), *earlier.get(machine).unwrap_or(&now.at))),
                }
            }
        }
        self.cluster.mark_deleted(&has_machine, |node, pool| {
            self.pools[pool].machines.contains(node.spec.provider_id.as_str())
        });
    }

    /// A pool with no node to copy keeps its last copy, if it ever had one.
    fn refresh_templates(&mut self, now: &Now) {
        let daemon_sets = self.api.daemon_sets.list();
        for (index, pool) in self.pools.iter_mut().enumerate() {
            let mut models = self.cluster.usable().filter(|(node, facts)| {
                let is_original = facts.readiness_changed <= now.clock.started();
                facts.pool == Some(index)
                    && !node.node().has_taint(TO_BE_DELETED_TAINT)
                    && (is_original || now.is_after(facts.readiness_changed, SETTLING_TIME))
            });
            if let Some((model, _)) = models.next() {
                pool.template.copy(model, &pool.name, &daemon_sets, &self.config);
                if let Some(devices) = &self.cluster.snapshot.devices {
                    pool.template.devices = devices.copy_from(model.name(), pool.template.state.pods());
                }
            } else if let Some(node) =
                pool.template.model.is_none().then(|| self.cloud.template_of(&pool.name)).flatten()
            {
                pool.template = TemplateNodeInfo::described_as(node, &pool.name, &daemon_sets, &self.config);
                if self.config.enable_dynamic_resource_allocation {
                    pool.template.devices.0 = self.cloud.describe_devices(&pool.name);
                }
            }
        }
    }

    pub(super) fn cause_to_stand_by(&self) -> Option<&'static str> {
        match (self.config.scale_up_from_zero, self.cluster.snapshot.is_empty()) {
            (true, _) => None,
            (false, true) => Some("Cluster has no nodes."),
            (false, false) => self.cluster.usable().next().is_none().then_some("Cluster has no ready nodes."),
        }
    }

    pub(super) fn remove_unregistered(&mut self, now: &Now) {
        for index in 0..self.pools.len() {
            let pool = &mut self.pools[index];
            let (from, mut overdue) = (pool.target(), pool.long_unregistered(&self.config, now));
            if !self.config.force_delete_unregistered_nodes {
                overdue.truncate(from.saturating_sub(pool.min) as usize);
            }
            for machine in &overdue {
                self.cloud.terminate(machine);
                Arc::make_mut(&mut pool.machines).remove(machine);
            }
            if !overdue.is_empty() {
                let nodes = overdue.iter().map(|machine| node_of(machine).to_owned()).collect();
                let removed = AutoscalerHappening::UnregisteredRemoved { from, to: pool.target(), nodes };
                self.cx.note(&pool_reference(&pool.name), removed);
            }
            for machine in overdue {
                self.log(EventType::Normal, "DeleteUnregistered", format!("Removed unregistered node {machine}"));
            }
        }
    }

    /// The cluster with a ready stand-in for each node that is on its way.
    pub(super) fn with_upcoming_nodes(&mut self, now: &Now) -> Snapshot {
        let mut snapshot = std::mem::take(&mut self.last_simulation);
        snapshot.clone_from(&self.cluster.snapshot);
        self.stand_ins.clear();
        for (index, pool) in self.pools.iter().enumerate() {
            for number in 0..pool.upcoming {
                let name = pool.template.add_to(&mut snapshot, &format!("upcoming-{number}"));
                self.stand_ins.extend(snapshot.slot_of(&name).map(|slot| (slot, index)));
            }
        }
        // Only now, so that no stand-in takes the slot, and so the facts, of a real node.
        for (node, facts) in self.cluster.nodes() {
            if is_starting(node, facts, now) && facts.pool.is_some_and(|pool| self.pools[pool].upcoming > 0) {
                snapshot.remove_node(node.name());
            }
        }
        snapshot
    }

    pub(super) fn running_status(&self, now: &Now) -> Status {
        let mut candidates = vec![0; self.pools.len()];
        self.planner.unneeded.values().for_each(|unneeded| candidates[unneeded.pool] += 1);
        Status::running(self.total, &self.pools, &candidates, &self.config, now)
    }

    pub(super) async fn publish(&mut self, status: Status, now: &Now) {
        let target = self.status_reference();
        let exists = !target.uid.is_empty();
        if !self.config.write_status_configmap || (exists && self.status.as_ref() == Some(&status)) {
            return;
        }
        let metadata = json!({
            "name": target.key.name, "namespace": target.key.namespace,
            "annotations": {"cluster-autoscaler.kubernetes.io/last-updated": go_time(now.at)},
        });
        let object = json!({"metadata": metadata, "data": {"status": self.status_writer.text(&status, now.at)}});
        let written = if exists {
            self.cx.patch(&target, object).await
        } else {
            self.cx.create(&ConfigMap::RESOURCE, object).await
        };
        match written {
            Ok(_) => self.status = Some(status),
            Err(error) if matches!(error.code, 404 | 422) && !exists => {
                self.cx.warn(&target, format!("the autoscaler cannot write its status: {error}"));
            }
            Err(_) => now.again(),
        }
    }
}
