//! The figures by the names that files give them.

use std::collections::BTreeMap;

use super::{Figures, JobFigures, MachineFigures};
use crate::{
    error::{Error, Result},
    input::figure::{Figure, Measure, Scope},
};

/// How many names an error lists.
const MOST_LISTED: usize = 12;

impl Figures {
    /// Every measure that has a value. Queues are `namespace/name`.
    pub(crate) fn values(&self) -> BTreeMap<Measure, f64> {
        let mut values = BTreeMap::new();
        for figure in Figure::ALL {
            for jobs in std::iter::once(&self.all).chain(&self.groups) {
                let (queue, priority) = (jobs.queue.clone(), jobs.priority.clone());
                values.extend(jobs.value(figure).map(|it| (Measure { queue, priority, ..Measure::of(figure) }, it)));
            }
            for machines in std::iter::once(&self.machines).chain(&self.pools) {
                let pool = machines.pool.clone();
                values.extend(machines.value(figure).map(|it| (Measure { pool, ..Measure::of(figure) }, it)));
            }
        }
        for quota in &self.quotas {
            let (cluster_queue, resource) = (Some(quota.queue.clone()), Some(quota.resource.clone()));
            let measure = Measure { cluster_queue, resource, ..Measure::of(Figure::QuotaUsed) };
            values.extend(quota.utilisation.map(|it| (measure, it)));
        }
        values
    }

    /// A queue may lack its namespace. The error says why there is no value.
    pub(crate) fn value(&self, measure: &Measure) -> Result<f64> {
        if let Some((_, cause)) = measure.misfit() {
            return Err(Error::input(cause));
        }
        let figure = measure.figure;
        let is_of_jobs = figure.scope() == Scope::Jobs || measure.queue.is_some() || measure.priority.is_some();
        let value = match (&measure.cluster_queue, &measure.resource) {
            (Some(queue), Some(resource)) => self.quota(queue, resource)?,
            _ if is_of_jobs => self.chosen_jobs(measure)?.value(figure),
            _ => self.chosen_machines(measure)?.value(figure),
        };
        value.ok_or_else(|| self.lack_of(measure, is_of_jobs))
    }

    fn quota(&self, queue: &str, resource: &str) -> Result<Option<f64>> {
        let own = self.quotas.iter().filter(|quota| quota.queue == queue);
        match own.clone().find(|quota| quota.resource == resource) {
            Some(quota) => Ok(quota.utilisation),
            None if own.clone().next().is_none() => {
                let queues = self.quotas.iter().map(|quota| &*quota.queue);
                Err(unknown(format!("no ClusterQueue `{queue}` has had quota"), queue, queues))
            }
            None => {
                let resources = own.map(|quota| &*quota.resource);
                Err(unknown(format!("ClusterQueue {queue} has had no quota of `{resource}`"), resource, resources))
            }
        }
    }

    fn chosen_jobs(&self, measure: &Measure) -> Result<&JobFigures> {
        let queue = measure.queue.as_deref().map(|queue| self.queue_named(queue)).transpose()?;
        let of_queue = std::iter::once(&self.all).chain(&self.groups).filter(|jobs| jobs.queue.as_deref() == queue);
        of_queue.clone().find(|jobs| jobs.priority == measure.priority).ok_or_else(|| {
            let priority = measure.priority.as_deref().unwrap_or_default();
            let within = queue.map(|queue| format!(" in queue {queue}")).unwrap_or_default();
            let known = of_queue.filter_map(|jobs| jobs.priority.as_deref());
            unknown(format!("no job{within} has had the priority `{priority}`"), priority, known)
        })
    }

    /// As `namespace/name`.
    fn queue_named(&self, written: &str) -> Result<&str> {
        let queues = self.groups.iter().filter(|it| it.priority.is_none()).filter_map(|it| it.queue.as_deref());
        let as_written = |queue| if written.contains('/') { queue } else { without_namespace(queue) };
        match queues.clone().filter(|queue| as_written(*queue) == written).collect::<Vec<_>>()[..] {
            [only] => Ok(only),
            [] if self.quotas.iter().any(|quota| quota.queue == written) => {
                let cause = format!("`{written}` is a ClusterQueue, and `queue` takes a LocalQueue");
                Err(unknown(cause, "", queues))
            }
            [] => Err(unknown(format!("no job has been in a queue `{written}`"), written, queues.map(as_written))),
            ref several => Err(Error::input(format!("several namespaces have a queue `{written}`"))
                .help(format!("write one of: {}", listed(several)))),
        }
    }

