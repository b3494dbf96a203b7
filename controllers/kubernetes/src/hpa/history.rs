//! Stabilisation and rate limits, which depend on what was recommended and done before.
//!
//! Upstream: `stabilizeRecommendationWithBehaviors` in `pkg/controller/podautoscaler/horizontal.go`. An HPA without
//! `behavior` takes an older path, so it scales up at another rate than one with `behavior: {}`.

use std::time::Duration;

use towtank_runtime::{Timestamp, later};

use super::types::{Rules, Select, Spec, Unit};

const DOWNSCALE_WINDOW: u64 = 300;
/// The API server allows no longer window or period.
const LONGEST_MEMORY: u64 = 3600;

#[derive(Debug, Default)]
pub struct History {
    /// Each run of equal recommendations, with the time of its last.
    recommendations: Vec<(Timestamp, i32)>,
    /// Replicas added, or removed if negative.
    changes: Vec<(Timestamp, i32)>,
    /// Whether the latest sync made the last recommendation, so that each one slept through would have too.
    repeating: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stabilized {
    /// By a higher recent recommendation.
    ScaleDown,
    /// By a lower one.
    ScaleUp,
}

/// The names are the reasons of the `ScalingLimited` condition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bound {
    ScaleUpLimit,
    ScaleDownLimit,
    TooManyReplicas,
    TooFewReplicas,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decision {
    pub replicas: i32,
    /// The count after stabilisation, before any limit.
    pub stable: i32,
    pub stabilized: Option<Stabilized>,
    pub limit: Option<Bound>,
}

/// A time as of which the history is read.
#[derive(Clone, Copy)]
pub struct Moment {
    pub now: Timestamp,
}

impl Moment {
    /// Real syncs drift later, so what is exactly one window old has expired.
    fn expiry(self, time: Timestamp, window: u64) -> Option<Timestamp> {
        Some(later(time, Duration::from_secs(window))).filter(|expiry| *expiry > self.now)
    }

    fn within(self, entries: &[(Timestamp, i32)], window: u64) -> impl Iterator<Item = i32> {
        entries.iter().filter(move |(time, _)| self.expiry(*time, window).is_some()).map(|(_, value)| *value)
    }
}

impl History {
    /// Starts a sync. `previous` is when the one before it was due, whether or not it had to run.
    pub fn catch_up(&mut self, previous: Timestamp) {
        if let Some((time, _)) = self.recommendations.last_mut().filter(|_| self.repeating) {
            *time = previous.max(*time);
        }
        self.repeating = false;
    }

    /// The count that an HPA first finds is taken as a recommendation.
    pub fn seed(&mut self, now: Timestamp, current: i32) {
        if self.recommendations.is_empty() {
            self.recommendations.push((now, current));
        }
    }

    pub fn record_recommendation(&mut self, at: Moment, replicas: i32) {
        self.recommendations.pop_if(|(_, last)| *last == replicas);
        self.recommendations.retain(|(time, _)| at.expiry(*time, LONGEST_MEMORY).is_some());
        self.recommendations.push((at.now, replicas));
        self.repeating = true;
    }

    pub fn record_change(&mut self, at: Moment, change: i32) {
        self.changes.retain(|(time, _)| at.expiry(*time, LONGEST_MEMORY).is_some());
        self.changes.push((at.now, change));
    }

    pub fn decide(&self, at: Moment, spec: &Spec, current: i32, proposed: i32) -> Decision {
        let (up_window, down_window) = windows(spec);
        let highest = at.within(&self.recommendations, down_window).fold(proposed, i32::max);
        let (stable, floor, ceiling) = match &spec.behavior {
            None => (highest, i32::MIN, current.saturating_mul(2).max(4)),
            Some(behavior) => {
                let lowest = at.within(&self.recommendations, up_window).fold(proposed, i32::min);
                let floor = self.reach(at, &behavior.scale_down, current, -1).min(current);
                let ceiling = self.reach(at, &behavior.scale_up, current, 1).max(current);
                (current.max(lowest).min(highest), floor, ceiling)
            }
        };
        let (replicas, limit) = match stable {
            _ if stable > ceiling && ceiling < spec.max_replicas => (ceiling, Some(Bound::ScaleUpLimit)),
            _ if stable > spec.max_replicas => (spec.max_replicas, Some(Bound::TooManyReplicas)),
            _ if stable < floor && floor > spec.min_replicas => (floor, Some(Bound::ScaleDownLimit)),
            _ if stable < spec.min_replicas => (spec.min_replicas, Some(Bound::TooFewReplicas)),
            _ => (stable, None),
        };
        let stabilized =
            (stable != proposed).then_some(if stable > proposed { Stabilized::ScaleDown } else { Stabilized::ScaleUp });
        Decision { replicas, stable, stabilized, limit }
    }

    /// When the last of the recommendations that hold the count leaves its window.
    pub fn window_end(&self, at: Moment, spec: &Spec, decision: &Decision) -> Option<Timestamp> {
        let (up_window, down_window) = windows(spec);
        let (window, sign) = match decision.stabilized? {
            Stabilized::ScaleDown => (down_window, 1),
            Stabilized::ScaleUp => (up_window, -1),
        };
        let holds = |count: i32| (i64::from(count) - i64::from(decision.stable)) * sign >= 0;
        let (time, _) = self.recommendations.iter().rfind(|(_, count)| holds(*count))?;
        at.expiry(*time, window)
    }

