//! The cells of a CSV or JSON Lines file.

use std::{collections::BTreeMap, sync::Arc};

use csv::StringRecord;
use towtank_runtime::json::Value;
use towtank_runtime::yaml::Position;

use super::columns::{Column, Field, is_same_title};
use crate::{
    error::{Error, Result},
    input::job_load::MOST_JOBS,
    text::Source,
};

/// How many lines may stand above the header.
const MOST_TITLE_LINES: usize = 50;
const DELIMITERS: [u8; 4] = *b",;\t|";
/// What exports write for a value that they do not have.
const ABSENT: [&str; 7] = ["", "-", "na", "n/a", "null", "nan", "\\n"];

type Chosen = BTreeMap<Field, String>;

pub(super) struct Sheet {
    source: Arc<Source>,
    /// Nothing for JSON Lines.
    pub delimiter: Option<u8>,
    columns: Vec<Column>,
    pub rows: Vec<Row>,
    /// The titles of the other columns.
    pub ignored: Vec<String>,
}

pub(super) struct Row {
    pub line: usize,
    /// In the order of the sheet's columns.
    cells: StringRecord,
}

impl Sheet {
    pub fn read(source: &Arc<Source>, chosen: &Chosen) -> Result<Self> {
        let text = source.text.replace("\r\n", "\n").replace('\r', "\n");
        let source = Source::new(source.name.clone(), text, source.folder.clone());
        let mut sheet = Self {
            source: source.clone(),
            delimiter: None,
            columns: Vec::new(),
            rows: Vec::new(),
            ignored: Vec::new(),
        };
        let start = source.text.trim_start();
        if start.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('{')) {
            let error = sheet.error(1, "", "this is one JSON array, not JSON Lines");
            return Err(error.help("put each job on a line of its own, as `jq -c '.[]'` does"));
        }
        let header = if start.starts_with('{') { sheet.read_json(chosen)? } else { sheet.read_csv(chosen)? };
        if let Some((field, title)) = chosen.iter().find(|(field, _)| sheet.column(**field).is_none()) {
            let error = sheet.error(header, "", format!("there is no column {title:?} for `{}`", field.name()));
            return Err(error.suggest(title, sheet.ignored.iter().map(String::as_str)));
        }
        if sheet.rows.is_empty() {
            return Err(sheet.error(header, "", "this trace holds no job"));
        }
        Ok(sheet)
    }

    pub fn column(&self, field: Field) -> Option<&Column> {
        self.columns.iter().find(|column| column.field == field)
    }

    pub fn cell<'a>(&self, row: &'a Row, field: Field) -> Option<&'a str> {
        let cell = row.cells.get(self.columns.iter().position(|column| column.field == field)?)?;
        // A queue or a namespace may well be called `na`.
        let is_name = matches!(field, Field::Namespace | Field::Queue | Field::Priority) && cell == "na";
        (is_name || !ABSENT.iter().any(|absent| absent.eq_ignore_ascii_case(cell))).then_some(cell)
    }

    /// It points at `cell`, where the line has that.
    pub fn error(&self, line: usize, cell: &str, message: impl ToString) -> Error {
        let text = self.source.text.lines().nth(line - 1).unwrap_or_default();
        let is_edge = |next: Option<char>| next.is_none_or(|next| ",;\t|\": }".contains(next));
        let is_whole =
            |at: &usize| is_edge(text[..*at].chars().last()) && is_edge(text[at + cell.len()..].chars().next());
        let at = text.match_indices(cell).map(|(at, _)| at).take(1_000).find(is_whole).filter(|_| !cell.is_empty());
        let column = text[..at.unwrap_or(0)].chars().count() + 1;
        Error::input(message).at(self.source.place(Position { line, column }))
    }

    /// Gives the line of the header.
    fn read_csv(&mut self, chosen: &Chosen) -> Result<usize> {
        let source = self.source.clone();
        let (header, offset, delimiter) = find_header(&source.text, chosen).ok_or_else(|| {
            let error = self.error(1, "", "no line of this trace is a header with a column `arrival`");
            error.help("name the column that says when a job is submitted, as in `columns: {arrival: Start}`")
        })?;
        self.delimiter = Some(delimiter);
        let (text, mut record) = (&source.text[offset..], StringRecord::new());
        let mut reader = csv_reader(text, delimiter);
        let (mut titles, mut used): (Vec<String>, Vec<usize>) = Default::default();
        let (mut start, mut next_line) = (0, header);
        while reader.read_record(&mut record).map_err(|error| self.error(next_line, "", error))? {
            let written = &text[start..reader.position().byte() as usize];
            let line = next_line + written.bytes().take_while(|byte| *byte == b'\n').count();
            (start, next_line) = (start + written.len(), next_line + written.matches('\n').count());
            let cells: Vec<&str> = record.iter().map(unquoted).collect();
            let filled = cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
            if written.matches('"').count() % 2 == 1 && record.iter().any(|cell| cell.contains('\n')) {
                return Err(self.error(line, "", "a quote in this row is never closed"));
            }
            if titles.is_empty() {
                titles = cells[..filled].iter().map(|title| (*title).to_owned()).collect();
                for (index, title) in titles.iter().enumerate() {
                    used.extend(self.add_column(title, line, chosen)?.map(|_| index));
                }
                continue;
            }
            let is_comment = cells.first().is_some_and(|first| first.starts_with('#'))
                && (filled == 1 || cells.len() < titles.len());
            let is_header_again = filled > 0 && used.iter().all(|at| cells.get(*at) == Some(&titles[*at].as_str()));
            if filled == 0 || is_comment || is_header_again {
                continue;
            }
            if filled > titles.len() || cells.len() < titles.len() {
                let counts = format!("this row has {} cells, and the header {}", cells.len(), titles.len());
                let help =
                    format!("give each row every cell, and quote a value that holds {:?}", char::from(delimiter));
                return Err(self.error(line, "", counts).help(help));
            }
            self.add_row(Row { line, cells: used.iter().map(|index| cells[*index]).collect() })?;
        }
        Ok(header)
    }

    fn read_json(&mut self, chosen: &Chosen) -> Result<usize> {
        let source = self.source.clone();
        let mut places: BTreeMap<String, Option<usize>> = BTreeMap::new();
        for (text, line) in source.text.lines().zip(1..).filter(|(text, _)| !text.trim().is_empty()) {
            let object: BTreeMap<String, Value> = serde_json::from_str(text).map_err(|error| {
                let cause = error.to_string();
                let cause = cause.split(" at line ").next().unwrap_or_default();
                self.error(line, "", format!("this line is not one JSON object: {cause}"))
            })?;
            let mut cells = vec![String::new(); Field::Memory as usize + 1];
            for (key, value) in object {
                let place = match places.get(&key) {
                    Some(place) => *place,
                    None => self.add_column(&key, line, chosen)?,
                };
                places.insert(key, place);
                if let Some(place) = place {
                    cells[place] = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned());
                }
            }
            self.add_row(Row { line, cells: cells.into() })?;
        }
        Ok(1)
    }

    /// Gives its place among the columns, unless it is ignored.
    fn add_column(&mut self, title: &str, line: usize, chosen: &Chosen) -> Result<Option<usize>> {
        let column = Column::titled(title, chosen);
        let rival = column.as_ref().and_then(|column| self.column(column.field));
        match (column, rival) {
            (Some(column), None) => {
                self.columns.push(column);
                Ok(Some(self.columns.len() - 1))
            }
            // Which of an ID and a name is taken changes no result.
            (_, Some(rival)) if rival.field != Field::Name => {
                let (field, first) = (rival.field.name(), &rival.title);
                let help = match is_same_title(first, title) {
                    true => "remove or rename one".to_owned(),
                    false => format!("choose one, as in `columns: {{{field}: {first}}}`"),
                };
                Err(self.error(line, title, format!("both {first:?} and {title:?} could be `{field}`")).help(help))
            }
            _ => {
                self.ignored.extend(Some(title.to_owned()).filter(|title| !title.is_empty()));
                Ok(None)
            }
        }
    }

    fn add_row(&mut self, row: Row) -> Result {
        if self.rows.len() == MOST_JOBS {
            return Err(self.error(row.line, "", format!("a trace holds at most {MOST_JOBS} jobs")));
        }
        self.rows.push(row);
        Ok(())
    }
}

/// The line that names the arrival and most other fields, where it starts, and its delimiter.
fn find_header(text: &str, chosen: &Chosen) -> Option<(usize, usize, u8)> {
    let (mut best, mut most, mut offset) = (None, (0, 0), 0);
    for (written, line) in text.split_inclusive('\n').take(MOST_TITLE_LINES + 1).zip(1..) {
        for delimiter in DELIMITERS {
            let titles = csv_reader(written, delimiter).into_records().next().and_then(Result::ok).unwrap_or_default();
            let columns: Vec<Column> = titles.iter().filter_map(|title| Column::titled(title, chosen)).collect();
            if (columns.len(), titles.len()) > most && columns.iter().any(|column| column.field == Field::Arrival) {
                (best, most) = (Some((line, offset, delimiter)), (columns.len(), titles.len()));
            }
        }
        offset += written.len();
    }
    best
}

fn csv_reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes())
}

/// After a space, the reader takes quotes for a part of the value.
fn unquoted(cell: &str) -> &str {
    let cell = cell.trim();
    cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell).trim()
}
