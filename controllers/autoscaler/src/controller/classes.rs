//! The scale-up for the pods of a ComputeClass: each priority in turn, with the pools that exist before a new one.

use std::{collections::BTreeMap, sync::Arc};

use towtank_cloud::{NodePool, gke, pool_reference};
use towtank_fit::{PreFilterState, Snapshot};
use towtank_objects::Pod;
use towtank_runtime::{GPU, Resources, View};

use super::Autoscaler;
use crate::{
    compute_class::{ComputeClass, Priority},
    happening::AutoscalerHappening,
    now::Now,
    pools::NodeGroup,
    scale_up::{Decision, NoScaleUpReason, ScaleUpPlan, Scope, estimator},
    template::TemplateNodeInfo,
    verdict::PodVerdict,
};

/// The pods left over, the cost and the nodes. Less is better.
type Rank = (usize, f64, u32);

impl Autoscaler {
    pub(super) fn follow_classes(&mut self) -> bool {
        let changes = self.api.classes.drain();
        for class in changes.iter().flat_map(|change| &change.new) {
            if !self.cloud.serve_compute_classes() {
                self.cx.warn(class, "only GKE heeds it, and this cluster's pools or provider say that it is elsewhere");
            }
            class.unmodelled().into_iter().for_each(|what| self.cx.not_modelled(class, what));
        }
        if !changes.is_empty() {
            self.apply_policies();
        }
        !changes.is_empty()
    }

    fn apply_policies(&mut self) {
        for pool in &mut self.pools {
            let class =
                pool.template.state.labels().get(gke::COMPUTE_CLASS).and_then(|name| self.api.classes.find("", name));
            pool.policy = class.map(|class| class.policy()).unwrap_or_default();
        }
    }

    /// Those of no class come first.
    pub(super) fn by_class(&self, pods: &[Arc<Pod>]) -> BTreeMap<Option<String>, Vec<Arc<Pod>>> {
        let (mut groups, is_on_gke) = (BTreeMap::<_, Vec<_>>::new(), self.cloud.is_on_gke());
        for pod in pods {
            let class = pod.spec.node_selector.get(gke::COMPUTE_CLASS).filter(|_| is_on_gke);
            groups.entry(class.map(str::to_owned)).or_default().push(pod.clone());
        }
        groups
    }

    pub(super) fn decide_for_class(
        &mut self,
        name: &str,
        pods: &[Arc<Pod>],
        snapshot: &Snapshot,
        now: &Now,
    ) -> Option<ScaleUpPlan> {
        let Some(class) = self.api.classes.find("", name) else {
            self.tell(pods, &PodVerdict::NoComputeClass(name.to_owned()));
            return None;
        };
        let (mut uncreated, mut tried) = (Vec::new(), Vec::new());
        for (index, priority) in class.priorities().iter().enumerate() {
            let mut pools = self.pools_of_priority(name, priority);
            if let Decision::Grow(plan) = self.decide(pods, false, Scope::Only(&pools), snapshot, now) {
                return Some(plan);
            }
            // A refused launch puts the whole priority in backoff, so that the next gets its turn at once.
            let backs_off = pools.iter().any(|pool| self.pools[*pool].active_backoff(now).is_some());
            if pools.is_empty() && priority.names_pools() {
                uncreated.push(format!("priority {} names no autoscaled pool with the class's label", index + 1));
            }
            tried.append(&mut pools);
            if backs_off || priority.names_pools() {
                continue;
            }
            match self.create_pool(&class, priority, pods, snapshot, now) {
                Ok(pool) => {
                    let created = AutoscalerHappening::PoolCreated { class: name.to_owned(), priority: index + 1 };
                    self.cx.note(&pool_reference(&self.pools[pool].name), created);
                    // It grows in the next loop, which first counts its DaemonSets.
                    now.again();
                    return None;
                }
                Err(why) => uncreated.push(format!("priority {} creates no pool: {why}", index + 1)),
            }
        }
        let Decision::Refuse(refusals) = self.decide(pods, false, Scope::Only(&tried), snapshot, now) else {
            return None;
        };
        for refused in refusals {
            let groups =
                refused.details(&self.pools).into_iter().filter(|it| it.reason != NoScaleUpReason::NotInPriorities);
            let verdict = PodVerdict::NoPriority {
                class: name.to_owned(),
                uncreated: uncreated.clone().into(),
                groups: groups.collect(),
            };
            self.tell(&refused.pods, &verdict);
        }
        None
    }

