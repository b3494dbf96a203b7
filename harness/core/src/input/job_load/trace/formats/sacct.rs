//! What Slurm's `sacct` prints.

use std::collections::{BTreeMap, BTreeSet};

use super::{Field, Format, Keys, Table};
use crate::{
    error::Result,
    input::job_load::{
        MOST_JOBS,
        trace::{
            numbers::{self, Mark},
            table::{Cells, Origin, about},
            tally::{Altered, LeftOut},
        },
    },
};

pub(super) const FORMAT: Format = Format {
    signature: &[
        "JobID JobIDRaw JobName",
        "Submit AllocTRES ReqTRES AllocCPUS NCPUS NNodes",
        "Elapsed ElapsedRaw End ExitCode AllocTRES",
    ],
    columns: &[
        (Field::Duration, "Elapsed ElapsedRaw"),
        (Field::Start, "Start"),
        (Field::End, "End"),
        (Field::State, "State"),
        (Field::Pods, "tres_nodes"),
        (Field::TotalCpu, "tres_cpus"),
        (Field::TotalMemory, "tres_bytes"),
        (Field::TotalGpus, "tres_gpus"),
        (Field::GpuType, "gpuType"),
    ],
    // Its TotalCPU is a time.
    passed_over: "JobID JobIDRaw JobName AllocTRES ReqTRES AllocGRES ReqGRES AllocCPUS NCPUS ReqCPUS NNodes AllocNodes \
                  ReqNodes ReqMem ElapsedRaw ExitCode User NodeList TotalCPU",
    absent: &["Unknown", "None"],
    has_own_clock: false,
    refine,
    advice: "run `sacct --parsable2 --format JobID,Submit,Start,End,Elapsed,State,Partition,QOS,AllocTRES`",
};

const GPUS: &[Origin] = &[("AllocTRES", "gres/gpu"), ("ReqTRES", "gres/gpu"), ("AllocGRES", ""), ("ReqGRES", "")];
const DERIVED: [(&str, &[Origin]); 6] = [
    (
        "tres_nodes",
        &[("AllocTRES", "node="), ("NNodes", ""), ("AllocNodes", ""), ("ReqTRES", "node="), ("ReqNodes", "")],
    ),
    ("tres_cpus", &[("AllocTRES", "cpu="), ("AllocCPUS", ""), ("NCPUS", ""), ("ReqTRES", "cpu="), ("ReqCPUS", "")]),
    ("tres_bytes", &[("AllocTRES", "mem="), ("ReqTRES", "mem="), ("ReqMem", "")]),
    ("tres_gpus", GPUS),
    ("gpuType", GPUS),
    ("id", &[("JobIDRaw", ""), ("JobID", "")]),
];

const OWN_TITLES: &str = "JobIDRaw AllocTRES ReqTRES AllocCPUS ReqCPUS NCPUS NNodes AllocNodes ReqMem ElapsedRaw";
const TELLING: &str = "JobID JobIDRaw JobName Partition User";
const NAMED_STEPS: [&str; 3] = ["batch", "extern", "interactive"];
const MIB: f64 = 1_048_576.0;

/// Of a whole job.
#[derive(Default)]
struct Amounts {
    nodes: Option<f64>,
    cpus: Option<f64>,
    bytes: Option<f64>,
    gpus: Option<f64>,
    gpu_types: BTreeMap<String, f64>,
    has_other_gres: bool,
}

pub(super) fn is_evident(table: &Table) -> bool {
    let is_own = |title: &str| ["JobID", "JobName"].contains(&title) || super::is_among(title, OWN_TITLES);
    let is_step = |id: &str| id.rsplit_once('.').is_some_and(|(_, step)| NAMED_STEPS.contains(&step));
    let has_step = |ids: &Cells| (0..table.rows.len()).any(|row| is_step(ids.written(row)));
    table.titles().into_iter().any(is_own) || table.column("JobID").is_some_and(has_step)
}

