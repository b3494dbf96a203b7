//! How many of a pool's nodes may be disrupted now.
//!
//! Follows `BuildDisruptionBudgetMapping` in `controllers/disruption/helpers.go`, and `GetAllowedDisruptionsByReason`
//! and `IsActive` in `apis/v1/nodepool.go`.

use std::time::Duration;

use towtank_objects::IntOrPercent;
use towtank_runtime::{Timestamp, View, cron::Schedule, later};

use crate::{
    api::{Budget, DisruptionReason, NodePool, Span},
    cluster::StateNode,
};

/// How many firings ahead a window is followed while they keep it open.
const FIRINGS_FOLLOWED: usize = 8;

#[derive(Debug, PartialEq)]
pub struct Allowance {
    /// What the strictest active budget allows.
    pub limit: usize,
    /// The initialized nodes, which percentages are of.
    pub nodes: usize,
    /// Those of them that are leaving or not Ready, and so use the budget up.
    pub disrupted: usize,
    /// When a window that is open may close.
    pub may_rise_at: Option<Timestamp>,
}

impl Allowance {
    /// A budget that cannot be read allows nothing.
    pub fn of(pool: &NodePool, reason: DisruptionReason, hosts: &[StateNode], now: Timestamp) -> Self {
        let own = || hosts.iter().filter(|host| host.claim.is_some() && host.initialized && host.pool() == pool.name());
        let disrupted =
            own().filter(|host| host.leaving || !host.node.as_ref().is_some_and(|it| it.is_ready())).count();
        let mut allowance = Self { limit: usize::MAX, nodes: own().count(), disrupted, may_rise_at: None };
        for budget in &pool.spec.disruption.budgets {
            let closes = match Window::of(budget, now) {
                Window::Unreadable => return Self { limit: 0, may_rise_at: None, ..allowance },
                _ if !budget.covers(reason) => continue,
                Window::Always => None,
                Window::Open { until } => Some(until),
                Window::Closed => continue,
            };
            allowance.limit = allowance.limit.min(budget.size(allowance.nodes));
            allowance.may_rise_at = allowance.may_rise_at.into_iter().chain(closes).min();
        }
        allowance
    }

    pub fn left(&self) -> usize {
        self.limit.saturating_sub(self.disrupted)
    }
}

/// Whether a budget is active.
#[derive(Clone, Copy)]
pub enum Window {
    Always,
    /// It may stay so for longer, if its firings keep overlapping.
    Open {
        until: Timestamp,
    },
    Closed,
    Unreadable,
}

impl Window {
    pub fn of(budget: &Budget, now: Timestamp) -> Self {
        let Some(schedule) = &budget.schedule else { return Self::Always };
        let Ok(schedule) = Schedule::parse(schedule, None) else { return Self::Unreadable };
        let length = budget.duration.as_ref().and_then(Span::get).unwrap_or_default();
        open_until(&schedule, length, now).map_or(Self::Closed, |until| Self::Open { until })
    }
}

impl Budget {
    pub fn covers(&self, reason: DisruptionReason) -> bool {
        self.reasons.as_ref().is_none_or(|reasons| reasons.contains(&reason))
    }

    /// How many of so many nodes it allows.
    pub fn size(&self, nodes: usize) -> usize {
        if self.nodes.ends_with('%') {
            let total = i32::try_from(nodes).unwrap_or(i32::MAX);
            return IntOrPercent::Percent(self.nodes.clone()).of_rounded_up(total).unsigned_abs() as usize;
        }
        self.nodes.parse().unwrap_or(0)
    }
}

/// If the window is open now, a time until which it stays so.
fn open_until(schedule: &Schedule, length: Duration, now: Timestamp) -> Option<Timestamp> {
    let opened = schedule.next_after(now.checked_sub(length).ok()?).filter(|firing| *firing <= now)?;
    let (mut closes, mut seen_until) = (later(opened, length), now);
    for _ in 0..FIRINGS_FOLLOWED {
        let Some(firing) = schedule.next_after(seen_until).filter(|firing| *firing <= closes) else { break };
        closes = later(firing, length);
        seen_until = firing.max(closes.checked_sub(length / 8).ok()?);
    }
    Some(closes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn until(schedule: &str, hours: u64, now: &str) -> Option<String> {
        let schedule = Schedule::parse(schedule, None).unwrap();
        open_until(&schedule, Duration::from_secs(hours * 3_600), now.parse().unwrap()).map(|time| time.to_string())
    }

    #[test]
    fn a_window_is_open_from_a_firing_until_its_duration_has_passed() {
        assert_eq!(until("0 9 * * *", 8, "2025-01-01T08:59:59Z"), None);
        assert_eq!(until("0 9 * * *", 8, "2025-01-01T09:00:00Z").unwrap(), "2025-01-01T17:00:00Z");
        assert_eq!(until("0 9 * * *", 8, "2025-01-01T17:00:00Z"), None);
    }

    #[test]
    fn a_window_that_never_closes_is_looked_at_seldom() {
        assert!(until("* * * * *", 1, "2025-01-01T00:00:00Z").unwrap().as_str() > "2025-01-01T07");
    }
}
