//! Why a target has its count: the numbers of the last sync, put into words when somebody asks.

use std::{sync::Arc, time::Duration};

use towtank_runtime::{duration, journal::Reason};

use super::{
    history::{self, Bound, Decision, Stabilized},
    measure::MetricError,
    outcome::Holdup,
    proposal::{Proposal, Rule, TOLERANCE, Working},
    types::{Hpa, Metric, Policy, Select, Unit},
};

#[derive(Debug)]
pub struct Reckoning {
    pub hpa: Arc<Hpa>,
    pub holdup: Option<Holdup>,
    pub steps: Steps,
}

/// As far as the sync got.
#[derive(Debug, Default)]
pub struct Steps {
    /// The count that it found.
    pub current: Option<i32>,
    /// One for each metric of the spec.
    pub readings: Vec<Result<Proposal, MetricError>>,
    pub normalized: Option<Normalized>,
}

/// Its times are those of syncs, counted from the start of the run.
#[derive(Debug)]
pub struct Normalized {
    pub proposed: i32,
    pub decision: Decision,
    pub window_ends: Option<Duration>,
    pub period_ends: Option<Duration>,
}

impl Reason for Reckoning {
    fn lines(&self) -> Vec<String> {
        self.holdup.iter().flat_map(Holdup::lines).collect()
    }

    fn workings(&self) -> Vec<String> {
        let Some(current) = self.steps.current else {
            return Vec::from_iter(
                self.holdup.is_none().then(|| "it syncs every 15s, and has not done so yet".to_owned()),
            );
        };
        let mut lines = Vec::from_iter(self.summary(current));
        // The holdup has named the first failure.
        let mut is_named = self.steps.normalized.is_none();
        for (metric, reading) in self.readings() {
            match reading {
                Ok(proposal) => lines.push(arithmetic(metric, proposal, current)),
                Err(_) if is_named => is_named = false,
                Err(error) => lines.push(format!("{} fails: {}", label(metric), error.message)),
            }
        }
        if let Some(normalized) = &self.steps.normalized {
            lines.extend(self.window(normalized));
            lines.extend(self.rate(normalized));
        }
        lines
    }
}

impl Reckoning {
    fn readings(&self) -> impl Iterator<Item = (&Metric, &Result<Proposal, MetricError>)> {
        self.hpa.spec.metrics.iter().zip(&self.steps.readings)
    }

    fn summary(&self, current: i32) -> Option<String> {
        let (min, max) = (self.hpa.spec.min_replicas, self.hpa.spec.max_replicas);
        let Some(Normalized { proposed, decision, .. }) = &self.steps.normalized else {
            return match (current, self.steps.readings.len()) {
                (0, _) => Some("does nothing: an HPA leaves a target with 0 replicas alone".to_owned()),
                _ if current > max => Some(format!("scales from {current} to its maxReplicas, {max}")),
                _ if current < min => Some(format!("scales from {current} to its minReplicas, {min}")),
                (_, 0) => None,
                (_, 1) => Some(format!("without a reading it leaves the count at {current}")),
                _ => {
                    Some(format!("while a metric fails the others can only raise the count, so it stays at {current}"))
                }
            };
        };
        let named = |is_wanted: &dyn Fn(i32) -> bool| {
            let chosen = self.readings().filter(|(_, reading)| reading.as_ref().is_ok_and(|it| is_wanted(it.replicas)));
            chosen.map(|(metric, _)| label(metric)).collect::<Vec<_>>().join(" or ")
        };
        let (highest, lower) = (named(&|count| count.max(0) == *proposed), named(&|count| count.max(0) < *proposed));
        let does = match decision.replicas {
            same if same == current => format!("keeps {}", counted(same, "replica")),
            other => format!("scales from {current} to {other}"),
        };
        Some(match (&self.holdup, lower.as_str()) {
            (Some(_), "") => return None,
            (Some(_), _) => format!("{highest} counts, not {lower}: the metric that asks for the most wins"),
            _ if decision.limit == Some(Bound::TooFewReplicas) => {
                format!("{does}: minReplicas is {min}, and no metric asks for more than {proposed}")
            }
            (None, "") => format!("{does}: {highest} sets the count"),
            (None, _) => format!("{does}: {highest} sets the count, not {lower}, as it asks for the most"),
        })
    }

