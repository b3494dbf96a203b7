//! The rows that text and Markdown share.

use std::collections::BTreeMap;

use super::Comparison;
use crate::analysis::history::{Figures, MachineFigures, Waits};

pub(super) struct Section {
    pub columns: &'static [&'static str],
    pub rows: Vec<Row>,
}

/// Its label is our words, and then users' names.
pub(super) struct Row {
    pub label: &'static str,
    pub names: Vec<String>,
    pub cells: Vec<String>,
}

#[derive(Clone, Copy)]
enum Unit {
    Count,
    Hours,
    Money,
    Share,
}

impl Comparison {
    pub(super) fn tables(&self) -> [Section; 2] {
        let both = [&self.a.figures, &self.b.figures];
        [waits(both), totals(both)]
    }
}

fn waits(both: [&Figures; 2]) -> Section {
    let groups = joined(both.map(|figures| {
        std::iter::once(&figures.waits)
            .chain(&figures.waits_by_queue)
            .map(|waits| ((&waits.queue, &waits.priority), waits))
    }));
    let priorities = |queue| groups.keys().filter(|(other, priority)| *other == queue && priority.is_some()).count();
    let mut rows = Vec::new();
    for (&(queue, priority), waits) in &groups {
        // A queue with one priority needs only one row.
        if priority.is_some() && priorities(queue) == 1 {
            continue;
        }
        let cell = |show: fn(&Waits) -> String| match waits.map(|waits| waits.map_or("-".to_owned(), show)) {
            [a, b] if a == b => a,
            [a, b] => format!("{a} → {b}"),
        };
        let (label, name) = match (queue.as_deref(), priority.as_deref()) {
            (None, _) => ("all jobs", None),
            (Some(""), None) => ("in no queue", None),
            (Some(queue), None) => ("queue", Some(queue)),
            (_, Some("")) => ("  no priority", None),
            (_, Some(priority)) => ("  priority", Some(priority)),
        };
        let cells = vec![
            cell(|waits| waits.jobs.to_string()),
            cell(|waits| waits.never_ran.to_string()),
            cell(|waits| brief(waits.median_seconds)),
            cell(|waits| brief(waits.p95_seconds)),
            cell(|waits| brief(waits.max_seconds)),
        ];
        rows.push(Row { label, names: name.into_iter().map(str::to_owned).collect(), cells });
    }
    Section { columns: &["Waits, A → B", "Jobs", "Never ran", "Median", "p95", "Maximum"], rows }
}

fn totals(both: [&Figures; 2]) -> Section {
    use Unit::*;
    let of = |figure: fn(&Figures) -> f64| both.map(|figures| Some(figure(figures)));
    let has_gpus = both.iter().any(|figures| figures.machines.gpu_utilisation.is_some());
    let pools = joined(both.map(|figures| figures.pools.iter().filter_map(|pool| Some((pool.pool.as_ref()?, pool)))));
    let pools = if pools.len() > 1 { pools } else { BTreeMap::new() };

    let mut rows = vec![row("jobs completed", Count, of(|run| run.completed as f64))];
    rows.extend(unless_zero("jobs failed", Count, of(|run| run.failed as f64)));
    rows.extend(unless_zero("jobs deleted", Count, of(|run| run.deleted as f64)));
    rows.extend(unless_zero("jobs unfinished", Count, of(|run| run.unfinished as f64)));
    rows.push(row("preemptions", Count, of(|run| run.preemptions.count as f64)));
    rows.extend(unless_zero("  GPU-hours lost", Hours, of(|run| run.preemptions.lost.gpu_hours)));
    rows.extend(unless_zero("  CPU-hours lost", Hours, of(|run| run.preemptions.lost.cpu_hours)));
    rows.extend(unless_zero("  pod-hours lost", Hours, of(|run| run.preemptions.lost.pod_hours)));
    rows.extend(unless_zero("other evictions", Count, of(|run| run.other_evictions.count as f64)));
    rows.extend(unless_zero("  GPU-hours lost", Hours, of(|run| run.other_evictions.lost.gpu_hours)));
    rows.extend(unless_zero("  CPU-hours lost", Hours, of(|run| run.other_evictions.lost.cpu_hours)));
    rows.extend(unless_zero("  pod-hours lost", Hours, of(|run| run.other_evictions.lost.pod_hours)));
    for ((queue, resource), quotas) in joined(both.map(|run| run.quotas.iter().map(|q| ((&q.queue, &q.resource), q)))) {
        let used = unless_zero("quota used of", Share, quotas.map(|quota| quota?.utilisation));
        rows.extend(used.map(|row| Row { names: vec![queue.clone(), resource.clone()], ..row }));
    }
    rows.push(row("CPU utilisation", Share, both.map(|run| run.machines.cpu_utilisation)));
    if has_gpus {
        rows.push(row("GPU utilisation", Share, both.map(|run| run.machines.gpu_utilisation)));
        rows.push(row("idle GPU-hours", Hours, of(|run| run.machines.idle_gpu_hours)));
    }
    for (label, unit) in [("node-hours", Hours), ("cost", Money)] {
        let figure = |machines: &MachineFigures| match unit {
            Money => machines.cost,
            _ => Some(machines.node_hours),
        };
        rows.push(row(label, unit, both.map(|run| figure(&run.machines))));
        for (name, pools) in &pools {
            let values = pools.map(|pool| pool.map_or(Some(0.0), figure));
            rows.push(Row { names: vec![(*name).clone()], ..row("  pool", unit, values) });
        }
    }
    Section { columns: &["Totals", "A", "B", "Change"], rows }
}