fn refine(table: &mut Table, _: &Keys) -> Result {
    let reader = Reader::new(table);
    let mut derived = DERIVED.map(Cells::derived);
    let (mut marks, mut tasks, mut room) = (Vec::new(), BTreeMap::new(), MOST_JOBS);
    for row in 0..table.rows.len() {
        let left_out = reader.left_out(row)?;
        if left_out.is_none() && reader.is_range(row) {
            let indexes = reader.tasks(row, room)?;
            room -= indexes.len();
            tasks.insert(row, indexes);
        }
        let amounts = if left_out.is_some() { Amounts::default() } else { reader.amounts(row)? };
        let Amounts { nodes, cpus, bytes, gpus, .. } = amounts;
        let numbers = [nodes, cpus, bytes, gpus].map(|it| it.map(|it| format!("{it:.0}")).unwrap_or_default());
        let types = Vec::from_iter(amounts.gpu_types.into_keys()).join("|");
        // It names the jobs where only JobIDRaw is there.
        let cells = numbers.iter().map(String::as_str).chain([&types, reader.id(row).unwrap_or_default()]);
        derived.iter_mut().zip(cells).for_each(|(column, cell)| column.set(row, cell));
        marks.push((left_out, amounts.has_other_gres.then_some(Altered::OtherGres)));
    }
    table.tasks = tasks;
    table.rows.iter_mut().zip(marks).for_each(|(row, mark)| (row.left_out, row.altered) = mark);
    // There a priority is a number that grows as the job waits, and no class.
    if let Some(place) = table.place_of("Priority") {
        let priority = &mut table.columns[place];
        let mut cells = (0..table.rows.len()).filter_map(|row| priority.get(row));
        priority.is_ignored = cells.all(|cell| numbers::read(cell, Some(Mark::Point)).is_ok());
    }
    table.columns.extend(derived.into_iter().filter(|column| !column.is_empty()));
    Ok(())
}

struct Reader<'a> {
    table: &'a Table,
    columns: BTreeMap<&'static str, &'a Cells>,
    ids: BTreeSet<&'a str>,
}

impl<'a> Reader<'a> {
    fn new(table: &'a Table) -> Self {
        let titles = FORMAT.passed_over.split_whitespace().chain(["Partition", "Start", "End", "Elapsed"]);
        // A column that is passed over gives no amounts, but still tells a step from a job.
        let any = |title| table.columns.iter().find(|column| super::is_same_title(&column.title, title));
        let column = |title| if super::is_among(title, TELLING) { any(title) } else { table.column(title) };
        let columns = titles.filter_map(|title| Some((title, column(title)?))).collect();
        let mut reader = Self { table, columns, ids: BTreeSet::new() };
        reader.ids = (0..table.rows.len()).filter_map(|row| reader.id(row)).collect();
        reader
    }

