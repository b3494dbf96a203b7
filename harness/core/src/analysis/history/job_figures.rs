//! Some jobs in numbers.

use super::{Ending, JobFigures, JobHistory, Waits, Work};
use crate::output::figures::{Losses, Slowdown, Turnaround};

/// A queue and a priority. Nothing stands for all.
pub(super) type Group<'a> = (Option<&'a str>, Option<&'a str>);

impl JobFigures {
    pub(super) fn of(group: Group<'_>, jobs: &[&JobHistory], run_length: f64, bill: Option<f64>) -> Self {
        let (queue, priority) = (group.0.map(str::to_owned), group.1.map(str::to_owned));
        let ended = |how| jobs.iter().filter(|job| job.end.map(|(_, ending)| ending) == how).count();
        let losses = |by_preemption: bool| {
            let mut losses = Losses::default();
            for eviction in jobs.iter().flat_map(|job| &job.evictions).filter(|it| it.is_preemption == by_preemption) {
                losses.count += 1;
                losses.lost += eviction.lost;
            }
            losses
        };
        let sample = |of: fn(&JobHistory, f64) -> f64| Sample::of(jobs.iter().map(|job| of(job, run_length)));
        let [waits, turnarounds, slowdowns] =
            [sample(JobHistory::wait), sample(JobHistory::turnaround), sample(JobHistory::slowdown)];
        let mut work = Work::default();
        jobs.iter().for_each(|job| work += job.work);
        let cost = jobs.iter().fold(0.0, |sum, job| sum + job.cost);
        Self {
            completed: ended(Some(Ending::Completed)),
            failed: ended(Some(Ending::Failed)),
            deleted: ended(Some(Ending::Deleted)),
            unfinished: ended(None),
            waits: Waits {
                queue: queue.clone(),
                priority: priority.clone(),
                jobs: jobs.len(),
                never_ran: jobs.iter().filter(|job| !job.has_run()).count(),
                median_seconds: waits.percentile(50),
                mean_seconds: waits.mean(),
                p95_seconds: waits.percentile(95),
                max_seconds: waits.percentile(100),
            },
            turnaround: Turnaround {
                median_seconds: turnarounds.percentile(50),
                p95_seconds: turnarounds.percentile(95),
                max_seconds: turnarounds.percentile(100),
            },
            slowdown: Slowdown {
                median: slowdowns.percentile(50),
                p95: slowdowns.percentile(95),
                max: slowdowns.percentile(100),
            },
            preemptions: losses(true),
            other_evictions: losses(false),
            work,
            cost_of_jobs: bill.map(|_| cost),
            cost_share: bill.filter(|bill| *bill > 0.0).map(|bill| (cost / bill).min(1.0)),
            queue,
            priority,
        }
    }
}

/// In order, and in thousandths.
struct Sample(Vec<f64>);

impl Sample {
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<f64> = values.map(in_thousandths).collect();
        values.sort_by(f64::total_cmp);
        Self(values)
    }

    /// By nearest rank, so each is a value that some job had.
    fn percentile(&self, percent: usize) -> f64 {
        self.0.get((self.0.len() * percent).div_ceil(100).max(1) - 1).map_or(0.0, |value| *value)
    }

    fn mean(&self) -> f64 {
        in_thousandths(self.0.iter().fold(0.0, |sum, value| sum + value) / self.0.len().max(1) as f64)
    }
}

fn in_thousandths(value: f64) -> f64 {
    (value * 1e3).round() / 1e3
}
