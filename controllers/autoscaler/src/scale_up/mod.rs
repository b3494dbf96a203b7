//! Which pools to grow for pods that fit nowhere, or why none can.
//!
//! Follows `ScaleUp`, `SchedulablePodGroups`, `ComputeExpansionOption` and `ScaleUpToNodeGroupMinSize` in
//! `core/scaleup/orchestrator/orchestrator.go`.

mod balance;
pub(crate) mod estimator;
mod expander;

use std::sync::Arc;

use towtank_fit::{PreFilterState, Rejection, Snapshot};
use towtank_objects::Pod;
use towtank_runtime::View;

pub(crate) use self::expander::{Expander, PRIORITIES_CONFIG_MAP, Priorities};
use crate::{Config, limits::ResourcesLeft, now::Now, pools::NodeGroup, verdict::GroupReason};

pub(crate) struct ScaleUpOrchestrator<'a> {
    pub config: &'a Config,
    pub now: &'a Now,
    pub snapshot: &'a Snapshot,
    pub pools: &'a [NodeGroup],
    /// Usable and upcoming nodes.
    pub node_count: u32,
    pub resources_left: ResourcesLeft,
    pub priorities: Priorities,
    pub scope: Scope<'a>,
}

/// Which pools may grow.
#[derive(Clone, Copy)]
pub(crate) enum Scope<'a> {
    Usual,
    Queued,
    /// Those of one of a ComputeClass's priorities, by index.
    Only(&'a [usize]),
}

pub(crate) enum Decision {
    Grow(ScaleUpPlan),
    Refuse(Vec<NoScaleUpInfo>),
}

pub(crate) struct ScaleUpPlan {
    pub steps: Vec<ScaleUpInfo>,
    pub helped: Vec<Arc<Pod>>,
    /// The expander that picked the pool, if there was a choice.
    pub picked_by: Option<&'static str>,
}

/// A pool, by index, and its sizes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ScaleUpInfo {
    pub pool: usize,
    pub from: u32,
    pub to: u32,
}

pub(crate) struct NoScaleUpInfo {
    pub pods: Vec<Arc<Pod>>,
    /// One for each pool.
    pub reasons: Vec<NoScaleUpReason>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum NoScaleUpReason {
    OnlyQueued,
    NotQueued,
    NotInPriorities,
    Unhealthy,
    Backoff(String),
    MaxLimitReached,
    ClusterLimits(Vec<String>),
    Filtered {
        /// The scheduler's.
        reasons: Vec<String>,
        lacks_cpu: bool,
        /// The claims that a new node could not serve.
        details: Vec<String>,
    },
    /// A new node would take such pods, but the pool cannot grow enough.
    TooFew {
        held: usize,
        of: usize,
    },
    AllOrNothing,
}

/// What one pool could do.
struct ExpansionOption {
    pool: usize,
    nodes: u32,
    pods: Vec<Arc<Pod>>,
    /// The pool itself, then those like it.
    peers: Vec<usize>,
}

impl ScaleUpOrchestrator<'_> {
    pub fn decide(&self, pods: &[Arc<Pod>], all_or_nothing: bool, rng: &mut fastrand::Rng) -> Decision {
        let groups = self.groups_of(pods);
        // For each pool, what stands between it and each group.
        let mut reasons: Vec<Vec<Option<NoScaleUpReason>>> =
            (0..self.pools.len()).map(|pool| self.screen(pool, &groups)).collect();
        let options: Vec<ExpansionOption> =
            (0..self.pools.len()).map(|pool| self.compute_expansion_option(pool, &groups, &reasons)).collect();
        let needed = if all_or_nothing { pods.len() } else { 1 };
        let shortfalls: Vec<NoScaleUpReason> =
            options.iter().map(|option| NoScaleUpReason::TooFew { held: option.pods.len(), of: pods.len() }).collect();
        let options = options.into_iter().filter(|option| option.pods.len() >= needed).collect();

        let chain = self.config.expanders().unwrap_or_default();
        let best = expander::choose(options, &chain, self.pools, &self.priorities, self.node_count, rng);
        let had_option = best.is_some();
        if let Some((option, picked_by)) = best {
            let nodes = option.nodes.min(self.resources_left.most_of(self.pools[option.pool].template.state.node()));
            let steps = balance::balance_scale_up_between_groups(nodes, &option.peers, self.pools);
            if !all_or_nothing || steps.iter().map(|step| step.to - step.from).sum::<u32>() == option.nodes {
                return Decision::Grow(ScaleUpPlan { steps, helped: option.pods, picked_by });
            }
        }
        let refused = groups.iter().enumerate().map(|(group, pods)| {
            let by_pool = reasons.iter_mut().zip(&shortfalls).map(|(reasons, shortfall)| {
                reasons[group].take().unwrap_or(if had_option {
                    NoScaleUpReason::AllOrNothing
                } else {
                    shortfall.clone()
                })
            });
            NoScaleUpInfo { pods: pods.to_vec(), reasons: by_pool.collect() }
        });
        Decision::Refuse(refused.collect())
    }