    fn cell(&self, title: &str, row: usize) -> Option<&'a str> {
        self.columns.get(title).and_then(|column| column.get(row))
    }

    fn id(&self, row: usize) -> Option<&'a str> {
        self.cell("JobIDRaw", row).filter(|id| !id.ends_with('+')).or(self.cell("JobID", row))
    }

    fn left_out(&self, row: usize) -> Result<Option<LeftOut>> {
        if self.is_step(row)? {
            return Ok(Some(LeftOut::Step));
        }
        let has_no_start = self.cell("Start", row).is_some_and(|start| FORMAT.absent.contains(&start));
        let has_no_nodes = self.cell("NodeList", row).is_some_and(|nodes| nodes.starts_with("None assig"));
        let elapsed = self.cell("Elapsed", row).or(self.cell("ElapsedRaw", row));
        let is_nothing = |time: &str| time.trim_matches(['0', ':']).is_empty();
        let has_had_nothing = self.columns.get("AllocTRES").is_some_and(|tres| tres.get(row).is_none())
            && elapsed.is_some_and(is_nothing);
        let span = self.cell("Start", row).zip(self.cell("End", row));
        let has_span = span.is_some_and(|(start, end)| start != end && !FORMAT.absent.contains(&end));
        let is_unstarted_array = self.is_range(row) && elapsed.map_or(!has_span, is_nothing);
        Ok((has_no_start || is_unstarted_array || has_no_nodes || has_had_nothing).then_some(LeftOut::NeverStarted))
    }

    fn is_range(&self, row: usize) -> bool {
        self.cell("JobID", row).is_some_and(|id| id.contains("_["))
    }

    /// Of a range, which may have at most `room` of them.
    fn tasks(&self, row: usize, room: usize) -> Result<Vec<u32>> {
        let indexes = self.read("JobID", row, |id| array_indexes(id, room + 1))?.unwrap_or_default();
        if indexes.len() > room {
            let cause = format!("the arrays of a trace have at most {MOST_JOBS} tasks");
            return Err(self.table.error_in(self.columns["JobID"], row, cause));
        }
        Ok(indexes)
    }

    fn is_step(&self, row: usize) -> Result<bool> {
        let id = self.id(row);
        if let Some((job, step)) = id.and_then(|id| id.split_once('.')) {
            return Ok(self.ids.contains(job) || step.ends_with('+') || NAMED_STEPS.contains(&step));
        }
        let has_ids = self.columns.contains_key("JobID") || self.columns.contains_key("JobIDRaw");
        if has_ids && id.is_none_or(|id| !id.ends_with('+') || id.contains("_[")) {
            return Ok(false);
        }
        // The point is cut off, or there is no ID. Only a job has a partition and a user.
        match (["Partition", "User"].iter().find_map(|title| self.columns.get(title)), self.columns.get("JobID")) {
            (Some(column), _) => Ok(column.written(row).is_empty()),
            (None, Some(ids)) => Err(self.cut_short(ids, row)),
            (None, None) => Ok(self.cell("JobName", row).is_some_and(|name| NAMED_STEPS.contains(&name))),
        }
    }

    fn cut_short(&self, column: &Cells, row: usize) -> crate::error::Error {
        let error = self.table.error_in(column, row, about(column.written(row), "is cut short"));
        error.help(format!("run sacct with --parsable2, or widen the column, as in {}%100", column.title))
    }

    fn read<T>(&self, title: &str, row: usize, read: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let Some((column, cell)) = self.columns.get(title).zip(self.cell(title, row)) else { return Ok(None) };
        if cell.ends_with('+') {
            return Err(self.cut_short(column, row));
        }
        read(cell).map(Some).ok_or_else(|| self.table.error_in(column, row, about(cell, "is not as sacct writes it")))
    }

    /// What was allocated, or else what was asked for.
    fn amounts(&self, row: usize) -> Result<Amounts> {
        let count = |titles: &[&str]| -> Result<Option<f64>> {
            let counts = titles.iter().map(|title| self.read(title, row, |cell| scaled(cell, 1.0)));
            Ok(counts.collect::<Result<Vec<_>>>()?.into_iter().flatten().find(|count| *count > 0.0))
        };
        let allocated = self.read("AllocTRES", row, tres)?;
        let has_allocation = allocated.is_some();
        let mut job = match allocated {
            Some(allocated) => allocated,
            None => self.read("ReqTRES", row, tres)?.unwrap_or_default(),
        };
        for (amount, given, asked) in
            [(&mut job.nodes, ["NNodes", "AllocNodes"], "ReqNodes"), (&mut job.cpus, ["AllocCPUS", "NCPUS"], "ReqCPUS")]
        {
            if !has_allocation || amount.is_none() {
                *amount = count(&given)?.or(*amount);
            }
            if amount.is_none() {
                *amount = count(&[asked])?;
            }
        }
        if job.bytes.is_none() {
            job.bytes = self.requested_memory(row, &job)?;
        }
        if job.gpus.is_none_or(|gpus| gpus == 0.0) {
            let asked = || Ok(self.read("ReqGRES", row, gres)?.map(|each| (each, job.nodes.unwrap_or(1.0))));
            let given: Result<_> = self.read("AllocGRES", row, gres)?.map_or_else(asked, |all| Ok(Some((all, 1.0))));
            if let Some((gres, times)) = given? {
                (job.gpus, job.gpu_types) = (gres.gpus.map(|gpus| gpus * times), gres.gpu_types);
                job.has_other_gres |= gres.has_other_gres;
            }
        }
        Ok(job)
    }

    /// `4Gn` is for each node and `4Gc` for each CPU. Since Slurm 21.08 it is `4G`, for the job. Zero is a whole node's.
    fn requested_memory(&self, row: usize, job: &Amounts) -> Result<Option<f64>> {
        let bytes = self.read("ReqMem", row, |cell| match cell.trim_end_matches('?') {
            "" => Some(0.0),
            cell if let Some(each) = cell.strip_suffix('n') => Some(scaled(each, MIB)? * job.nodes.unwrap_or(1.0)),
            cell if let Some(each) = cell.strip_suffix('c') => Some(scaled(each, MIB)? * job.cpus.unwrap_or(1.0)),
            cell => scaled(cell, MIB),
        })?;
        if job.cpus.is_none() && self.cell("ReqMem", row).is_some_and(|cell| cell.ends_with('c')) {
            let error =
                self.table.error_in(self.columns["ReqMem"], row, "this is for each CPU, and nothing counts those");
            return Err(error.help("add AllocCPUS or AllocTRES to sacct's --format"));
        }
        Ok(bytes.filter(|bytes| *bytes > 0.0))
    }
}

