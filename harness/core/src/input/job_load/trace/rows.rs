//! From the rows of a trace to its jobs: which are replayed, when, for how long and under what name.

use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;
use towtank_runtime::names;

use super::{
    Keys,
    columns::Field,
    mapping::Mapping,
    measures::{Measures, bounded},
    shapes::Shapes,
    sheet::Sheet,
    tally::{Altered, LeftOut, Tally},
    times::Times,
};
use crate::{
    error::Result,
    input::{
        Arrival, Document,
        job_load::{LONGEST_NAME, MOST_JOBS, Shape, traits::Traits},
    },
};

pub(super) struct Rows<'a> {
    pub step: &'a Document,
    pub keys: &'a Keys,
    pub sheet: &'a Sheet,
    pub mapping: &'a Mapping,
    pub each: &'a Traits,
    pub tally: Tally,
}

/// A row that is still to be replayed.
#[derive(Clone, Copy)]
struct Kept {
    row: usize,
    /// Its index, if the row is a range of an array.
    task: Option<u32>,
    after: Duration,
    duration: Option<Duration>,
}

impl Rows<'_> {
    /// In order of arrival, each with the rules of `map` that hold for it.
    pub fn jobs(&mut self, prefix: &str) -> Result<Vec<(Arrival, Vec<usize>)>> {
        let (sheet, measures) = (self.sheet, Measures::new(self.sheet, self.keys.decimal));
        let mut kept = self.in_window(measures)?;
        self.time(measures, &mut kept)?;
        let tasks_of = |job: Kept| {
            let tasks = sheet.table.tasks.get(&job.row);
            let each = tasks.into_iter().flatten().map(move |task| Kept { task: Some(*task), ..job });
            each.chain(tasks.is_none().then_some(job))
        };
        let mut kept: Vec<Kept> = kept.into_iter().flat_map(tasks_of).collect();
        if let Some(too_many) = kept.get(MOST_JOBS) {
            let error = sheet.table.error(too_many.row, "", format!("a trace holds at most {MOST_JOBS} jobs"));
            return Err(error.help("replay a part of it, as in `from: 30d` and `for: 7d`"));
        }
        kept.sort_by_key(|job| job.after);
        let shapes = Shapes { measures, step: self.step, keys: self.keys, usual_pods: self.each.fixed_pods() };
        let (mut jobs, mut taken) = (Vec::new(), BTreeSet::new());
        for Kept { row, task, after, duration } in kept {
            let rules = self.mapping.rules_for(&sheet.table, row);
            let traits = || rules.iter().filter_map(|at| self.mapping.rules[*at].traits.as_ref());
            // This only shows which traits they set.
            let mapped = traits().fold(Shape::default(), |shape, traits| shape.or(traits.draw(&mut Rng::with_seed(0))));
            let mapped = Shape { pods: traits().find_map(Traits::fixed_pods), ..mapped };
            if duration.or(mapped.duration).is_none() && !self.each.has_duration() {
                let help = "add or name the column, as in `columns: {duration: Wall}`, or give `each: {duration: 1h}`";
                return Err(sheet.table.error(row, "", "this job has no `duration`").help(help));
            }
            let shape = Shape { duration, ..shapes.of(row, &mapped, &mut self.tally)? };
            sheet.table.rows[row].altered.into_iter().for_each(|how| self.tally.alter(how));
            let written = sheet.cell(row, Field::Name);
            let of_task = written.zip(task).map(|(id, task)| format!("{}_{task}", id.split("_[").next().unwrap_or(id)));
            let written = of_task.as_deref().or(written);
            let name = job_name(written, prefix, jobs.len() + 1, &mut taken);
            let written_name = written.filter(|it| *it != name).map(|text| text.chars().take(1_000).collect());
            jobs.push((Arrival { after, name, written_name, shape }, rules));
        }
        Ok(jobs)
    }

    fn why_left_out(&self, row: usize) -> Option<LeftOut> {
        let sheet = self.sheet;
        let lacks = |field| sheet.has(field) && sheet.cell(row, field).is_none();
        let is_untimed = sheet.cell(row, Field::Duration).is_none();
        let is_skipped = |at: &usize| self.mapping.rules[*at].traits.is_none();
        match sheet.table.rows[row].left_out {
            Some(why) => Some(why),
            None if self.mapping.rules_for(&sheet.table, row).iter().any(is_skipped) => Some(LeftOut::Skipped),
            None if lacks(Field::Start) && (is_untimed || sheet.format.is_known()) => Some(LeftOut::NeverStarted),
            None if lacks(Field::End) && is_untimed => Some(LeftOut::NotEnded),
            None => None,
        }
    }

    /// Offsets count from the step, and dates and a log's times from the earliest job.
    fn in_window(&mut self, measures: Measures) -> Result<Vec<Kept>> {
        let (sheet, mut rows, mut reasons) = (self.sheet, Vec::new(), Vec::new());
        for row in 0..sheet.table.rows.len() {
            // A row of totals or units has no start either, and is no job that never started.
            let is_explained =
                sheet.table.rows[row].left_out.is_some() || sheet.is_one_column(Field::Arrival, Field::Start);
            match (self.why_left_out(row), sheet.cell(row, Field::Arrival)) {
                (Some(why @ LeftOut::Step), _) | (Some(why @ LeftOut::Skipped), None) => self.tally.leave_out(why),
                (Some(why), None) if is_explained => self.tally.leave_out(why),
                (_, None) => return Err(sheet.table.error(row, "", "this row has no `arrival`")),
                (why, Some(_)) => {
                    rows.push(row);
                    reasons.push(why);
                }
            }
        }
        let times = Times::read(measures, &rows, &[Field::Arrival], self.keys.date_order)?;
        let of_jobs = || times.seconds.iter().zip(&reasons).filter(|(_, why)| why.is_none()).map(|(time, _)| *time);
        let span = of_jobs().reduce(f64::min).zip(of_jobs().reduce(f64::max));
        let window = times.window(self.keys, span.unwrap_or_default().0, sheet.format.has_own_clock);
        let window = window.map_err(|cause| self.step.error("from", format!("from: {cause}")))?;
        if let Some((first, last)) = span.filter(|_| !of_jobs().any(|time| window.contains(&time))) {
            let error =
                self.step.error("from", format!("no job of {} arrives in this window", sheet.table.source.name));
            return Err(error.help(format!("they arrive from {} to {}", times.show(first), times.show(last))));
        }
        let mut kept = Vec::new();
        for ((row, why), time) in rows.into_iter().zip(reasons).zip(times.seconds) {
            let is_outside = time >= window.end || (time < window.start && self.keys.from.is_some());
            if let Some(why) = is_outside.then_some(LeftOut::OutsideWindow).or(why) {
                self.tally.leave_out(why);
                continue;
            }
            let too_late = |_| sheet.error(row, Field::Arrival, "this is more than 10 years into the trace");
            kept.push(Kept { row, task: None, after: bounded(time - window.start).map_err(too_late)?, duration: None });
        }
        Ok(kept)
    }

    /// Gives each its duration, and leaves out those that this shows not to have run.
    fn time(&mut self, measures: Measures, kept: &mut Vec<Kept>) -> Result {
        let sheet = self.sheet;
        let has = |row, field| sheet.cell(row, field).is_some();
        let is_spanned = |row: &usize| !has(*row, Field::Duration) && has(*row, Field::Start) && has(*row, Field::End);
        let spanned: Vec<usize> = kept.iter().map(|job| job.row).filter(is_spanned).collect();
        let times = Times::read(measures, &spanned, &[Field::Start, Field::End], self.keys.date_order)?;
        let mut spans = times.seconds.chunks(2).map(|span| span[1] - span[0]);
        for Kept { row, after, .. } in std::mem::take(kept) {
            let written = sheet.value(row, Field::Duration, |cell| measures.seconds(cell, Field::Duration))?;
            let seconds = if is_spanned(&row) { spans.next() } else { written };
            let state = sheet.cell(row, Field::State).unwrap_or_default().to_ascii_lowercase();
            match seconds {
                Some(..0.0) => self.tally.leave_out(LeftOut::Backwards),
                Some(0.0) if state.starts_with("cancel") || state == "pending" => {
                    self.tally.leave_out(LeftOut::NeverStarted)
                }
                _ => {
                    if sheet.format.is_known() && !has(row, Field::End) && (sheet.has(Field::End) || state == "running")
                    {
                        self.tally.alter(Altered::StillRunning);
                    }
                    let field = if written.is_some() { Field::Duration } else { Field::End };
                    let duration = seconds.map(bounded).transpose().map_err(|cause| sheet.error(row, field, cause))?;
                    kept.push(Kept { row, task: None, after, duration });
                }
            }
        }
        Ok(())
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