    /// When a past change next stops counting against one of the policies.
    pub fn period_end(&self, at: Moment, rules: &Rules) -> Option<Timestamp> {
        let periods = rules.policies.iter().map(|policy| policy.period_seconds);
        periods.flat_map(|period| self.changes.iter().filter_map(move |(time, _)| at.expiry(*time, period))).min()
    }

    /// The furthest count that the policies allow in the direction of `sign`.
    fn reach(&self, at: Moment, rules: &Rules, current: i32, sign: i32) -> i32 {
        let counts = rules.policies.iter().map(|policy| {
            let base = at.within(&self.changes, policy.period_seconds).fold(current, i32::saturating_sub);
            let by_percent = f64::from(base) * (1.0 + f64::from(sign * policy.value) / 100.0);
            match policy.unit {
                Unit::Pods => base.saturating_add(sign * policy.value),
                Unit::Percent if sign > 0 => by_percent.ceil() as i32,
                Unit::Percent => by_percent as i32,
            }
        });
        let boldness = |count: &i32| i64::from(*count) * i64::from(sign);
        match rules.select_policy {
            Select::Max => counts.max_by_key(boldness),
            Select::Min => counts.min_by_key(boldness),
            Select::Disabled => None,
        }
        .unwrap_or(current)
    }

    /// When the same proposal could next lead to another decision.
    pub fn next_expiry(&self, at: Moment, spec: &Spec) -> Option<Timestamp> {
        let (up_window, down_window) = windows(spec);
        let past = self.recommendations.split_last().filter(|_| self.repeating).map(|(_, past)| past)?;
        let recommendations = past.iter().flat_map(|(time, _)| [(*time, up_window), (*time, down_window)]);
        let rules = spec.behavior.iter().flat_map(|behavior| [&behavior.scale_up, &behavior.scale_down]);
        let periods = rules.flat_map(|rules| &rules.policies).map(|policy| policy.period_seconds);
        let changes = periods.flat_map(|period| self.changes.iter().map(move |(time, _)| (*time, period)));
        recommendations.chain(changes).filter_map(|(time, window)| at.expiry(time, window)).min()
    }
}

impl Spec {
    /// The rules of `behavior` that a limit on the rate comes from.
    pub fn rules_behind(&self, limit: Option<Bound>) -> Option<&Rules> {
        match (limit?, self.behavior.as_ref()?) {
            (Bound::ScaleUpLimit, behavior) => Some(&behavior.scale_up),
            (Bound::ScaleDownLimit, behavior) => Some(&behavior.scale_down),
            _ => None,
        }
    }
}

/// Seconds, going up and going down.
pub fn windows(spec: &Spec) -> (u64, u64) {
    let behavior = spec.behavior.as_ref();
    (
        behavior.and_then(|behavior| behavior.scale_up.stabilization_window_seconds).unwrap_or(0),
        behavior.and_then(|behavior| behavior.scale_down.stabilization_window_seconds).unwrap_or(DOWNSCALE_WINDOW),
    )
}

#[cfg(test)]
mod tests {
    use towtank_runtime::json::{self, Value, json};

    use super::*;

    /// The count after each of the proposals, which come 15 s apart.
    fn follow(behavior: Value, mut current: i32, proposals: &[i32]) -> Vec<i32> {
        let spec = json::from_value(&json!({"minReplicas": 1, "maxReplicas": 100, "behavior": behavior})).unwrap();
        let mut history = History::default();
        let sync = |(index, proposed): (i64, &i32)| {
            let at = Moment { now: Timestamp::from_second(15 * index).unwrap() };
            history.seed(at.now, current);
            let replicas = history.decide(at, &spec, current, *proposed).replicas;
            history.record_recommendation(at, *proposed);
            history.record_change(at, replicas - current);
            current = replicas;
            replicas
        };
        (1..).zip(proposals).map(sync).collect()
    }

    fn both(select: &str) -> Value {
        let policies = json!([{"type": "Pods", "value": 2, "periodSeconds": 15}, {"type": "Percent", "value": 50, "periodSeconds": 15}]);
        let rules = json!({"stabilizationWindowSeconds": 0, "selectPolicy": select, "policies": policies});
        json!({"scaleUp": rules, "scaleDown": rules})
    }

    #[test]
    fn percentages_round_away_from_the_present_count_and_the_selected_policy_wins() {
        assert_eq!(follow(both("Max"), 7, &[99, 1, 1]), [11, 5, 2]);
        assert_eq!(follow(both("Min"), 7, &[99, 1, 1]), [9, 7, 5]);
        assert_eq!(follow(both("Disabled"), 7, &[99, 1]), [7, 7]);
    }

    #[test]
    fn the_count_rises_only_to_the_lowest_recommendation_of_the_window() {
        let policies = json!([{"type": "Pods", "value": 50, "periodSeconds": 15}]);
        let behavior = json!({"scaleUp": {"stabilizationWindowSeconds": 45, "policies": policies}});
        assert_eq!(follow(behavior, 2, &[9, 6, 9, 9, 9]), [2, 2, 2, 6, 9]);
    }

    #[test]
    fn without_a_behavior_a_past_peak_still_pulls_the_count_up() {
        assert_eq!(follow(Value::Null, 1, &[20, 1, 1, 1, 1]), [4, 8, 16, 20, 20]);
    }
}