    fn pools_of_priority(&self, class: &str, priority: &Priority) -> Vec<usize> {
        let suits = |pool: &NodeGroup| {
            let node = pool.template.state.node();
            let capacity = Resources::from(&node.status.capacity);
            let nominal =
                self.cloud.size_of(&pool.name).and_then(|size| size.nominal).unwrap_or([capacity.cpu, capacity.memory]);
            node.label(gke::COMPUTE_CLASS) == Some(class) && priority.suits(&pool.name, node, nominal)
        };
        (0..self.pools.len()).filter(|pool| suits(&self.pools[*pool])).collect()
    }

    /// Of the size that takes most of the pods, and of those for the least money. Gives its index.
    fn create_pool(
        &mut self,
        class: &ComputeClass,
        priority: &Priority,
        pods: &[Arc<Pod>],
        snapshot: &Snapshot,
        now: &Now,
    ) -> Result<usize, String> {
        if !class.creates_pools() {
            return Err("nodePoolAutoCreation is off".to_owned());
        }
        let (groups, daemon_sets) =
            (self.orchestrator(Scope::Usual, snapshot, now).groups_of(pods), self.api.daemon_sets.list());
        let gpus = pods.iter().map(|pod| pod.requests().get(GPU)).max().unwrap_or(0);
        let (mut best, mut obstacle) =
            (None::<(Rank, NodePool)>, "no machine type in the catalogue suits it".to_owned());
        for size in self.cloud.sizes_on_gke() {
            let Some(mut pool) = class.pool_for(priority, &size, gpus, &pods[0].spec.node_selector) else { continue };
            // A slice that is in use needs a twin, where any other pool grows.
            let is_taken = |name: &str| self.pools.iter().find(|known| known.name == name);
            let stem = pool.name.clone();
            for twin in 2.. {
                if !is_taken(&pool.name).is_some_and(|known| known.is_atomic && known.headroom() == 0) {
                    break;
                }
                pool.name = format!("{stem}-{twin}");
            }
            let (node, price) = self.cloud.preview(&pool)?;
            if is_taken(&pool.name).is_some() || !priority.suits(&pool.name, &node, size.nominal.unwrap_or_default()) {
                continue;
            }
            let template = TemplateNodeInfo::described_as(node, &pool.name, &daemon_sets, &self.config);
            let rejection = |pod: &Arc<Pod>| PreFilterState::new(snapshot, pod).check(&template.state).err();
            let accepted: Vec<&[Arc<Pod>]> =
                groups.iter().copied().filter(|pods| rejection(&pods[0]).is_none()).collect();
            let (nodes, placed) = estimator::estimate(snapshot, &template, &accepted, pool.max_count.unwrap_or(0));
            if placed.is_empty() {
                let reasons = rejection(&pods[0]).map(|it| it.reasons(&pods[0])).unwrap_or_default();
                obstacle = format!("no machine type of its takes the pod ({}: {})", size.name, reasons.join(", "));
                continue;
            }
            // A size's own price still ranks those whose GPUs have none.
            let price = price.or(size.prices.values().next().copied()).unwrap_or(f64::MAX);
            let rank = (pods.len() - placed.len(), (price * f64::from(nodes) * 1e3).round(), nodes);
            if best.as_ref().is_none_or(|(known, _)| rank < *known) {
                best = Some((rank, pool));
            }
        }
        let (_, pool) = best.ok_or(obstacle)?;
        let created = self.cloud.create_pool(&pool).then(|| NodeGroup::of(&pool, &self.cloud, &self.config)).flatten();
        self.pools.push(created.ok_or("the cluster has as many created pools as it may")?);
        self.apply_policies();
        Ok(self.pools.len() - 1)
    }
}