    fn window(&self, normalized: &Normalized) -> Option<String> {
        let (spec, stable) = (&self.hpa.spec, normalized.decision.stable);
        let (up_window, down_window) = history::windows(spec);
        let (side, seconds, than) = match normalized.decision.stabilized? {
            Stabilized::ScaleDown => ("scaleDown", down_window, "more"),
            Stabilized::ScaleUp => ("scaleUp", up_window, "fewer"),
        };
        let ends = duration::format(normalized.window_ends?);
        Some(format!(
            "the stabilization window of {side}, {seconds}s, remembers a count of {stable} or {than} until {ends}"
        ))
    }

    fn rate(&self, normalized: &Normalized) -> Option<String> {
        let Decision { replicas, limit, .. } = normalized.decision;
        let side = match limit? {
            Bound::ScaleUpLimit => "scaleUp",
            Bound::ScaleDownLimit => "scaleDown",
            Bound::TooManyReplicas | Bound::TooFewReplicas => return None,
        };
        let Some(rules) = self.hpa.spec.rules_behind(limit) else {
            return Some("without a behavior, one sync at most doubles the count, or raises it to 4".to_owned());
        };
        let policies = rules.policies.iter().map(allowance).collect::<Vec<_>>().join(" or ");
        let choice = match (rules.select_policy, rules.policies.len()) {
            (Select::Disabled, _) => return Some(format!("the selectPolicy of {side} is Disabled")),
            (_, 1) => "",
            (Select::Max, _) => ", whichever is more (selectPolicy Max)",
            (Select::Min, _) => ", whichever is less (selectPolicy Min)",
        };
        let next = normalized.period_ends.map(|time| format!(", and no further before {}", duration::format(time)));
        Some(format!(
            "the policy of {side} allows {policies}{choice}: as far as {replicas}{}",
            next.unwrap_or_default()
        ))
    }
}

fn allowance(Policy { unit, value, period_seconds }: &Policy) -> String {
    match unit {
        Unit::Pods => format!("{} in {period_seconds}s", counted(*value, "pod")),
        Unit::Percent => format!("{value}% in {period_seconds}s"),
    }
}

fn label(metric: &Metric) -> String {
    match metric.source.container.as_str() {
        "" => metric.short_name().to_owned(),
        container => format!("{} of container {container}", metric.short_name()),
    }
}

/// `cpu asks for 7: it is 80% of requests, against a target of 50%; 4 pods × 1.6 = 6.4, rounded up`
fn arithmetic(metric: &Metric, proposal: &Proposal, current: i32) -> String {
    let Working { ratio, pods, total, rule, .. } = proposal.working;
    let rounded = |exact: f64| format!("{}{}", figure(exact), if exact.fract() == 0.0 { "" } else { ", rounded up" });
    let mut parts = vec![format!("it is {}", metric.reading(&proposal.current))];
    parts.extend(unmeasured(&proposal.working));
    parts.push(match (rule, total.zip(metric.source.target.average_value)) {
        (Rule::Tolerated, _) if ratio != 1.0 => {
            format!("{} times the target is within the tolerance of {}%", figure(ratio), figure(TOLERANCE * 100.0))
        }
        (Rule::Reversed, _) => "that would turn the direction round, so the count stays".to_owned(),
        (_, Some((total, each))) => {
            let (total, each) = (total as f64, each.milli() as f64);
            format!("{} in all / {} = {}", figure(total / 1e3), figure(each / 1e3), rounded(total / each))
        }
        (Rule::Tolerated, None) => "on target, so the count stays".to_owned(),
        (Rule::RoundedUp, None) => {
            let noun = if metric.source.target.value.is_some() { "ready pod" } else { "pod" };
            format!("{} × {} = {}", counted(pods as i32, noun), figure(ratio), rounded(ratio * pods as f64))
        }
    });
    if rule == Rule::RoundedUp && ratio < 1.0 && proposal.replicas == current && current > 1 {
        let share = figure(f64::from(current - 1) / f64::from(current));
        parts.push(format!("rounding keeps the last pod until the reading is {share} times the target or less"));
    }
    format!("{} asks for {}: {}", label(metric), proposal.replicas, parts.join("; "))
}

fn unmeasured(working: &Working) -> Vec<String> {
    let (unready, missing) =
        if working.rises { ("counted as idle", "counted as idle") } else { ("left out", "counted as busy") };
    let groups = [(working.unready, "not yet ready", unready), (working.missing, "without a sample", missing)];
    let present = groups.into_iter().filter(|(count, ..)| *count > 0);
    present.map(|(count, state, fate)| format!("{} {state}, {fate}", counted(count as i32, "pod"))).collect()
}

/// With at most three decimals.
fn figure(value: f64) -> f64 {
    (value * 1e3).round() / 1e3
}

fn counted(count: i32, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
