//! From the cells of a trace to its jobs.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use towtank_runtime::{Quantity, duration, elapsed, names, quantity::Format};

use super::{
    Keys,
    columns::Field,
    dates::{self, DateOrder, Moment},
    numbers::{self, Mark, split_unit},
    sheet::{Row, Sheet},
};
use crate::{
    error::{Error, Result},
    input::{
        Arrival,
        job_load::{LONGEST, LONGEST_NAME, Shape, traits},
    },
};

const NUMERIC: [Field; 6] = [Field::Arrival, Field::Duration, Field::Pods, Field::Gpus, Field::Cpu, Field::Memory];
/// As seconds since 1970, this is in 2001: no trace lasts that long.
const UNIX_TIME: f64 = 1e9;
/// The years 2009 to 2064, as a spreadsheet counts days.
const SPREADSHEET_DAYS: std::ops::Range<f64> = 40_000.0..60_000.0;
/// Of CPUs or bytes. Its thousandths still fit an integer.
const LARGEST_AMOUNT: f64 = 1e15;

struct Reader<'a> {
    sheet: &'a Sheet,
    mark: Option<Mark>,
}

/// In order of arrival. `is_timed` says that a row may lack its duration.
pub(super) fn read(sheet: &Sheet, keys: &Keys, prefix: &str, is_timed: bool) -> Result<Vec<Arrival>> {
    let reader = Reader { sheet, mark: keys.decimal.or_else(|| evident_mark(sheet)) };
    let mut rows: Vec<(Duration, &Row)> = reader.arrivals(keys.date_order)?.into_iter().zip(&sheet.rows).collect();
    rows.sort_by_key(|(after, _)| *after);
    let (mut jobs, mut taken) = (Vec::new(), BTreeSet::new());
    for (after, row) in rows {
        let shape = reader.shape(row)?;
        if shape.duration.is_none() && !is_timed {
            let help = "add or name the column, as in `columns: {duration: Wall}`, or give `each: {duration: 1h}`";
            return Err(sheet.error(row.line, "", "this job has no `duration`").help(help));
        }
        let written = sheet.cell(row, Field::Name);
        let name = job_name(written, prefix, jobs.len() + 1, &mut taken);
        let written_name = written.filter(|written| *written != name).map(|text| text.chars().take(1_000).collect());
        jobs.push(Arrival { after, name, written_name, shape });
    }
    Ok(jobs)
}

fn evident_mark(sheet: &Sheet) -> Option<Mark> {
    let cells = sheet.rows.iter().flat_map(|row| NUMERIC.iter().filter_map(|field| sheet.cell(row, *field)));
    let marked = cells.filter(|cell| cell.contains([',', '.']));
    let marks: BTreeSet<Mark> = marked.filter_map(|cell| numbers::evident_mark(split_unit(cell).0)).collect();
    let has_commas = || {
        sheet
            .rows
            .iter()
            .any(|row| NUMERIC[1..].iter().any(|field| sheet.cell(row, *field).is_some_and(|cell| cell.contains(','))))
    };
    match (marks.len(), sheet.delimiter) {
        (_, None) => Some(Mark::Point),
        (0, Some(b',')) if !has_commas() => Some(Mark::Point),
        (1, _) => marks.first().copied(),
        _ => None,
    }
}

