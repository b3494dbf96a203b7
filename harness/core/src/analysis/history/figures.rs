//! A run in numbers.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Ending, History, JobHistory, PoolHistory, Series, Work};

/// A run in numbers, as `towtank compare` gives them. See [`Tank::figures`](crate::Tank::figures).
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub(crate) completed: usize,
    pub(crate) failed: usize,
    pub(crate) deleted: usize,
    pub(crate) unfinished: usize,
    pub(crate) waits: Waits,
    /// Each queue as a whole, and then each of its priorities.
    pub(crate) waits_by_queue: Vec<Waits>,
    pub(crate) preemptions: Losses,
    pub(crate) other_evictions: Losses,
    pub(crate) quotas: Vec<QuotaFigures>,
    pub(crate) machines: MachineFigures,
    pub(crate) pools: Vec<MachineFigures>,
}

/// For some jobs, all the time between arrival and end in which none of a job's pods ran.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Waits {
    /// Absent for all, as is the priority.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) priority: Option<String>,
    pub(crate) jobs: usize,
    /// They count with their waits so far.
    pub(crate) never_ran: usize,
    pub(crate) median_seconds: f64,
    pub(crate) p95_seconds: f64,
    pub(crate) max_seconds: f64,
}

/// Jobs that were stopped, and the work that they lost.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Losses {
    pub(crate) count: usize,
    pub(crate) lost: Work,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct QuotaFigures {
    pub(crate) queue: String,
    pub(crate) resource: String,
    /// Reserved over nominal, so borrowing can take it above 1. Nothing without a nominal quota.
    pub(crate) utilisation: Option<f64>,
}

/// How some nodes were used, and what they cost.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineFigures {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) pool: Option<String>,
    /// Requested by bound pods over allocatable. Nothing where nothing was allocatable.
    pub(crate) cpu_utilisation: Option<f64>,
    pub(crate) gpu_utilisation: Option<f64>,
    pub(crate) idle_gpu_hours: f64,
    pub(crate) node_hours: f64,
    /// Nothing if a machine is unpriced, as a sum without it would favour the side that has it.
    pub(crate) cost: Option<f64>,
}

impl Figures {
    pub(crate) fn of(history: &History) -> Self {
        let History { jobs, length, .. } = history;
        let ended = |how| jobs.iter().filter(|job| job.end.map(|(_, ending)| ending) == how).count();
        let losses = |by_preemption: bool| {
            let mut losses = Losses::default();
            for eviction in jobs.iter().flat_map(|job| &job.evictions).filter(|it| it.is_preemption == by_preemption) {
                losses.count += 1;
                losses.lost += eviction.lost;
            }
            losses
        };
        let mut groups: BTreeMap<(&str, Option<&str>), Vec<&JobHistory>> = BTreeMap::new();
        for job in jobs {
            groups.entry((&job.queue, None)).or_default().push(job);
            groups.entry((&job.queue, Some(&job.priority))).or_default().push(job);
        }
        let waits_by_queue = groups.into_iter().map(|((queue, priority), jobs)| Waits {
            queue: Some(queue.to_owned()),
            priority: priority.map(str::to_owned),
            ..Waits::of(&jobs, *length)
        });
        let quotas = history.quotas.iter().map(|quota| QuotaFigures {
            queue: quota.queue.clone(),
            resource: quota.resource.clone(),
            utilisation: share(quota.reserved.hours(*length), quota.nominal.hours(*length)),
        });
        let of_pool = |pool: &PoolHistory| MachineFigures {
            pool: Some(pool.name.clone()),
            ..MachineFigures::of(std::slice::from_ref(pool), *length)
        };
        Self {
            completed: ended(Some(Ending::Completed)),
            failed: ended(Some(Ending::Failed)),
            deleted: ended(Some(Ending::Deleted)),
            unfinished: ended(None),
            waits: Waits::of(&jobs.iter().collect::<Vec<_>>(), *length),
            waits_by_queue: waits_by_queue.collect(),
            preemptions: losses(true),
            other_evictions: losses(false),
            quotas: quotas.collect(),
            machines: MachineFigures::of(&history.pools, *length),
            pools: history.pools.iter().map(of_pool).collect(),
        }
    }
}

impl Waits {
    fn of(jobs: &[&JobHistory], run_length: f64) -> Self {
        let mut waits: Vec<f64> = jobs.iter().map(|job| (job.wait(run_length) * 1e3).round() / 1e3).collect();
        waits.sort_by(f64::total_cmp);
        // By nearest rank, so each is a wait that some job had.
        let percentile =
            |percent: usize| waits.get((waits.len() * percent).div_ceil(100).max(1) - 1).map_or(0.0, |w| *w);
        Self {
            queue: None,
            priority: None,
            jobs: jobs.len(),
            never_ran: jobs.iter().filter(|job| !job.has_run()).count(),
            median_seconds: percentile(50),
            p95_seconds: percentile(95),
            max_seconds: percentile(100),
        }
    }
}

impl MachineFigures {
    fn of(pools: &[PoolHistory], run_length: f64) -> Self {
        let hours = |series: fn(&PoolHistory) -> &Series| {
            pools.iter().fold(0.0, |sum, pool| sum + series(pool).hours(run_length))
        };
        let (gpus, used_gpus) = (hours(|pool| &pool.gpus), hours(|pool| &pool.used_gpus));
        Self {
            pool: None,
            cpu_utilisation: share(hours(|pool| &pool.used_cpus), hours(|pool| &pool.cpus)),
            gpu_utilisation: share(used_gpus, gpus),
            idle_gpu_hours: (gpus - used_gpus).max(0.0),
            node_hours: hours(|pool| &pool.nodes),
            cost: pools.iter().all(|pool| !pool.is_unpriced).then(|| hours(|pool| &pool.hourly_cost)),
        }
    }
}

fn share(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}
