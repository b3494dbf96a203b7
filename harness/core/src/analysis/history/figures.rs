//! A run in numbers.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{History, JobFigures, JobHistory, PoolHistory, Series, Waits, job_figures::Group};

/// A run in numbers, as `towtank run` gives them. See [`Tank::figures`](crate::Tank::figures).
///
/// It dereferences to the figures of all jobs.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    #[serde(flatten)]
    pub(crate) all: JobFigures,
    /// Each priority, and then each queue as a whole and by priority.
    pub(crate) groups: Vec<JobFigures>,
    /// The waits of the groups that have a queue.
    pub(crate) waits_by_queue: Vec<Waits>,
    pub(crate) quotas: Vec<QuotaFigures>,
    pub(crate) machines: MachineFigures,
    pub(crate) pools: Vec<MachineFigures>,
    /// With the jobs' cost and the idle cost, it adds up to the bill.
    pub(crate) cost_of_other_pods: Option<f64>,
}

impl std::ops::Deref for Figures {
    type Target = JobFigures;

    fn deref(&self) -> &JobFigures {
        &self.all
    }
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
    /// The part that no pod took.
    pub(crate) idle_cost: Option<f64>,
}

impl Figures {
    pub(crate) fn of(history: &History) -> Self {
        let History { jobs, length, .. } = history;
        let machines = MachineFigures::of(&history.pools, *length);
        let mut groups: BTreeMap<Group<'_>, Vec<&JobHistory>> = BTreeMap::new();
        for job in jobs {
            let (queue, priority) = (Some(&*job.queue), Some(&*job.priority));
            for group in [(None, priority), (queue, None), (queue, priority)] {
                groups.entry(group).or_default().push(job);
            }
        }
        let of_group =
            |(group, jobs): (Group<'_>, Vec<&JobHistory>)| JobFigures::of(group, &jobs, *length, machines.cost);
        let all = of_group(((None, None), jobs.iter().collect()));
        let groups: Vec<JobFigures> = groups.into_iter().map(of_group).collect();
        let used_cost = history.pools.iter().fold(0.0, |sum, pool| sum + pool.used_cost);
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
            cost_of_other_pods: all.cost_of_jobs.map(|of_jobs| rest(used_cost, of_jobs)),
            all,
            waits_by_queue: groups.iter().filter(|it| it.queue.is_some()).map(|it| it.waits.clone()).collect(),
            groups,
            quotas: quotas.collect(),
            machines,
            pools: history.pools.iter().map(of_pool).collect(),
        }
    }
}

impl MachineFigures {
    fn of(pools: &[PoolHistory], run_length: f64) -> Self {
        let hours = |series: fn(&PoolHistory) -> &Series| {
            pools.iter().fold(0.0, |sum, pool| sum + series(pool).hours(run_length))
        };
        let (gpus, used_gpus) = (hours(|pool| &pool.gpus), hours(|pool| &pool.used_gpus));
        // Nodes that a user made are on no bill, which does not make them free.
        let has_bill = pools.is_empty() || pools.iter().any(|pool| pool.is_billed);
        let cost = (has_bill && pools.iter().all(|pool| !pool.is_unpriced)).then(|| hours(|pool| &pool.hourly_cost));
        Self {
            pool: None,
            cpu_utilisation: share(hours(|pool| &pool.used_cpus), hours(|pool| &pool.cpus)),
            gpu_utilisation: share(used_gpus, gpus),
            idle_gpu_hours: (gpus - used_gpus).max(0.0),
            node_hours: hours(|pool| &pool.nodes),
            cost,
            idle_cost: cost.map(|cost| rest(cost, pools.iter().map(|pool| pool.used_cost).sum())),
        }
    }
}

fn share(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

/// What sums of floats leave over is nothing.
fn rest(whole: f64, part: f64) -> f64 {
    if whole - part > whole * 1e-9 { whole - part } else { 0.0 }
}