/// As near to what is written as a Job's name can be, and unlike the others.
fn job_name(written: Option<&str>, prefix: &str, number: usize, taken: &mut BTreeSet<String>) -> String {
    let written = written.unwrap_or_default();
    let mut name = written.to_owned();
    if !names::dns_label(written).is_empty() {
        let words = written.split(|next: char| !next.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        name = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
        name.truncate(LONGEST_NAME);
    }
    let stem = if name.is_empty() { prefix } else { name[..name.len().min(LONGEST_NAME)].trim_end_matches('-') };
    let own = Some(name.trim_end_matches('-').to_owned()).filter(|name| !name.is_empty());
    let mut candidates = own.into_iter().chain((number..).map(|number| format!("{stem}-{number}")));
    candidates.find(|candidate| taken.insert(candidate.clone())).unwrap_or_default()
}

impl Reader<'_> {
    fn shape(&self, row: &Row) -> Result<Shape> {
        let name = |field, check: fn(&str) -> Result<(), String>| {
            self.value(row, field, |cell| check(cell).map(|()| Arc::from(cell)))
        };
        let count = |field, check: fn(u32) -> Result<(), String>| {
            self.value(row, field, |cell| match numbers::read(cell, self.mark).map_err(|cause| about(cell, cause))? {
                number if number.fract() == 0.0 => check(number as u32).map(|()| number as u32),
                _ => Err(about(cell, "is not a whole number")),
            })
        };
        Ok(Shape {
            namespace: name(Field::Namespace, traits::check_namespace)?,
            queue: name(Field::Queue, traits::check_name)?,
            priority: name(Field::Priority, traits::check_name)?,
            pods: count(Field::Pods, traits::check_pods)?,
            gpus: count(Field::Gpus, traits::check_gpus)?,
            cpu: self.value(row, Field::Cpu, |cell| {
                Ok(Quantity::from_milli((self.measure(cell, Field::Cpu, Some(1.0))? * 1e3).round() as i64))
            })?,
            memory: self.value(row, Field::Memory, |cell| {
                let bytes = self.measure(cell, Field::Memory, None)?.round() as i64;
                Ok(Quantity::from_value(bytes, if bytes % 1_000_000 == 0 { Format::Decimal } else { Format::Binary }))
            })?,
            duration: self.value(row, Field::Duration, |cell| bounded(self.seconds(cell, Field::Duration)?))?,
        })
    }

    fn value<T>(&self, row: &Row, field: Field, read: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>> {
        self.sheet.cell(row, field).map(read).transpose().map_err(|cause| self.error(row, field, cause))
    }

    fn error(&self, row: &Row, field: Field, cause: impl std::fmt::Display) -> Error {
        let title = self.sheet.column(field).map_or(field.name(), |column| &column.title);
        self.sheet.error(row.line, self.sheet.cell(row, field).unwrap_or_default(), format!("{title}: {cause}"))
    }

    /// A number with its own unit, or else the column's, or else the default.
    fn measure(&self, cell: &str, field: Field, default: Option<f64>) -> Result<f64, String> {
        let (number, word) = split_unit(cell);
        let number = numbers::read(number, self.mark).map_err(|cause| about(cell, cause))?;
        let unit = match word {
            "" => self.unit_of(field).or(default).or((number == 0.0).then_some(1.0)),
            _ => Some(field.unit(word).ok_or_else(|| about(cell, "has an unknown unit"))?),
        };
        let unit =
            unit.ok_or_else(|| about(cell, "has no unit: write it as in 16Gi, or title the column memory_gib"))?;
        match field {
            Field::Cpu | Field::Memory if number * unit > LARGEST_AMOUNT => {
                Err(about(cell, "is more than any node has"))
            }
            _ => Ok(number * unit),
        }
    }

    fn unit_of(&self, field: Field) -> Option<f64> {
        self.sheet.column(field)?.unit
    }

    /// `5400`, `1,5 h`, `1h30m`, `01:30:00`, or Slurm's `2-01:30:00`.
    fn seconds(&self, cell: &str, field: Field) -> Result<f64, String> {
        if !cell.contains(':') {
            let has_several_units = split_unit(cell).0.contains(char::is_alphabetic);
            return match duration::parse_human(&cell.replace(' ', "")) {
                Ok(length) if has_several_units => Ok(length.as_secs_f64()),
                _ => self.measure(cell, field, Some(1.0)),
            };
        }
        let (days, clock) = cell.split_once('-').unwrap_or(("0", cell));
        let parts =
            std::iter::once(days).chain(clock.split(':')).map(|part| numbers::read(part, Some(Mark::Point)).ok());
        match parts.collect::<Option<Vec<f64>>>().as_deref() {
            Some(&[days, hours, minutes, seconds]) if minutes < 60.0 && seconds < 60.0 => {
                Ok(((days * 24.0 + hours) * 60.0 + minutes) * 60.0 + seconds)
            }
            Some([_, _, _]) => Err(about(cell, "could be hours and minutes, or minutes and seconds: write H:MM:SS")),
            _ => Err(about(cell, "is not a length of time, such as 5400, 1h30m or 01:30:00")),
        }
    }

    /// Offsets count from the step, and dates from the earliest of them.
    fn arrivals(&self, order: Option<DateOrder>) -> Result<Vec<Duration>> {
        let mut cells = Vec::new();
        for row in &self.sheet.rows {
            let missing = || self.sheet.error(row.line, "", "this row has no `arrival`");
            cells.push((row, self.sheet.cell(row, Field::Arrival).ok_or_else(missing)?));
        }
        let is_date = |cell| DateOrder::ALL.iter().any(|o| dates::read(cell, *o).is_some());
        let has_dates = is_date(cells[0].1) && self.unit_of(Field::Arrival).is_none();
        let seconds = if has_dates { self.dated(&cells, order)? } else { self.counted(&cells)? };
        let in_bounds = |(seconds, (row, _)): (f64, &(&Row, &str))| {
            bounded(seconds).map_err(|_| self.error(row, Field::Arrival, "this is more than 10 years into the trace"))
        };
        seconds.into_iter().zip(&cells).map(in_bounds).collect()
    }

    fn counted(&self, cells: &[(&Row, &str)]) -> Result<Vec<f64>> {
        let read = |(row, cell): &(&Row, &str)| {
            self.seconds(cell, Field::Arrival).map_err(|cause| {
                let help = "an arrival is a time from the start, such as 90 or 1h30m, or a date: 2026-03-02T14:05:00Z";
                self.error(row, Field::Arrival, cause).help(help)
            })
        };
        let seconds: Vec<f64> = cells.iter().map(read).collect::<Result<_>>()?;
        let is_bare = self.unit_of(Field::Arrival).is_none() && numbers::read(cells[0].1, self.mark).is_ok();
        if is_bare && seconds.iter().all(|number| SPREADSHEET_DAYS.contains(number)) {
            let error = self.error(cells[0].0, Field::Arrival, "these could be seconds, or a spreadsheet's dates");
            return Err(error.help("title the column arrival_seconds, or save it formatted as dates"));
        }
        let earliest = seconds.iter().copied().fold(f64::INFINITY, f64::min);
        if earliest < UNIX_TIME {
            return Ok(seconds);
        }
        // Unix times may as well be in thousandths, millionths or billionths of a second.
        let scale = [1e9, 1e6, 1e3].into_iter().find(|scale| earliest >= UNIX_TIME * scale).unwrap_or(1.0);
        Ok(seconds.into_iter().map(|time| (time - earliest) / scale).collect())
    }

    fn dated(&self, cells: &[(&Row, &str)], order: Option<DateOrder>) -> Result<Vec<f64>> {
        let all = |order| -> Result<Vec<Moment>, usize> {
            cells.iter().enumerate().map(|(index, (_, cell))| dates::read(cell, order).ok_or(index)).collect()
        };
        let fault =
            |index: usize, cause: &str| self.error(cells[index].0, Field::Arrival, about(cells[index].1, cause));
        let orders = order.as_ref().map_or_else(|| dates::usual_orders(cells[0].1), std::slice::from_ref);
        let readings: Vec<_> = orders.iter().map(|order| all(*order)).collect();
        let mut whole = readings.iter().flatten();
        let Some(moments) = whole.next() else {
            let furthest = readings.iter().filter_map(|reading| reading.as_ref().err()).max().unwrap_or(&0);
            let help =
                "write every date alike, as in 2026-03-02T14:05:00Z, or give `dateOrder`; a zone is UTC or an offset";
            return Err(fault(*furthest, "is not a date like those above it").help(help));
        };
        if let Some(other) = whole.find(|other| spacing(other) != spacing(moments)) {
            let index = moments.iter().zip(other).position(|(one, other)| one != other).unwrap_or(0);
            let help = "add `dateOrder` to the step: dayFirst, monthFirst or yearFirst";
            return Err(fault(index, "could have its day, month and year in more than one order").help(help));
        }
        match moments.iter().position(|moment| moment.has_zone != moments[0].has_zone) {
            Some(index) => Err(fault(index, "and the first date differ in having a time zone")),
            None => Ok(spacing(moments)),
        }
    }
}

/// The seconds since the earliest.
fn spacing(moments: &[Moment]) -> Vec<f64> {
    let earliest = moments.iter().map(|moment| moment.time).min().unwrap_or_default();
    moments.iter().map(|moment| elapsed(earliest, moment.time).as_secs_f64()).collect()
}

/// To the millisecond, as the clock goes.
fn bounded(seconds: f64) -> Result<Duration, String> {
    let length = Duration::from_millis((seconds * 1e3).round() as u64);
    if length > LONGEST { Err("a job runs for at most 10 years".to_owned()) } else { Ok(length) }
}

fn about(cell: &str, cause: impl std::fmt::Display) -> String {
    format!("{:?} {cause}", cell.chars().take(80).collect::<String>())
}
