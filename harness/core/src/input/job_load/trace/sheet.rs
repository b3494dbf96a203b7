//! Which column of a trace holds which field.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Keys,
    columns::{Field, is_same_title, unit_in, usual_meaning},
    formats::{Format, is_among},
    layouts,
    table::{Cells, Table},
};
use crate::{
    error::{Error, Result},
    text::Source,
};

pub(super) struct Sheet {
    pub table: Table,
    pub format: &'static Format,
    columns: BTreeMap<Field, Column>,
}

struct Column {
    place: usize,
    unit: Option<f64>,
}

impl Sheet {
    /// `is_timed` says that the step gives a duration for the jobs that have none.
    pub fn read(source: &Arc<Source>, keys: &Keys, is_timed: bool) -> Result<Self> {
        let (mut table, format) = layouts::read(source, &keys.columns)?;
        for title in &keys.ignore {
            table.place_of(title).ok_or_else(|| table.no_such_column(title, "ignore"))?;
        }
        for column in &mut table.columns {
            column.is_ignored = keys.ignore.iter().any(|title| is_same_title(title, &column.title));
        }
        (format.refine)(&mut table, keys)?;
        let mut sheet = Self { table, format, columns: BTreeMap::new() };
        sheet.take_chosen(keys)?;
        sheet.take_formats();
        sheet.take_usual(keys)?;
        let are_times_chosen = [Field::Start, Field::End].iter().any(|field| keys.columns.contains_key(field));
        if !format.is_known() && !are_times_chosen && (is_timed || !sheet.needs_start_and_end()) {
            sheet.columns.retain(|field, _| !matches!(field, Field::Start | Field::End));
        }
        let header = sheet.table.header;
        if !sheet.has(Field::Arrival) {
            let error = sheet.table.error_at(header, "", "no column says when a job is submitted, its `arrival`");
            return Err(error.help(format.advice));
        }
        if sheet.table.rows.is_empty() {
            return Err(sheet.table.error_at(header, "", "this trace holds no job"));
        }
        Ok(sheet)
    }

    fn take_chosen(&mut self, keys: &Keys) -> Result {
        for (field, title) in &keys.columns {
            let mut places = (0..self.table.columns.len()).filter(|at| is_same_title(self.title_at(*at), title));
            let place = places.next().ok_or_else(|| self.table.no_such_column(title, field.name()))?;
            if let Some(second) =
                places.next().filter(|at| *field != Field::Name && !self.table.columns[*at].is_derived)
            {
                return Err(self.rivalry(*field, place, second));
            }
            self.columns.insert(*field, Column { place, unit: unit_in(self.title_at(place), *field) });
        }
        Ok(())
    }

    fn take_formats(&mut self) {
        // Whoever has made a job's amount that of a pod means the job to be one pod.
        let is_jobs_amount = |(field, column): (&Field, &Column)| {
            let of_job = self.format.columns.iter().filter(|(total, _)| Some(*total) == field.total());
            let mut titles = of_job.map(|(_, titles)| *titles).chain(field.total().map(|_| self.format.passed_over));
            titles.any(|titles| is_among(self.title_at(column.place), titles))
        };
        let is_one_pod = self.columns.iter().any(is_jobs_amount);
        for (field, titles) in self.format.columns.iter().filter(|(field, _)| !(is_one_pod && *field == Field::Pods)) {
            if let Some(place) = titles.split(' ').find_map(|title| self.table.place_of(title)) {
                let unit = unit_in(self.title_at(place), *field);
                self.columns.entry(*field).or_insert(Column { place, unit });
            }
        }
    }