/// Every key of either side, with what each side has for it.
fn joined<K: Ord, V: Copy>(sides: [impl Iterator<Item = (K, V)>; 2]) -> BTreeMap<K, [Option<V>; 2]> {
    let mut joined = BTreeMap::new();
    for (side, entries) in sides.into_iter().enumerate() {
        entries.for_each(|(key, value)| joined.entry(key).or_insert([None, None])[side] = Some(value));
    }
    joined
}

fn unless_zero(label: &'static str, unit: Unit, values: [Option<f64>; 2]) -> Option<Row> {
    values.iter().flatten().any(|value| *value != 0.0).then(|| row(label, unit, values))
}

fn row(label: &'static str, unit: Unit, values: [Option<f64>; 2]) -> Row {
    let (scale, digits, sign) = match unit {
        Unit::Count => (1.0, 0, ""),
        Unit::Hours => (1.0, 1, ""),
        Unit::Money => (1.0, 2, ""),
        Unit::Share => (100.0, 1, "%"),
    };
    let absent = if matches!(unit, Unit::Money) { "unpriced" } else { "-" };
    let [a, b] =
        values.map(|value| value.map_or(absent.to_owned(), |value| format!("{:.digits$}{sign}", value * scale)));
    let change = match (values, unit) {
        _ if a == b => String::new(),
        ([Some(a), Some(b)], Unit::Share) => format!("{:+.1} points", (b - a) * scale),
        ([Some(a), Some(b)], Unit::Hours | Unit::Money) if a > 0.0 => {
            format!("{:+.digits$} ({:+.1}%)", b - a, (b - a) / a * 100.0)
        }
        ([Some(a), Some(b)], _) => format!("{:+.digits$}", b - a),
        _ => String::new(),
    };
    Row { label, names: Vec::new(), cells: vec![a, b, change] }
}

/// Its two largest units: `45s`, `12m30s`, `3h5m`, `2d4h`.
pub(super) fn brief(seconds: f64) -> String {
    if seconds < 60.0 {
        return format!("{}s", (seconds * 1e3).round() / 1e3);
    }
    let whole = seconds as u64;
    let (large, large_unit, small, small_unit) = match whole {
        ..3_600 => (whole / 60, 'm', whole % 60, 's'),
        3_600..86_400 => (whole / 3_600, 'h', whole / 60 % 60, 'm'),
        _ => (whole / 86_400, 'd', whole / 3_600 % 24, 'h'),
    };
    if small == 0 { format!("{large}{large_unit}") } else { format!("{large}{large_unit}{small}{small_unit}") }
}