    fn chosen_machines(&self, measure: &Measure) -> Result<&MachineFigures> {
        let Some(name) = &measure.pool else { return Ok(&self.machines) };
        let pools = self.pools.iter().chain(&self.unused_pools);
        let (mut found, known) = (pools.clone(), pools.filter_map(|pool| pool.pool.as_deref()));
        let found = found.find(|pool| pool.pool.as_ref() == Some(name));
        found.ok_or_else(|| unknown(format!("there is no pool `{name}`"), name, known))
    }

    fn lack_of(&self, measure: &Measure, is_of_jobs: bool) -> Error {
        let lacks = |why: &str| Error::input(format!("there is no figure for {measure}: {why}"));
        match measure.figure {
            _ if is_of_jobs && self.waits.jobs == 0 => lacks("there has been no job"),
            Figure::CostShare if self.machines.cost.is_some() => lacks("nothing has been spent"),
            Figure::Cost | Figure::IdleCost | Figure::CostShare => {
                let unpriced = self.pools.iter().filter(|pool| pool.cost.is_none());
                let unpriced: Vec<&str> = unpriced.filter_map(|pool| pool.pool.as_deref()).collect();
                let why = match &measure.pool {
                    Some(_) => "its machines have no price".to_owned(),
                    None if unpriced.is_empty() => "no machine has a price".to_owned(),
                    None => format!("the machines of {} have no price", listed(&unpriced)),
                };
                lacks(&why).help("give each pool a `price`, or an `instanceType` that has one")
            }
            Figure::QuotaUsed => lacks("its nominal quota is 0, or no time has passed"),
            Figure::CpuUtilisation => lacks("no node has had CPUs for any time"),
            _ => lacks("no node has had GPUs for any time"),
        }
    }
}

impl JobFigures {
    fn value(&self, figure: Figure) -> Option<f64> {
        let [preempted, evicted] = [&self.preemptions, &self.other_evictions];
        Some(match figure {
            Figure::Jobs => self.waits.jobs as f64,
            _ if self.waits.jobs == 0 => return None,
            Figure::Completed => self.completed as f64,
            Figure::Failed => self.failed as f64,
            Figure::Deleted => self.deleted as f64,
            Figure::Unfinished => self.unfinished as f64,
            Figure::NeverRan => self.waits.never_ran as f64,
            Figure::WaitMedian => self.waits.median_seconds,
            Figure::WaitMean => self.waits.mean_seconds,
            Figure::WaitP95 => self.waits.p95_seconds,
            Figure::WaitMax => self.waits.max_seconds,
            Figure::TurnaroundMedian => self.turnaround.median_seconds,
            Figure::TurnaroundP95 => self.turnaround.p95_seconds,
            Figure::TurnaroundMax => self.turnaround.max_seconds,
            Figure::SlowdownMedian => self.slowdown.median,
            Figure::SlowdownP95 => self.slowdown.p95,
            Figure::SlowdownMax => self.slowdown.max,
            Figure::Preemptions => preempted.count as f64,
            Figure::OtherEvictions => evicted.count as f64,
            Figure::LostGpuHours => preempted.lost.gpu_hours + evicted.lost.gpu_hours,
            Figure::LostCpuHours => preempted.lost.cpu_hours + evicted.lost.cpu_hours,
            Figure::GpuHours => self.work.gpu_hours,
            Figure::CpuHours => self.work.cpu_hours,
            // The cost of the whole run is the bill.
            Figure::Cost if self.queue.is_some() || self.priority.is_some() => self.cost_of_jobs?,
            Figure::CostShare => self.cost_share?,
            _ => return None,
        })
    }
}

impl MachineFigures {
    fn value(&self, figure: Figure) -> Option<f64> {
        match figure {
            Figure::CpuUtilisation => self.cpu_utilisation,
            Figure::GpuUtilisation => self.gpu_utilisation,
            Figure::IdleGpuHours => self.gpu_utilisation.map(|_| self.idle_gpu_hours),
            Figure::NodeHours => Some(self.node_hours),
            Figure::Cost => self.cost,
            Figure::IdleCost => self.idle_cost,
            _ => None,
        }
    }
}

fn without_namespace(queue: &str) -> &str {
    queue.split_once('/').map_or(queue, |(_, name)| name)
}

fn unknown<'a>(cause: String, written: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let mut known: Vec<&str> = known.filter(|name| !name.is_empty()).collect();
    known.dedup();
    let so_far = if known.is_empty() { "none".to_owned() } else { listed(&known) };
    Error::input(cause).help(format!("so far there are: {so_far}")).suggest(written, known)
}

fn listed(names: &[&str]) -> String {
    let more = if names.len() > MOST_LISTED { ", …" } else { "" };
    names[..names.len().min(MOST_LISTED)].join(", ") + more
}
