//! Why a ScaledJob's last poll created as many Jobs as it did, in words.

use std::sync::Arc;

use towtank_runtime::{Timestamp, duration};

use super::decision::{Demand, Strategy, Unfinished};
use crate::{
    api::{ScaledJob, polling_interval},
    happened::JobCount,
    holdup::Reckoning,
    scalers::{Sighting, in_thousandths},
};

#[derive(Debug)]
pub struct JobReckoning {
    pub scaled: Arc<ScaledJob>,
    /// When the run did.
    pub started: Timestamp,
    pub unfinished: Unfinished,
    pub demand: Demand,
    pub sightings: Vec<Sighting>,
}

impl Reckoning for JobReckoning {
    fn workings(&self) -> Vec<String> {
        let (spec, Unfinished { all, pending }) = (&self.scaled.spec, self.unfinished);
        let (rule, sum) = self.rule();
        let interval = duration::format(polling_interval(spec.polling_interval));
        let found = format!(
            "it polls every {interval}, and last found {} unfinished, {pending} of them pending",
            JobCount(all)
        );
        let mut lines = vec![rule, format!("{found}: {sum}, so it asked for {} more", self.demand.create)];
        for sighting in &self.sightings {
            let (line, per_job) = (sighting.describe(self.started, false), sighting.target.amount);
            lines.push(match sighting.backlog().filter(|_| per_job > 0.0) {
                Some(length) => format!("{line}: at {per_job} a Job, work for {}", in_thousandths(length / per_job)),
                None => line,
            });
        }
        lines.extend((self.sightings.len() > 1).then(|| self.calculation()));
        let strategy = &spec.scaling_strategy;
        if self.demand.strategy == Strategy::Default && !matches!(strategy.strategy.as_str(), "" | "default") {
            lines.push(match strategy.strategy.as_str() {
                "custom" => {
                    "custom needs a number in customScalingRunningJobPercentage, so the default applies".to_owned()
                }
                other => format!("KEDA knows no strategy {other:?}, so the default applies"),
            });
        }
        if spec.min() > 0 && self.demand.strategy != Strategy::Minimum {
            lines.push(format!("minReplicaCount keeps {} on top, which these sums leave out", JobCount(spec.min())));
        }
        if !strategy.pending_pod_conditions.is_empty() {
            lines.push(format!("a Job is pending until its pod is {}", strategy.pending_pod_conditions.join(" and ")));
        }
        lines
    }
}

impl JobReckoning {
    /// The rule, and its sum at the last poll.
    fn rule(&self) -> (String, String) {
        let (spec, Demand { strategy, length, wanted, .. }) = (&self.scaled.spec, self.demand);
        let (limit, running, pending) = (spec.limit(), self.unfinished.all - spec.min(), self.unfinished.pending);
        let (rule, mut sum) = match strategy {
            Strategy::Minimum => (
                "minReplicaCount is filled first, whatever the triggers read",
                format!("minReplicaCount is {}", spec.min()),
            ),
            Strategy::Default => (
                "the default strategy deducts every unfinished Job from the Jobs that the backlog calls for",
                format!("{wanted} called for − {running} unfinished"),
            ),
            Strategy::Eager => (
                "the eager strategy deducts no running Job from the backlog: each poll creates Jobs for all of it \
                 again, until maxReplicaCount is reached",
                format!("{wanted} called for, and room for {limit} − {running} unfinished − {pending} pending"),
            ),
            Strategy::Accurate => (
                "the accurate strategy deducts only pending Jobs from the backlog, as it takes running ones to have \
                 removed their messages",
                match wanted + running - pending > limit {
                    true => format!("{wanted} called for, but maxReplicaCount leaves room for {limit} − {running}"),
                    false => format!("{wanted} called for − {pending} pending"),
                },
            ),
            Strategy::Custom(share) => (
                "the custom strategy deducts customScalingQueueLengthDeduction and a share of the unfinished Jobs",
                format!(
                    "{wanted} called for − {} − {running} unfinished × {share}, rounded down",
                    spec.scaling_strategy.custom_scaling_queue_length_deduction
                ),
            ),
        };
        if length < wanted && !matches!(strategy, Strategy::Minimum | Strategy::Eager) {
            sum += &format!(", and at most the backlog's length, {length}");
        }
        let is_idle = strategy != Strategy::Minimum && self.sightings.iter().all(|it| it.backlog().is_none());
        (if is_idle { "no trigger is active, so the backlog calls for no Job" } else { rule }.to_owned(), sum)
    }

    fn calculation(&self) -> String {
        let (name, what) = match self.scaled.spec.scaling_strategy.multiple_scalers_calculation.as_str() {
            "sum" => ("sum", "the active triggers add up"),
            "avg" => ("avg", "the active triggers are averaged"),
            "min" => ("min", "only the active trigger that reads least counts"),
            _ => ("max", "only the active trigger that reads most counts"),
        };
        format!("multipleScalersCalculation is {name}: {what}, which calls for {}", JobCount(self.demand.needed))
    }
}
