//! The Standard Workload Format of the Parallel Workloads Archive: 18 numbers a line, below comments that start with `;`.

use std::{collections::BTreeMap, sync::Arc};

use super::{Field, Format, Keys, PLAIN, Table};
use crate::{
    error::Result,
    input::job_load::trace::{
        table::{Cells, Origin, about},
        tally::LeftOut,
    },
    text::Source,
};

const TITLES: &str = "job submit_seconds wait run processors cpu_time used_memory requested_processors requested_time \
                      requested_memory status user group executable queue partition preceding_job think_time";
const FIELDS: usize = 18;

pub(in super::super) const FORMAT: Format = Format {
    columns: &[
        (Field::Name, "job"),
        (Field::Arrival, "submit_seconds"),
        (Field::Duration, "whole_run"),
        (Field::Pods, "nodes"),
        (Field::TotalCpu, "all_processors"),
        (Field::TotalMemory, "all_memory_bytes"),
    ],
    passed_over: TITLES,
    absent: &["-1"],
    has_own_clock: true,
    refine,
    ..PLAIN
};

const PROCESSORS: &[Origin] = &[("processors", ""), ("requested_processors", "")];
const DERIVED: [(&str, &[Origin]); 4] = [
    ("whole_run", &[("run", "")]),
    ("nodes", PROCESSORS),
    ("all_processors", PROCESSORS),
    ("all_memory_bytes", &[("requested_memory", ""), ("used_memory", "")]),
];

/// The statuses of a line that is only one of the times that a job ran.
const PARTIAL: std::ops::RangeInclusive<f64> = 2.0..=4.0;
const CANCELLED: f64 = 5.0;

fn lines_of_jobs(text: &str) -> impl Iterator<Item = (Vec<&str>, usize)> {
    let lines = text.lines().map(str::trim).zip(1..);
    let jobs = lines.filter(|(text, _)| !text.is_empty() && !text.starts_with([';', '#']));
    jobs.map(|(text, line)| (text.split_whitespace().collect(), line))
}

fn is_number(cell: &str) -> bool {
    cell.parse().is_ok_and(f64::is_finite)
}

pub(in super::super) fn is_swf(text: &str) -> bool {
    let has_comment = text.trim_start().starts_with(';');
    lines_of_jobs(text).next().is_some_and(|(cells, _)| {
        cells.len() >= if has_comment { 2 } else { FIELDS } && cells.iter().take(2).all(|cell| is_number(cell))
    })
}

pub(in super::super) fn read(source: &Arc<Source>) -> Result<Table> {
    let mut table = Table::new(source, 1, None);
    TITLES.split_whitespace().try_for_each(|title| table.add_column(title, 1).map(drop))?;
    for (cells, line) in lines_of_jobs(&source.text) {
        if cells.len() < FIELDS {
            let cause = format!("this line has {} fields, and the Standard Workload Format {FIELDS}", cells.len());
            return Err(table.error_at(line, "", cause));
        }
        let row = table.add_row(line, cells)?;
        // Some logs have names in the later fields, or more fields.
        if let Some(column) = table.columns[1..11].iter().find(|column| !is_number(column.written(row))) {
            return Err(table.error_in(column, row, about(column.written(row), "is not a number")));
        }
    }
    Ok(table)
}

/// Of a comment such as `; MaxProcs: 128`.
fn declared(text: &str, key: &str) -> Option<f64> {
    let mut entries = text.lines().filter_map(|line| line.trim().strip_prefix(';')?.split_once(':'));
    let (_, value) = entries.find(|(name, _)| name.trim().eq_ignore_ascii_case(key))?;
    value.split_whitespace().next()?.parse().ok().filter(|number| *number >= 1.0)
}

fn refine(table: &mut Table, keys: &Keys) -> Result {
    let text = &table.source.text;
    let per_node = declared(text, "MaxProcs").zip(declared(text, "MaxNodes")).map(|(all, nodes)| (all / nodes).ceil());
    let titles = ["job", "run", "status", "processors", "requested_processors", "requested_memory", "used_memory"];
    let [job, run, status, given, asked, asked_memory, used_memory] = titles.map(|title| table.column(title));
    let number = |column: Option<&Cells>, row| column?.written(row).parse::<f64>().ok().filter(|it| *it >= 0.0);
    let positive =
        |columns: [Option<&Cells>; 2], row| columns.iter().filter_map(|it| number(*it, row)).find(|it| *it > 0.0);

    // A job that was preempted has a line for each time that it ran, and perhaps one that sums them up.
    let is_part = |row| number(status, row).is_some_and(|status| PARTIAL.contains(&status));
    let id = |row| job.map_or("", |job| job.written(row));
    let mut parted: BTreeMap<&str, (usize, f64)> = BTreeMap::new();
    for row in (0..table.rows.len()).filter(|row| is_part(*row)) {
        parted.entry(id(row)).or_insert((row, 0.0)).1 += number(run, row).unwrap_or_default();
    }
    (0..table.rows.len()).filter(|row| !is_part(*row)).for_each(|row| _ = parted.remove(id(row)));

    let mut derived = DERIVED.map(Cells::derived);
    let mut left_out = Vec::new();
    for row in 0..table.rows.len() {
        let whole = parted.get(id(row)).filter(|(first, _)| *first == row).map(|(_, seconds)| *seconds);
        let (seconds, processors) = (whole.or(number(run, row)), positive([given, asked], row));
        let is_cancelled_unrun = number(status, row) == Some(CANCELLED) && seconds == Some(0.0);
        left_out.push(match seconds {
            _ if is_part(row) && whole.is_none() => Some(LeftOut::Step),
            Some(_) if !is_cancelled_unrun => None,
            _ => Some(LeftOut::NeverStarted),
        });
        let nodes = processors.filter(|_| keys.pod_size.is_none()).map(|all| (all / per_node.unwrap_or(1.0)).ceil());
        // It is in kilobytes, for each processor.
        let bytes = positive([asked_memory, used_memory], row).map(|each| each * 1_024.0 * processors.unwrap_or(1.0));
        for (column, number) in derived.iter_mut().zip([seconds, nodes, processors, bytes]) {
            column.set(row, &number.map(|number| number.to_string()).unwrap_or_default());
        }
    }
    table.rows.iter_mut().zip(left_out).for_each(|(row, why)| row.left_out = why);
    table.columns.extend(derived);
    Ok(())
}