    fn take_usual(&mut self, keys: &Keys) -> Result {
        let taken: Vec<usize> = self.columns.values().map(|column| column.place).collect();
        for (place, cells) in self.table.columns.iter().enumerate() {
            let meaning = usual_meaning(&cells.title, |field| !keys.columns.contains_key(&field));
            let Some((field, unit)) = meaning.filter(|_| !cells.is_ignored && !taken.contains(&place)) else {
                continue;
            };
            if field != Field::Name && is_among(&cells.title, self.format.passed_over) {
                continue;
            }
            match self.columns.get(&field) {
                None => _ = self.columns.insert(field, Column { place, unit }),
                // Which of an ID and a name is taken changes no result.
                Some(_) if field == Field::Name => {}
                Some(first) if self.table.columns[first.place].is_derived => {
                    self.columns.insert(field, Column { place, unit });
                }
                Some(_) if matches!(field, Field::Start | Field::End | Field::GpuType) => {}
                Some(first) => return Err(self.rivalry(field, first.place, place)),
            }
        }
        Ok(())
    }

    fn rivalry(&self, field: Field, first: usize, second: usize) -> Error {
        let (field, first, second) = (field.name(), self.title_at(first), self.title_at(second));
        let help = match is_same_title(first, second) {
            true => "remove or rename one".to_owned(),
            false => format!("choose one, as in `columns: {{{field}: {first}}}`"),
        };
        let message = format!("both {first:?} and {second:?} could be `{field}`");
        self.table.error_at(self.table.header, second, message).help(help)
    }

    fn needs_start_and_end(&self) -> bool {
        let lacks_duration = |row| self.cell(row, Field::Duration).is_none();
        self.has(Field::Start) && self.has(Field::End) && (0..self.table.rows.len()).any(lacks_duration)
    }

    fn title_at(&self, place: usize) -> &str {
        &self.table.columns[place].title
    }

    /// The titles of the columns that nothing reads and that nobody has passed over.
    pub fn unused(&self, mapped: &[usize]) -> Vec<&str> {
        let is_used = |place| mapped.contains(&place) || self.columns.values().any(|column| column.place == place);
        let is_passed = |it: &Cells| it.is_ignored || it.is_derived || is_among(&it.title, self.format.passed_over);
        let unused = self.table.columns.iter().enumerate().filter(|(place, it)| !is_used(*place) && !is_passed(it));
        unused.map(|(_, column)| &*column.title).filter(|title| !title.is_empty()).collect()
    }

    /// A scheduler gives a job all of its nodes at once.
    pub fn has_gangs(&self) -> bool {
        let is_formats = |pods: &Column| {
            let mut own = self.format.columns.iter().filter(|(field, _)| *field == Field::Pods);
            own.any(|(_, titles)| is_among(self.title_at(pods.place), titles))
        };
        self.format.is_known() && self.columns.get(&Field::Pods).is_none_or(is_formats)
    }

    pub fn has(&self, field: Field) -> bool {
        self.columns.contains_key(&field)
    }

    pub fn is_one_column(&self, one: Field, other: Field) -> bool {
        self.columns.get(&one).zip(self.columns.get(&other)).is_some_and(|(one, other)| one.place == other.place)
    }

    /// The size of the unit that its title names.
    pub fn unit_of(&self, field: Field) -> Option<f64> {
        self.columns.get(&field)?.unit
    }

    pub fn cell(&self, row: usize, field: Field) -> Option<&str> {
        let cells = &self.table.columns[self.columns.get(&field)?.place];
        match field {
            // A queue or a namespace may well be called `na`.
            Field::Namespace | Field::Queue | Field::Priority if ["na", "nat"].contains(&cells.written(row)) => {
                Some(cells.written(row))
            }
            _ => cells.get(row).filter(|cell| !self.format.absent.iter().any(|it| it.eq_ignore_ascii_case(cell))),
        }
    }

    pub fn value<T>(&self, row: usize, field: Field, read: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>> {
        self.cell(row, field).map(read).transpose().map_err(|cause| self.error(row, field, cause))
    }

    pub fn error(&self, row: usize, field: Field, cause: impl std::fmt::Display) -> Error {
        match self.columns.get(&field) {
            Some(column) => self.table.error_in(&self.table.columns[column.place], row, cause),
            None => self.table.error(row, "", format!("{}: {cause}", field.name())),
        }
    }
}
