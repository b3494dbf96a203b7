//! The amounts and lengths of time in a trace's cells.

use std::{collections::BTreeSet, time::Duration};

use towtank_runtime::duration;

use super::{
    columns::Field,
    numbers::{self, Mark, split_unit},
    sheet::Sheet,
    table::about,
};
use crate::input::job_load::LONGEST;

const NUMERIC: [Field; 13] = [
    Field::Arrival,
    Field::Start,
    Field::End,
    Field::Duration,
    Field::Pods,
    Field::Gpus,
    Field::Cpu,
    Field::Memory,
    Field::TotalGpus,
    Field::TotalCpu,
    Field::TotalMemory,
    Field::GpuFraction,
    Field::CheckpointEvery,
];
/// The first so many of them may be dates, whose commas say nothing of numbers.
const TIMES: usize = 3;

#[derive(Clone, Copy)]
pub(super) struct Measures<'a> {
    pub sheet: &'a Sheet,
    mark: Option<Mark>,
}

impl<'a> Measures<'a> {
    pub fn new(sheet: &'a Sheet, mark: Option<Mark>) -> Self {
        Self { sheet, mark: mark.or_else(|| evident_mark(sheet)) }
    }

    pub fn number(&self, cell: &str) -> Result<f64, String> {
        numbers::read(cell, self.mark).map_err(|cause| about(cell, cause))
    }

    /// A number with its own unit, or else the column's, or else the default.
    pub fn measure(&self, cell: &str, field: Field, default: Option<f64>) -> Result<f64, String> {
        let (number, word) = split_unit(cell);
        let number = numbers::read(number, self.mark).map_err(|cause| about(cell, cause))?;
        let unit = match word {
            "" => self.sheet.unit_of(field).or(default).or((number == 0.0).then_some(1.0)),
            _ => Some(field.unit(word).ok_or_else(|| about(cell, "has an unknown unit"))?),
        };
        Ok(number
            * unit.ok_or_else(|| about(cell, "has no unit: write it as in 16Gi, or title the column memory_gib"))?)
    }

    /// `5400`, `1,5 h`, `1h30m`, `01:30:00`, Slurm's `2-01:30:00`, pandas' `2 days 01:30:00` or ISO's `P2DT1H30M`.
    pub fn seconds(&self, cell: &str, field: Field) -> Result<f64, String> {
        let malformed = || about(cell, "is not a length of time, such as 5400, 1h30m or 01:30:00");
        if let Some(iso) = cell.strip_prefix('P') {
            let (days, time) = iso.split_once('T').unwrap_or((iso, ""));
            let length = duration::parse_human(&format!("{days}{time}").to_lowercase()).ok();
            return length.filter(|_| !days.contains('M')).map(|length| length.as_secs_f64()).ok_or_else(malformed);
        }
        if !cell.contains(':') {
            let has_several_units = split_unit(cell).0.contains(char::is_alphabetic);
            return match has_several_units.then(|| duration::parse_human(&cell.replace(' ', ""))) {
                Some(Ok(length)) => Ok(length.as_secs_f64()),
                _ => self.measure(cell, field, Some(1.0)),
            };
        }
        if cell.starts_with('-') {
            return Err(about(cell, "is negative"));
        }
        let in_words = cell.split_once("day").map(|(days, rest)| (days, rest.trim_start_matches(['s', ',', ' '])));
        let (days, clock) = in_words.or_else(|| cell.split_once('-')).unwrap_or(("0", cell));
        let number = |part: &str| numbers::read(&part.trim().replace(',', "."), Some(Mark::Point)).ok();
        match std::iter::once(days).chain(clock.split(':')).map(number).collect::<Option<Vec<f64>>>().as_deref() {
            Some(&[days, hours, minutes, seconds]) if minutes < 60.0 && seconds < 60.0 => {
                Ok(((days * 24.0 + hours) * 60.0 + minutes) * 60.0 + seconds)
            }
            Some([_, _, _]) => Err(about(cell, "could be hours and minutes, or minutes and seconds: write H:MM:SS")),
            _ => Err(malformed()),
        }
    }
}

fn evident_mark(sheet: &Sheet) -> Option<Mark> {
    let Some(delimiter) = sheet.table.delimiter else { return Some(Mark::Point) };
    let cells = |fields: &'static [Field]| {
        let fields = fields.iter().filter(|field| sheet.has(**field));
        fields.flat_map(|field| (0..sheet.table.rows.len()).filter_map(|row| sheet.cell(row, *field)))
    };
    let marked = cells(&NUMERIC).filter(|cell| cell.contains([',', '.']));
    let marks: BTreeSet<Mark> = marked.filter_map(|cell| numbers::evident_mark(split_unit(cell).0)).collect();
    match marks.len() {
        0 if delimiter == b',' && !cells(&NUMERIC[TIMES..]).any(|cell| cell.contains(',')) => Some(Mark::Point),
        1 => marks.first().copied(),
        _ => None,
    }
}

/// To the millisecond, as the clock goes.
pub(super) fn bounded(seconds: f64) -> Result<Duration, String> {
    let length = Duration::from_millis((seconds * 1e3).round() as u64);
    if length > LONGEST { Err("a job runs for at most 10 years".to_owned()) } else { Ok(length) }
}