/// The first so many of `7_[1-3,9-15:2%4]`, where `%4` only limits how many run at once.
fn array_indexes(id: &str, most: usize) -> Option<Vec<u32>> {
    let list = id.split_once("_[")?.1.strip_suffix(']')?.split('%').next()?;
    let ranges = list.split(',').map(|range| {
        let (range, step) = range.split_once(':').unwrap_or((range, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last, step): (u32, u32, usize) = (first.parse().ok()?, last.parse().ok()?, step.parse().ok()?);
        (first <= last && step > 0).then(|| (first..=last).step_by(step))
    });
    Some(ranges.collect::<Option<Vec<_>>>()?.into_iter().flatten().take(most).collect())
}

/// `billing=8,cpu=8,gres/gpu:a100=4,gres/gpu=4,mem=64G,node=1`
fn tres(cell: &str) -> Option<Amounts> {
    let mut job = Amounts::default();
    for entry in cell.split(',') {
        let (name, amount) = entry.split_once('=').map(|(name, amount)| (name.trim(), amount.trim()))?;
        match name.to_ascii_lowercase().as_str() {
            "node" => job.nodes = Some(scaled(amount, 1.0)?),
            "cpu" => job.cpus = Some(scaled(amount, 1.0)?),
            "mem" => job.bytes = Some(scaled(amount, MIB)?).filter(|bytes| *bytes > 0.0),
            "gres/gpu" => job.gpus = Some(scaled(amount, 1.0)?),
            // These measure the use of GPUs.
            "gres/gpumem" | "gres/gpuutil" => {}
            typed if typed.starts_with("gres/gpu:") => {
                job.gpu_types.insert(name["gres/gpu:".len()..].to_owned(), scaled(amount, 1.0)?);
            }
            other => job.has_other_gres |= other.starts_with("gres/"),
        }
    }
    // The count without a type is the sum of those with one.
    job.gpus = job.gpus.or(Some(job.gpu_types.values().fold(0.0, |sum, gpus| sum + gpus)));
    Some(job)
}

/// `gpu:4` or `gpu:a100:4`, as before Slurm 20.11.
fn gres(cell: &str) -> Option<Amounts> {
    let mut job = Amounts { gpus: Some(0.0), ..Amounts::default() };
    for entry in cell.split(',') {
        let (kind, gpus) = match entry.trim().split(':').collect::<Vec<_>>()[..] {
            ["gpu"] => (None, 1.0),
            ["gpu", last] => scaled(last, 1.0).map_or((Some(last), 1.0), |gpus| (None, gpus)),
            ["gpu", kind, count] => (Some(kind), scaled(count, 1.0)?),
            ["gpu", ..] => return None,
            _ => {
                job.has_other_gres = true;
                continue;
            }
        };
        job.gpu_types.extend(kind.map(|kind| (kind.to_owned(), gpus)));
        job.gpus = job.gpus.map(|sum| sum + gpus);
    }
    Some(job)
}

/// Slurm's suffixes are powers of 1,024, also for counts. `unit` is that of a bare number.
fn scaled(text: &str, unit: f64) -> Option<f64> {
    let (number, suffix) = numbers::split_unit(text);
    let power = ["K", "M", "G", "T", "P"].iter().position(|known| known.eq_ignore_ascii_case(suffix));
    let unit = if suffix.is_empty() { unit } else { 1_024f64.powi(power? as i32 + 1) };
    Some(numbers::read(number, Some(Mark::Point)).ok()? * unit)
}
