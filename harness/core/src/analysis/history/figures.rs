//! Sums up a history.

use std::collections::BTreeMap;

use super::{Figures, History, JobFigures, JobHistory, MachineFigures, PoolHistory, Series, job_figures::Group};
use crate::output::figures::QuotaFigures;

impl Figures {
    pub(crate) fn of(history: &History) -> Self {
        let History { jobs, length, .. } = history;
        let priced = |machines: MachineFigures, has_price: bool| match has_price {
            true => machines,
            false => MachineFigures { cost: None, idle_cost: None, ..machines },
        };
        // A cluster that has had no node is free only if a node would have cost something.
        let has_price = !history.pools.is_empty() || history.offered_pools.iter().any(|(_, has_price)| *has_price);
        let machines = priced(MachineFigures::of(&history.pools, *length), has_price);
        let unused = history.offered_pools.iter().filter(|(name, _)| history.pools.iter().all(|it| it.name != *name));
        let unused = unused.map(|(name, has_price)| {
            priced(MachineFigures { pool: Some(name.clone()), ..MachineFigures::of(&[], *length) }, *has_price)
        });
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
            unused_pools: unused.collect(),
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
