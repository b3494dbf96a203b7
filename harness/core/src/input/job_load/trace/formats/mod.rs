//! The formats that are known by their titles or their layout, and what their columns mean.

mod sacct;
pub(super) mod swf;
#[cfg(test)]
mod tests;
pub(super) mod workloads;

use super::{
    Keys,
    columns::{Field, is_same_title},
    table::Table,
};
use crate::error::Result;

pub(super) struct Format {
    /// A header is this format's if it has one title of each of these lists.
    signature: &'static [&'static str],
    /// The titles for a field, of which the first that the file has is taken. Other fields go by their usual titles.
    pub columns: &'static [(Field, &'static str)],
    /// Titles that get no usual meaning, and no warning.
    pub passed_over: &'static str,
    /// What it writes for a time or a number that it does not have.
    pub absent: &'static [&'static str],
    /// Whether its times count from long before its first job.
    pub has_own_clock: bool,
    /// Marks the rows that are no jobs, and adds columns that it works out from the others.
    pub refine: fn(&mut Table, &Keys) -> Result,
    /// For a file that does not say when its jobs arrive.
    pub advice: &'static str,
}

pub(super) const PLAIN: Format = Format {
    signature: &[],
    columns: &[],
    passed_over: "",
    absent: &[],
    has_own_clock: false,
    refine: |_, _| Ok(()),
    advice: "name the column that says when a job is submitted, as in `columns: {arrival: Start}`",
};

/// Its `queue` is the time that a job waited.
const HELIOS: Format = Format {
    signature: &["gpu_num", "cpu_num", "node_num", "submit_time"],
    columns: &[
        (Field::Start, "start_time"),
        (Field::End, "end_time"),
        (Field::Pods, "node_num"),
        (Field::TotalGpus, "gpu_num"),
        (Field::TotalCpu, "cpu_num"),
        (Field::State, "state"),
    ],
    passed_over: "user queue",
    ..PLAIN
};

/// On its cluster Kalos, `duration` counts from the submission, and so holds the wait too.
const ACME: Format = Format {
    signature: &["gpu_num", "cpu_num", "node_num", "submit_time", "start_time", "end_time", "gpu_time mem_per_pod_GB"],
    columns: &[
        (Field::Start, "start_time"),
        (Field::End, "end_time"),
        (Field::Pods, "node_num"),
        (Field::TotalGpus, "gpu_num"),
        (Field::TotalCpu, "cpu_num"),
        (Field::Memory, "mem_per_pod_GB"),
        (Field::State, "state"),
    ],
    passed_over: "user queue duration gpu_time shared_mem_per_pod fail_time stop_time",
    ..PLAIN
};

const ALIBABA_2023: Format = Format {
    signature: &["num_gpu", "gpu_milli", "cpu_milli"],
    columns: &[
        (Field::Arrival, "creation_time"),
        (Field::Start, "scheduled_time"),
        (Field::End, "deletion_time"),
        (Field::Gpus, "num_gpu"),
        (Field::GpuFraction, "gpu_milli"),
        (Field::State, "pod_phase"),
    ],
    has_own_clock: true,
    advice: "take a list of pods that has the column creation_time, such as openb_pod_list_default.csv",
    ..PLAIN
};

impl Format {
    pub fn of(titles: &[&str]) -> &'static Self {
        let has_one_of = |wanted: &&str| titles.iter().any(|title| is_among(title, wanted));
        let mut known = [&ACME, &HELIOS, &ALIBABA_2023, &sacct::FORMAT].into_iter();
        known.find(|format| format.signature.iter().all(has_one_of)).unwrap_or(&PLAIN)
    }

    /// Titles such as `job_id`, `submit` and `elapsed` could be anybody's.
    pub fn of_table(table: &Table) -> &'static Self {
        let format = Self::of(&table.titles());
        if format.signature == sacct::FORMAT.signature && !sacct::is_evident(table) { &PLAIN } else { format }
    }

    /// Then it is a scheduler's log, and its titles are not in doubt.
    pub fn is_known(&self) -> bool {
        !self.columns.is_empty()
    }
}

pub(super) fn is_among(title: &str, titles: &str) -> bool {
    titles.split_whitespace().any(|known| is_same_title(known, title))
}
