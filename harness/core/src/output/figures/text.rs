//! The figures as tables. A column of nothing but zeros is left out.

use std::fmt;

use super::{
    Figures, JobFigures, MachineFigures,
    Unit::{self, Count, Hours, Money, Ratio, Seconds, Share},
};
use crate::text::{Column, aligned};

/// Its title, its unit, and its value in a row.
type Spec<T> = (&'static str, Unit, fn(&T) -> Option<f64>);

const JOBS: &[Spec<JobFigures>] = &[
    ("ARRIVED", Count, |jobs| Some(jobs.waits.jobs as f64)),
    ("COMPLETED", Count, |jobs| Some(jobs.completed as f64)),
    ("FAILED", Count, |jobs| Some(jobs.failed as f64)),
    ("DELETED", Count, |jobs| Some(jobs.deleted as f64)),
    ("UNFINISHED", Count, |jobs| Some(jobs.unfinished as f64)),
    ("NEVER RAN", Count, |jobs| Some(jobs.waits.never_ran as f64)),
    ("GPU-HOURS", Hours, |jobs| Some(jobs.work.gpu_hours)),
    ("CPU-HOURS", Hours, |jobs| Some(jobs.work.cpu_hours)),
    ("COST", Money, |jobs| jobs.cost_of_jobs),
    ("SHARE", Share, |jobs| jobs.cost_share),
];

const EVICTIONS: &[Spec<JobFigures>] = &[
    ("PREEMPTIONS", Count, |jobs| Some(jobs.preemptions.count as f64)),
    ("OTHERS", Count, |jobs| Some(jobs.other_evictions.count as f64)),
    ("GPU-HOURS LOST", Hours, |jobs| Some(jobs.preemptions.lost.gpu_hours + jobs.other_evictions.lost.gpu_hours)),
    ("CPU-HOURS LOST", Hours, |jobs| Some(jobs.preemptions.lost.cpu_hours + jobs.other_evictions.lost.cpu_hours)),
];

const MACHINES: &[Spec<MachineFigures>] = &[
    ("NODE-HOURS", Hours, |machines| Some(machines.node_hours)),
    ("CPU USED", Share, |machines| machines.cpu_utilisation),
    ("GPU USED", Share, |machines| machines.gpu_utilisation),
    ("IDLE GPU-HOURS", Hours, |machines| machines.gpu_utilisation.map(|_| machines.idle_gpu_hours)),
    ("COST", Money, |machines| machines.cost),
    ("IDLE COST", Money, |machines| machines.idle_cost),
];

impl Figures {
    /// Whether the run has had jobs, or has cost anything.
    pub(crate) fn are_telling(&self) -> bool {
        self.waits.jobs > 0 || self.pools.iter().any(|pool| pool.cost.is_some_and(|cost| cost > 0.0))
    }

    /// A group that is all of the one above it gets no row.
    fn job_rows(&self) -> Vec<(String, &JobFigures)> {
        let size_of = |queue: Option<&str>| queue.and_then(|it| self.queue(it)).unwrap_or(&self.all).waits.jobs;
        let has_queues = self.groups.iter().any(|it| it.priority.is_none() && it.waits.jobs < self.waits.jobs);
        let (of_queues, of_priorities): (Vec<_>, Vec<_>) = self.groups.iter().partition(|it| it.queue.is_some());
        let mut rows = vec![("all".to_owned(), &self.all)];
        for jobs in of_priorities.into_iter().chain(of_queues.into_iter().filter(|_| has_queues)) {
            let queue = jobs.queue.as_deref();
            let label = match (queue, jobs.priority.as_deref()) {
                (Some(""), None) => "in no queue".to_owned(),
                (Some(queue), None) => format!("queue {queue}"),
                _ if jobs.waits.jobs == size_of(queue) => continue,
                (_, Some("") | None) => "  no priority".to_owned(),
                (_, Some(priority)) => format!("  priority {priority}"),
            };
            rows.push((label, jobs));
        }
        rows.retain(|(_, jobs)| jobs.waits.jobs > 0);
        rows
    }

    fn machine_rows(&self) -> Vec<(String, &MachineFigures)> {
        let pools = self.pools.iter().map(|pool| (pool.pool.clone().unwrap_or_default(), pool));
        pools.chain((self.pools.len() > 1).then(|| ("(all)".to_owned(), &self.machines))).collect()
    }

    fn quota_table(&self) -> Option<String> {
        let used = self.quotas.iter().filter_map(|quota| Some((quota, quota.utilisation.filter(|it| *it > 0.0)?)));
        let rows = used.map(|(quota, used)| vec![quota.queue.clone(), quota.resource.clone(), Share.show(used)]);
        lined_up(&["CLUSTERQUEUE", "RESOURCE", "QUOTA USED"], rows, 2)
    }

    fn split_of_the_cost(&self) -> Option<String> {
        let cost = self.machines.cost.filter(|cost| *cost > 0.0 && self.waits.jobs > 0)?;
        let [cost, jobs, others, idle] =
            [cost, self.cost_of_jobs?, self.cost_of_other_pods?, self.machines.idle_cost?].map(|it| Money.show(it));
        Some(format!("cost {cost} = jobs {jobs} + other pods {others} + idle {idle}\n"))
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let jobs = self.job_rows();
        let parts = [
            table("JOBS", &jobs, JOBS),
            times(&jobs),
            table("EVICTIONS", &jobs, EVICTIONS),
            self.quota_table(),
            table("POOL", &self.machine_rows(), MACHINES),
            self.split_of_the_cost(),
        ];
        let parts: Vec<String> = parts.into_iter().flatten().collect();
        f.write_str(&if parts.is_empty() { "no jobs, and no node-hours\n".to_owned() } else { parts.join("\n") })
    }
}

fn times(rows: &[(String, &JobFigures)]) -> Option<String> {
    let spread = |unit: Unit, values: [f64; 3]| values.map(|value| unit.show(value)).join(" / ");
    let rows = rows.iter().map(|(label, JobFigures { waits, turnaround, slowdown, .. })| {
        vec![
            label.clone(),
            spread(Seconds, [waits.median_seconds, waits.p95_seconds, waits.max_seconds]),
            spread(Seconds, [turnaround.median_seconds, turnaround.p95_seconds, turnaround.max_seconds]),
            spread(Ratio, [slowdown.median, slowdown.p95, slowdown.max]),
        ]
    });
    lined_up(&["MEDIAN / P95 / MAX", "WAIT", "TURNAROUND", "SLOWDOWN"], rows, 4)
}

fn table<T>(title: &str, rows: &[(String, &T)], columns: &[Spec<T>]) -> Option<String> {
    let tells = |(.., value): &&Spec<T>| rows.iter().any(|(_, row)| value(row).is_some_and(|value| value > 0.0));
    let columns: Vec<&Spec<T>> = columns.iter().filter(tells).collect();
    let titles: Vec<&str> = std::iter::once(title).chain(columns.iter().map(|(title, ..)| *title)).collect();
    let rows = rows.iter().filter(|_| !columns.is_empty()).map(|(label, row)| {
        let cells = columns.iter().map(|(_, unit, value)| value(row).map_or("-".to_owned(), |it| unit.show(it)));
        std::iter::once(label.clone()).chain(cells).collect()
    });
    lined_up(&titles, rows, 1)
}

/// Nothing without rows. The first so many columns line up on the left.
fn lined_up(titles: &[&str], rows: impl Iterator<Item = Vec<String>>, left: usize) -> Option<String> {
    let titles = titles.iter().map(ToString::to_string).collect();
    let lines: Vec<Vec<String>> = std::iter::once(titles).chain(rows).collect();
    (lines.len() > 1).then(|| aligned(lines.iter(), |it| if it < left { Column::Left(0) } else { Column::Right(0) }))
}
