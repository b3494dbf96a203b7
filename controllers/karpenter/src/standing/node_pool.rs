//! How much of its limits a NodePool uses, and which disruptions its policy and budgets allow now.

use std::sync::Arc;

use towtank_runtime::{Resources, Timestamp, cron::Schedule, journal::Reason};

use super::{Members, Moment};
use crate::{
    api::{Budget, ConsolidationPolicy, DisruptionReason, NodePool},
    cluster::StateNode,
    disruption::{Allowance, Window},
    happening::counted,
};

#[derive(Debug)]
pub struct Usage {
    pub pool: Arc<NodePool>,
    pub members: Members,
}

#[derive(Debug)]
pub struct Disruptions {
    pub pool: Arc<NodePool>,
    pub members: Members,
    pub at: Moment,
}

fn hosts(members: &Members) -> Vec<StateNode> {
    members.iter().map(|(claim, node)| StateNode::new(node.clone(), Some(claim.clone()), Vec::new(), &[])).collect()
}

impl Reason for Usage {
    fn lines(&self) -> Vec<String> {
        Vec::new()
    }

    fn workings(&self) -> Vec<String> {
        let (spec, mut hosts) = (&self.pool.spec, hosts(&self.members));
        hosts.retain(|host| !host.leaving);
        let used = |name: &str| Resources::quantity(name, hosts.iter().map(|host| host.capacity.get(name)).sum());
        let limits: Vec<_> =
            spec.limits.iter().map(|(name, limit)| format!("{} of {limit} {name}", used(name))).collect();
        let nodes = counted(hosts.len(), "node");
        let limits = (!limits.is_empty()).then(|| {
            format!("with {nodes} it uses {} in its limits, which count whole machines", limits.join(" and "))
        });
        let replicas = spec.replicas.map(|replicas| format!("replicas fixes its size at {replicas}"));
        let weight = spec.weight.map(|weight| format!("its weight is {weight}, and pods try the heaviest pool first"));
        [limits, replicas, weight].into_iter().flatten().collect()
    }
}

impl Reason for Disruptions {
    fn lines(&self) -> Vec<String> {
        Vec::new()
    }

    fn workings(&self) -> Vec<String> {
        use DisruptionReason::*;
        let (disruption, hosts) = (&self.pool.spec.disruption, hosts(&self.members));
        let (after, policy) = (&disruption.consolidate_after, disruption.consolidation_policy);
        let consolidates = |which| format!("{which} once their pods have not changed for {} ({policy:?})", after.0);
        let (first, reasons): (String, &[_]) = match policy {
            _ if self.pool.is_static() => ("it has replicas, so it consolidates no node".to_owned(), &[Drifted]),
            _ if after.get().is_none() => {
                ("consolidateAfter is Never, so not even an empty node is consolidated".to_owned(), &[Drifted])
            }
            ConsolidationPolicy::WhenEmpty => (consolidates("it consolidates only empty nodes,"), &[Empty, Drifted]),
            ConsolidationPolicy::WhenEmptyOrUnderutilized => (
                consolidates("it may remove nodes, or replace them by cheaper ones,"),
                &[Underutilized, Empty, Drifted],
            ),
        };
        let mut lines = vec![first];
        // Reasons that fare alike share a line.
        for alike in reasons.chunk_by(|a, b| self.budget_for(*a, "", &hosts) == self.budget_for(*b, "", &hosts)) {
            let names: Vec<&str> = alike.iter().map(|reason| reason.name()).collect();
            lines.push(self.budget_for(alike[0], &names.join(", "), &hosts));
        }
        lines
    }

    fn is_about_removal(&self) -> bool {
        true
    }
}

impl Disruptions {
    fn budget_for(&self, reason: DisruptionReason, name: &str, hosts: &[StateNode]) -> String {
        let now = self.at.now;
        let budgets = self.pool.spec.disruption.budgets.iter().enumerate();
        let all: Vec<_> = budgets.map(|(index, budget)| (index, budget, Window::of(budget, now))).collect();
        if let Some((index, ..)) = all.iter().find(|(.., window)| matches!(window, Window::Unreadable)) {
            return format!("no node may go as {name}: the schedule of budgets[{index}] cannot be read");
        }
        let Allowance { nodes, disrupted, .. } = Allowance::of(&self.pool, reason, hosts, now);
        let covering = all.into_iter().filter(|(_, budget, _)| budget.covers(reason));
        let (closed, active): (Vec<_>, Vec<_>) = covering.partition(|(.., window)| matches!(window, Window::Closed));
        let mut line = match active.into_iter().min_by_key(|(_, budget, _)| budget.size(nodes)) {
            None => format!("no active budget limits {name}, so any number of nodes may go at once"),
            Some((index, budget, window)) => {
                let mut line = format!("budgets[{index}] limits {name} to {} at a time", budget.size(nodes));
                if budget.nodes.ends_with('%') {
                    line += &format!(" ({} of {}, rounded up)", budget.nodes, counted(nodes, "initialized node"));
                }
                if let Window::Open { until } = window {
                    let goes_on = matches!(Window::of(budget, until), Window::Open { .. });
                    line += &format!(", {}until {}", if goes_on { "at least " } else { "" }, self.by_the_clock(until));
                }
                if disrupted > 0 {
                    line += &format!("; nodes that are leaving or not Ready use up {disrupted}");
                }
                line
            }
        };
        let openings = closed.into_iter().filter_map(|(index, budget, _)| Some((next_opening(budget, now)?, index)));
        if let Some((time, index)) = openings.min() {
            line += &format!("; budgets[{index}] is not active until {}", self.by_the_clock(time));
        }
        line
    }

    /// Schedules are in UTC, which their authors often forget.
    fn by_the_clock(&self, time: Timestamp) -> String {
        format!("{} ({} UTC)", self.at.show(time), time.strftime("%a %H:%M"))
    }
}

fn next_opening(budget: &Budget, now: Timestamp) -> Option<Timestamp> {
    Schedule::parse(budget.schedule.as_ref()?, None).ok()?.next_after(now)
}
