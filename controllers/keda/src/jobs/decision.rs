//! How many Jobs a poll creates.
//!
//! Upstream: `getScalingDecision` and each strategy's `GetEffectiveMaxScale` in `pkg/scaling/executor/scale_jobs.go`,
//! and `IsScaledJobActive` in `pkg/scaling/scaledjob/metrics.go`.

use crate::api::JobSpec;

/// What an active trigger reads, and how much of that one Job is for.
#[derive(Clone, Copy)]
pub struct Backlog {
    pub length: f64,
    pub per_job: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Unfinished {
    pub all: i64,
    /// Those that have not started.
    pub pending: i64,
}

/// The rule that applies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy {
    /// Fewer Jobs are unfinished than `minReplicaCount`.
    Minimum,
    Default,
    Eager,
    Accurate,
    /// With the share of the running Jobs that it deducts.
    Custom(f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Demand {
    pub strategy: Strategy,
    /// Of the triggers together.
    pub length: i64,
    /// The same as `needed`, within the limit.
    pub wanted: i64,
    /// The Jobs that the backlog calls for, whatever the limit.
    pub needed: i64,
    pub create: i64,
}

pub fn decide(spec: &JobSpec, active: &[Backlog], unfinished: Unfinished) -> Demand {
    let (strategy, min, limit) = (&spec.scaling_strategy, spec.min(), spec.limit());
    let jobs_for = |backlog: &Backlog, most: f64| {
        if backlog.per_job == 0.0 { 0.0 } else { (backlog.length / backlog.per_job).min(most) }
    };
    let combined = |of: &dyn Fn(&Backlog) -> f64| {
        let (sum, by_length) =
            (active.iter().map(of).sum::<f64>(), |a: &&Backlog, b: &&Backlog| a.length.total_cmp(&b.length));
        let value = match strategy.multiple_scalers_calculation.as_str() {
            "sum" => sum,
            "avg" => sum / active.len().max(1) as f64,
            "min" => active.iter().min_by(by_length).map_or(0.0, of),
            // Of equal lengths, the first counts.
            _ => active.iter().rev().max_by(by_length).map_or(0.0, of),
        };
        value.ceil() as i64
    };
    let (length, needed) = (combined(&|backlog| backlog.length), combined(&|backlog| jobs_for(backlog, f64::MAX)));
    let wanted = combined(&|backlog| jobs_for(backlog, limit as f64)).min(limit);
    let (running, pending) = (unfinished.all - min, unfinished.pending);
    let rule = match (strategy.strategy.as_str(), strategy.custom_scaling_running_job_percentage.parse::<f64>()) {
        _ if running < 0 => Strategy::Minimum,
        ("eager", _) => Strategy::Eager,
        ("accurate", _) => Strategy::Accurate,
        ("custom", Ok(share)) => Strategy::Custom(share),
        _ => Strategy::Default,
    };
    let create = match rule {
        Strategy::Minimum => -running,
        Strategy::Eager => (limit - running - pending).min(wanted),
        Strategy::Accurate if wanted + running - pending > limit => (limit - running).min(length),
        Strategy::Accurate => (wanted - pending).min(length),
        Strategy::Custom(share) => {
            let deducted = wanted - i64::from(strategy.custom_scaling_queue_length_deduction);
            deducted.saturating_sub((running as f64 * share) as i64).min(limit).min(length)
        }
        Strategy::Default => (wanted - running).min(length),
    };
    Demand { strategy: rule, length, wanted, needed, create: create.max(0) }
}

#[cfg(test)]
mod tests {
    use towtank_runtime::json::{self, Value, json};

    use super::*;

    fn created(strategy: Value, min: i32, lengths: &[f64], all: i64, pending: i64) -> i64 {
        let spec = json!({
            "jobTargetRef": {}, "triggers": [], "minReplicaCount": min, "maxReplicaCount": 10, "scalingStrategy": strategy,
        });
        let active: Vec<_> = lengths.iter().map(|length| Backlog { length: *length, per_job: 2.0 }).collect();
        decide(&json::from_value(&spec).unwrap(), &active, Unfinished { all, pending }).create
    }

    #[test]
    fn each_strategy_deducts_its_own_share_of_the_unfinished_jobs() {
        let named = |name: &str| json!({"strategy": name});
        assert_eq!(created(named("default"), 0, &[11.0], 4, 1), 2);
        assert_eq!(created(named("accurate"), 0, &[11.0], 4, 1), 5);
        assert_eq!(created(named("accurate"), 0, &[20.0], 4, 1), 6);
        assert_eq!(created(named("eager"), 0, &[11.0], 4, 1), 5);
        let custom = json!({"strategy": "custom", "customScalingQueueLengthDeduction": 1, "customScalingRunningJobPercentage": "0.5"});
        assert_eq!(created(custom, 0, &[11.0], 5, 0), 3);
    }

    #[test]
    fn the_minimum_is_filled_first_and_comes_on_top_of_the_backlog() {
        assert_eq!(created(json!({}), 3, &[100.0], 1, 0), 2);
        assert_eq!(created(json!({}), 3, &[4.0], 3, 0), 2);
        assert_eq!(created(json!({}), 3, &[100.0], 3, 0), 7);
    }

    #[test]
    fn several_triggers_are_combined_as_asked() {
        let counts = ["max", "min", "avg", "sum"]
            .map(|how| created(json!({"multipleScalersCalculation": how}), 0, &[2.0, 10.0], 0, 0));
        assert_eq!(counts, [5, 1, 3, 6]);
    }
}
