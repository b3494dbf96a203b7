//! A run in numbers.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Ending, History, JobHistory, PoolHistory, Series, Work};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Figures {
    pub completed: usize,
    pub failed: usize,
    pub deleted: usize,
    pub unfinished: usize,
    pub waits: Waits,
    /// Each queue as a whole, and then each of its priorities.
    pub waits_by_queue: Vec<Waits>,
    pub preemptions: Losses,
    pub other_evictions: Losses,
    pub quotas: Vec<QuotaFigures>,
    pub machines: MachineFigures,
    pub pools: Vec<MachineFigures>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Waits {
    /// Absent for all, as is the priority.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<String>,
    pub jobs: usize,
    /// They count with their waits so far.
    pub never_ran: usize,
    pub median_seconds: f64,
    pub p95_seconds: f64,
    pub max_seconds: f64,
}

#[derive(Default, Serialize)]
pub(crate) struct Losses {
    pub count: usize,
    pub lost: Work,
}

#[derive(Serialize)]
pub(crate) struct QuotaFigures {
    pub queue: String,
    pub resource: String,
    /// Reserved over nominal, so borrowing can take it above 1. Nothing without a nominal quota.
    pub utilisation: Option<f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct MachineFigures {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// Requested by bound pods over allocatable. Nothing where nothing was allocatable.
    pub cpu_utilisation: Option<f64>,
    pub gpu_utilisation: Option<f64>,
    pub idle_gpu_hours: f64,
    pub node_hours: f64,
    /// Nothing if a machine is unpriced, as a sum without it would favour the side that has it.
    pub cost: Option<f64>,
}

impl Figures {
    pub fn of(history: &History) -> Self {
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