    /// What [`Self::decide`] gives if no pool would even take one of the pods. It holds however many more are like them.
    pub fn refuse_outright(&self, pods: &[Arc<Pod>]) -> Option<Vec<NoScaleUpInfo>> {
        let groups = self.groups_of(pods);
        let mut reasons: Vec<_> = (0..self.pools.len()).map(|pool| self.screen(pool, &groups)).collect();
        let refused = groups.iter().enumerate().map(|(group, pods)| {
            let by_pool = reasons.iter_mut().map(|reasons| reasons[group].take());
            Some(NoScaleUpInfo { pods: pods.to_vec(), reasons: by_pool.collect::<Option<_>>()? })
        });
        refused.collect()
    }

    /// The steps that bring pools up to their minimum.
    pub fn steps_to_minimum(&self) -> Vec<ScaleUpInfo> {
        let short = self.pools.iter().enumerate().filter(|(_, pool)| pool.target() < pool.min);
        let steps = short.filter(|(_, pool)| self.skipped_reason(pool).is_none()).map(|(index, pool)| {
            // Upstream weighs max-nodes-total against this pool alone.
            let allowed = self.resources_left.most_of(pool.template.state.node()).min(self.nodes_left(pool.target()));
            ScaleUpInfo { pool: index, from: pool.target(), to: pool.min.min(pool.target().saturating_add(allowed)) }
        });
        steps.filter(|step| step.to > step.from).collect()
    }

    fn nodes_left(&self, present: u32) -> u32 {
        if self.config.max_nodes_total == 0 { u32::MAX } else { self.config.max_nodes_total.saturating_sub(present) }
    }

