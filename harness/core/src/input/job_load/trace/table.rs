//! The cells of a trace, whatever its layout, before they mean anything.

use std::{collections::BTreeMap, sync::Arc};

use towtank_runtime::yaml::Position;

use super::{
    columns::is_same_title,
    tally::{Altered, LeftOut},
};
use crate::{
    error::{Error, Result},
    text::Source,
};

/// A window may pick a load's worth of them.
const MOST_ROWS: usize = 5_000_000;
/// Each key of JSON Lines makes one.
const MOST_COLUMNS: usize = 1_000;
/// What exports write for a value that they do not have.
const ABSENT: [&str; 8] = ["", "-", "na", "n/a", "null", "nan", "nat", "\\n"];

pub(super) struct Table {
    pub source: Arc<Source>,
    /// The line of the titles.
    pub header: usize,
    /// Nothing where a number's fraction can only start with a point.
    pub delimiter: Option<u8>,
    pub columns: Vec<Cells>,
    pub rows: Vec<Row>,
    /// For a row that stands for several tasks of an array, their indexes.
    pub tasks: BTreeMap<usize, Vec<u32>>,
}

pub(super) struct Row {
    pub line: usize,
    pub left_out: Option<LeftOut>,
    pub altered: Option<Altered>,
}

/// What the file calls a source of a column, and a text that a cell has to hold to be the source.
pub(super) type Origin = (&'static str, &'static str);

/// One column. Its cells share a text, as there can be millions.
#[derive(Default)]
pub(super) struct Cells {
    pub title: String,
    /// By the step's `ignore`.
    pub is_ignored: bool,
    /// A format has made it of others.
    pub is_derived: bool,
    /// If the title is not the file's, what errors speak of in its place. The first that a row has counts.
    pub origins: &'static [Origin],
    text: String,
    /// Where each cell that is not empty ends, and its row.
    ends: Vec<(u32, u32)>,
}

impl Cells {
    pub fn derived((title, origins): (&str, &'static [Origin])) -> Self {
        Self { title: title.to_owned(), is_derived: true, origins, ..Self::default() }
    }

    /// Rows must come in their order.
    pub fn set(&mut self, row: usize, cell: &str) {
        if !cell.is_empty() {
            self.text += cell;
            self.ends.push((self.text.len() as u32, row as u32));
        }
    }

    pub fn written(&self, row: usize) -> &str {
        let in_place = self.ends.get(row).is_some_and(|(_, own)| *own as usize == row);
        let place = if in_place { Ok(row) } else { self.ends.binary_search_by_key(&(row as u32), |(_, row)| *row) };
        let Ok(place) = place else { return "" };
        let start = place.checked_sub(1).map_or(0, |before| self.ends[before].0);
        &self.text[start as usize..self.ends[place].0 as usize]
    }

    pub fn get(&self, row: usize) -> Option<&str> {
        Some(self.written(row)).filter(|cell| !ABSENT.iter().any(|absent| absent.eq_ignore_ascii_case(cell)))
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }
}

impl Table {
    pub fn new(source: &Arc<Source>, header: usize, delimiter: Option<u8>) -> Self {
        Self {
            source: source.clone(),
            header,
            delimiter,
            columns: Vec::new(),
            rows: Vec::new(),
            tasks: BTreeMap::new(),
        }
    }

    /// Gives its place.
    pub fn add_column(&mut self, title: &str, line: usize) -> Result<usize> {
        if self.columns.len() == MOST_COLUMNS {
            return Err(self.error_at(line, "", format!("a trace has at most {MOST_COLUMNS} columns")));
        }
        self.columns.push(Cells { title: title.to_owned(), ..Cells::default() });
        Ok(self.columns.len() - 1)
    }

    /// Gives its place.
    pub fn add_row<'a>(&mut self, line: usize, cells: impl IntoIterator<Item = &'a str>) -> Result<usize> {
        let row = self.rows.len();
        if row == MOST_ROWS {
            return Err(self.error_at(line, "", format!("a trace has at most {MOST_ROWS} rows")));
        }
        self.columns.iter_mut().zip(cells).for_each(|(column, cell)| column.set(row, cell));
        self.rows.push(Row { line, left_out: None, altered: None });
        Ok(row)
    }

    pub fn titles(&self) -> Vec<&str> {
        self.columns.iter().map(|column| &*column.title).collect()
    }

    pub fn place_of(&self, title: &str) -> Option<usize> {
        self.columns.iter().position(|column| !column.is_ignored && is_same_title(&column.title, title))
    }

    pub fn column(&self, title: &str) -> Option<&Cells> {
        self.place_of(title).map(|place| &self.columns[place])
    }

    /// Of a key of the step that names a column.
    pub fn no_such_column(&self, title: &str, key: &str) -> Error {
        let error = self.error_at(self.header, "", format!("there is no column {title:?} for `{key}`"));
        let own = self.columns.iter().filter(|column| column.origins.is_empty());
        error.suggest(title, Vec::from_iter(own.map(|column| &*column.title)))
    }

    pub fn error_in(&self, column: &Cells, row: usize, cause: impl std::fmt::Display) -> Error {
        let Some((first, _)) = column.origins.first() else {
            return self.error(row, column.written(row), format!("{}: {cause}", column.title));
        };
        let source = column.origins.iter().find_map(|(title, mark)| {
            let source = self.column(title).filter(|source| source.origins.is_empty())?;
            let cell = source.get(row).filter(|cell| cell.contains(mark) && !cell.starts_with('-') && *cell != "0")?;
            Some((&*source.title, cell))
        });
        let (title, cell) = source.unwrap_or((first, ""));
        let subject = if cell.is_empty() { "what this gives ".to_owned() } else { about(cell, "") };
        let cause = cause.to_string().replacen(&about(column.written(row), ""), &subject, 1);
        self.error(row, cell, format!("{title}: {cause}"))
    }

    pub fn error(&self, row: usize, cell: &str, message: impl ToString) -> Error {
        self.error_at(self.rows[row].line, cell, message)
    }

    /// It points at `cell`, where the line has that.
    pub fn error_at(&self, line: usize, cell: &str, message: impl ToString) -> Error {
        let text = self.source.text.lines().nth(line - 1).unwrap_or_default();
        let is_edge = |next: Option<char>| next.is_none_or(|next| ",;\t|\": }".contains(next));
        let is_whole =
            |at: &usize| is_edge(text[..*at].chars().last()) && is_edge(text[at + cell.len()..].chars().next());
        let at = text.match_indices(cell).map(|(at, _)| at).take(1_000).find(is_whole).filter(|_| !cell.is_empty());
        let column = text[..at.unwrap_or(0)].chars().count() + 1;
        Error::input(message).at(self.source.place(Position { line, column }))
    }
}

pub(super) fn about(cell: &str, cause: impl std::fmt::Display) -> String {
    format!("{:?} {cause}", cell.chars().take(80).collect::<String>())
}