    /// Runs of like pods with one owner.
    pub fn groups_of<'p>(&self, mut pods: &'p [Arc<Pod>]) -> Vec<&'p [Arc<Pod>]> {
        let mut groups = Vec::new();
        while let Some(first) = pods.first() {
            let probe = PreFilterState::new(&Snapshot::default(), first);
            let is_like = |pod: &&Arc<Pod>| {
                Arc::ptr_eq(pod, first) || (pod.controller() == first.controller() && probe.suits(pod))
            };
            let group;
            (group, pods) = pods.split_at(pods.iter().take_while(is_like).count());
            groups.push(group);
        }
        groups
    }

    /// What keeps a pool from growing for any pod.
    fn skipped_reason(&self, pool: &NodeGroup) -> Option<NoScaleUpReason> {
        if !pool.is_healthy(self.config) {
            return Some(NoScaleUpReason::Unhealthy);
        }
        if let Some(backoff) = pool.active_backoff(self.now) {
            return Some(NoScaleUpReason::Backoff(backoff.message.clone()));
        }
        if pool.headroom() == 0 {
            return Some(NoScaleUpReason::MaxLimitReached);
        }
        let broken = self.resources_left.broken_by(pool.template.state.node());
        (!broken.is_empty()).then_some(NoScaleUpReason::ClusterLimits(broken))
    }

    fn screen(&self, index: usize, groups: &[&[Arc<Pod>]]) -> Vec<Option<NoScaleUpReason>> {
        let pool = &self.pools[index];
        let out_of_scope = match self.scope {
            Scope::Queued => (!pool.is_queued).then_some(NoScaleUpReason::NotQueued),
            Scope::Only(listed) if !listed.contains(&index) => Some(NoScaleUpReason::NotInPriorities),
            _ => pool.is_queued.then_some(NoScaleUpReason::OnlyQueued),
        };
        if let Some(reason) = out_of_scope.or_else(|| self.skipped_reason(pool)) {
            return vec![Some(reason); groups.len()];
        }
        let mut trial = self.snapshot.clone();
        let name = pool.template.add_to(&mut trial, "sample");
        let reason = |pod: &Arc<Pod>| {
            let node = trial.node(&name)?;
            let probe = PreFilterState::new(&trial, pod);
            if let Some(claim) = probe.unusable_claim() {
                return Some(NoScaleUpReason::Filtered {
                    reasons: vec![claim.to_string()],
                    lacks_cpu: false,
                    details: Vec::new(),
                });
            }
            if let Some(fault) = probe.claims().and_then(|claims| claims.fault()) {
                return Some(NoScaleUpReason::Filtered {
                    reasons: vec![fault.to_string()],
                    lacks_cpu: false,
                    details: Vec::new(),
                });
            }
            let rejection = probe.check(node).err()?;
            // The scheduler that the autoscaler is built with still names the taint.
            let taint =
                pod.spec.untolerated(&node.node().spec.taints).filter(|_| rejection == Rejection::TaintToleration);
            let named =
                taint.map(|taint| vec![format!("node(s) had untolerated taint {{{}: {}}}", taint.key, taint.value)]);
            let lacks_cpu =
                matches!(rejection, Rejection::NodeResourcesFit { .. }) && pod.requests().cpu > node.free().cpu.max(0);
            let details = match (rejection, probe.claims().zip(trial.devices.as_ref())) {
                (Rejection::DynamicResources(_), Some((claims, devices))) => claims.account(pod, devices),
                (Rejection::VolumeBinding(_), _) => {
                    let holds = probe.volumes().map(|volumes| volumes.holds(&trial, &[(node.slot(), rejection)]));
                    holds.into_iter().flatten().map(|hold| hold.to_string()).collect()
                }
                _ => Vec::new(),
            };
            Some(NoScaleUpReason::Filtered {
                reasons: named.unwrap_or_else(|| rejection.reasons(pod)),
                lacks_cpu,
                details,
            })
        };
        groups.iter().map(|pods| reason(&pods[0])).collect()
    }

    fn compute_expansion_option(
        &self,
        pool: usize,
        groups: &[&[Arc<Pod>]],
        reasons: &[Vec<Option<NoScaleUpReason>>],
    ) -> ExpansionOption {
        let template = &self.pools[pool].template;
        let accepted: Vec<usize> = (0..groups.len()).filter(|group| reasons[pool][*group].is_none()).collect();
        let is_peer = |other: &usize| {
            *other != pool
                && self.config.balance_similar_node_groups
                && !(self.pools[pool].is_atomic || self.pools[pool].is_queued)
                && accepted.iter().all(|group| reasons[*other][*group].is_none())
                && balance::are_similar(&template.state, &self.pools[*other].template.state, self.config)
        };
        let peers: Vec<usize> = std::iter::once(pool).chain((0..self.pools.len()).filter(is_peer)).collect();
        let headroom = peers.iter().map(|peer| self.pools[*peer].headroom()).sum::<u32>();
        let per_scale_up = Some(self.config.max_nodes_per_scaleup).filter(|most| *most > 0).unwrap_or(u32::MAX);
        let most_nodes = headroom.min(per_scale_up).min(self.nodes_left(self.node_count));
        let accepted: Vec<&[Arc<Pod>]> = accepted.into_iter().map(|group| groups[group]).collect();
        let (nodes, pods) = estimator::estimate(self.snapshot, template, &accepted, most_nodes);
        let nodes = if self.pools[pool].is_atomic && nodes > 0 { headroom } else { nodes };
        ExpansionOption { pool, nodes, pods, peers }
    }
}

impl NoScaleUpInfo {
    /// How many pools give each reason, as in upstream's event; nothing where it sends none.
    pub fn summary(&self) -> Option<String> {
        let mut reasons = self.reasons.iter().map(NoScaleUpReason::reasons).collect::<Option<Vec<_>>>()?.concat();
        reasons.sort();
        let counted: Vec<String> =
            reasons.chunk_by(String::eq).map(|same| format!("{} {}", same.len(), same[0])).collect();
        Some(counted.join(", "))
    }

    pub fn details(&self, pools: &[NodeGroup]) -> Vec<GroupReason> {
        let of_pool = |(pool, reason): (&NodeGroup, &NoScaleUpReason)| {
            let misses_by = self.pods[0].requests().cpu - pool.template.state.free().cpu;
            let blames_kube_proxy = matches!(reason, NoScaleUpReason::Filtered { lacks_cpu: true, .. })
                && pool.template.model.is_none()
                && misses_by <= 100;
            GroupReason { pool: pool.name.clone(), reason: reason.clone(), blames_kube_proxy }
        };
        pools.iter().zip(&self.reasons).map(of_pool).collect()
    }
}

#[cfg(test)]
mod tests;
