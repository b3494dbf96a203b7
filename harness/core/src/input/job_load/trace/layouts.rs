//! From a trace's text to its table: delimited, in fixed columns, JSON Lines, or in a format's own layout.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use csv::StringRecord;
use towtank_runtime::json::Value;

use super::{
    columns::{Field, is_same_title, usual_meaning},
    formats::{self, Format, swf, workloads},
    table::Table,
};
use crate::{error::Result, text::Source};

/// How many lines may stand above the header.
const MOST_TITLE_LINES: usize = 50;
const DELIMITERS: [u8; 4] = *b",;\t|";

pub(super) type Chosen = BTreeMap<Field, String>;

pub(super) fn read(source: &Arc<Source>, chosen: &Chosen) -> Result<(Table, &'static Format)> {
    if workloads::is_dump(&source.text) {
        return Ok((workloads::read(source)?, &workloads::FORMAT));
    }
    let mut source = source.clone();
    if source.text.contains('\r') {
        let text = source.text.replace("\r\n", "\n").replace('\r', "\n");
        source = Source::new(source.name.clone(), text, source.folder.clone());
    }
    let (start, blank) = (source.text.trim_start(), Table::new(&source, 1, None));
    if start.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('{')) {
        let error = blank.error_at(1, "", "this is one JSON array, not JSON Lines");
        return Err(error.help("put each job on a line of its own, as `jq -c '.[]'` does"));
    }
    let table = if start.starts_with('{') {
        read_json(blank)?
    } else if swf::is_swf(&source.text) {
        return Ok((swf::read(&source)?, &swf::FORMAT));
    } else if let Some((header, offset, delimiter)) = find_header(&source.text, chosen) {
        read_delimited(Table::new(&source, header, Some(delimiter)), offset, delimiter, chosen)?
    } else if let Some((header, spans)) = find_ruled_header(&source.text, chosen) {
        read_fixed(Table::new(&source, header, None), &spans)?
    } else {
        let error = blank.error_at(1, "", "no line of this trace is a header with a column `arrival`");
        return Err(error.help(advice_on_a_header(&source.text)));
    };
    let format = Format::of_table(&table);
    Ok((table, format))
}

/// A line with a number or a date among its cells is a job's. If all are, there are no titles to choose among.
fn advice_on_a_header(text: &str) -> &'static str {
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let lines: Vec<&str> = lines.take(MOST_TITLE_LINES + 1).collect();
    let is_a_job = |line: &&str| {
        let mut cells = line.split([',', ';', '\t', '|', ' ', '"']);
        cells.any(|cell| cell.starts_with(|first: char| first.is_ascii_digit()))
    };
    let is_saccts = |line: &&str| ["|", "cpu=", ".batch", "COMPLETED "].iter().any(|sign| line.contains(sign));
    if !lines.iter().all(is_a_job) {
        formats::PLAIN.advice
    } else if lines.iter().any(is_saccts) {
        "add the header: run sacct without --noheader, or write the fields of its --format above, as in JobID|Submit|Elapsed"
    } else {
        "add a header that names the columns, as in arrival,duration,gpus"
    }
}

fn meaning(title: &str, chosen: &Chosen) -> Option<Field> {
    let given = chosen.iter().find(|(_, wanted)| is_same_title(wanted, title)).map(|(field, _)| *field);
    given.or_else(|| usual_meaning(title, |field| !chosen.contains_key(&field)).map(|(field, _)| field))
}

/// How many of the titles are known, if they could be a header.
fn known_titles(titles: &[&str], chosen: &Chosen) -> Option<usize> {
    let fields: Vec<Field> = titles.iter().filter_map(|title| meaning(title, chosen)).collect();
    (fields.contains(&Field::Arrival) || Format::of(titles).is_known()).then_some(fields.len())
}

/// The line that names the arrival and most other fields, where it starts, and its delimiter.
fn find_header(text: &str, chosen: &Chosen) -> Option<(usize, usize, u8)> {
    let (mut best, mut most, mut offset) = (None, (0, 0), 0);
    for (written, line) in text.split_inclusive('\n').take(MOST_TITLE_LINES + 1).zip(1..) {
        for delimiter in DELIMITERS {
            let titles = csv_reader(written, delimiter).into_records().next().and_then(Result::ok).unwrap_or_default();
            let titles: Vec<&str> = titles.iter().collect();
            if let Some(known) = known_titles(&titles, chosen).filter(|known| (*known, titles.len()) > most) {
                (best, most) = (Some((line, offset, delimiter)), (known, titles.len()));
            }
        }
        offset += written.len();
    }
    best
}

fn read_delimited(mut table: Table, offset: usize, delimiter: u8, chosen: &Chosen) -> Result<Table> {
    let source = table.source.clone();
    let (text, mut record) = (&source.text[offset..], StringRecord::new());
    let mut reader = csv_reader(text, delimiter);
    let mut known: Vec<usize> = Vec::new();
    let (mut start, mut next_line) = (0, table.header);
    while reader.read_record(&mut record).map_err(|error| table.error_at(next_line, "", error))? {
        let written = &text[start..reader.position().byte() as usize];
        let line = next_line + written.bytes().take_while(|byte| *byte == b'\n').count();
        (start, next_line) = (start + written.len(), next_line + written.matches('\n').count());
        let cells: Vec<&str> = record.iter().map(unquoted).collect();
        let filled = cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
        if written.matches('"').count() % 2 == 1 && record.iter().any(|cell| cell.contains('\n')) {
            return Err(table.error_at(line, "", "a quote in this row is never closed"));
        }
        let width = table.columns.len();
        if width == 0 {
            for title in &cells[..filled] {
                let place = table.add_column(title, line)?;
                known.extend(meaning(title, chosen).map(|_| place));
            }
            continue;
        }
        let is_comment =
            cells.first().is_some_and(|first| first.starts_with('#')) && (filled == 1 || cells.len() < width);
        let is_title = |at: &usize| cells.get(*at) == Some(&&*table.columns[*at].title);
        if filled == 0 || is_comment || (!known.is_empty() && known.iter().all(is_title)) {
            continue;
        }
        if filled > width || cells.len() < width {
            let counts = format!("this row has {} cells, and the header {width}", cells.len());
            let help = format!("give each row every cell, and quote a value that holds {:?}", char::from(delimiter));
            return Err(table.error_at(line, "", counts).help(help));
        }
        table.add_row(line, cells)?;
    }
    Ok(table)
}

fn csv_reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes())
}

/// After a space, the reader takes quotes for a part of the value.
fn unquoted(cell: &str) -> &str {
    let cell = cell.trim();
    cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell).trim()
}

/// The line above a rule of dashes, and the columns that the rule shows.
fn find_ruled_header(text: &str, chosen: &Chosen) -> Option<(usize, Vec<Range<usize>>)> {
    let lines = text.lines().zip(1..).filter(|(text, _)| !text.trim().is_empty());
    let lines: Vec<(&str, usize)> = lines.take(MOST_TITLE_LINES + 2).collect();
    lines.windows(2).filter(|pair| is_rule(pair[1].0)).find_map(|pair| {
        let (mut spans, mut start) = (Vec::new(), 0);
        for dashes in pair[1].0.trim_end().split(' ') {
            spans.extend(Some(start..start + dashes.len()).filter(|span| !span.is_empty()));
            start += dashes.len() + 1;
        }
        known_titles(&cut(pair[0].0, &spans)?, chosen).map(|_| (pair[0].1, spans))
    })
}

fn is_rule(line: &str) -> bool {
    line.contains('-') && line.trim_end().chars().all(|next| next == '-' || next == ' ')
}

/// Programs in C pad by bytes, and others by characters. Nothing if neither leaves the gaps empty.
fn cut<'a>(line: &'a str, spans: &[Range<usize>]) -> Option<Vec<&'a str>> {
    let cut_by = |offset: &dyn Fn(usize) -> usize| {
        let (mut cells, mut done) = (Vec::new(), 0);
        for span in spans {
            let (start, end) = (offset(span.start), offset(span.end));
            line.get(done..start).filter(|gap| gap.trim().is_empty())?;
            cells.push(line.get(start..end)?.trim());
            done = end;
        }
        line[done..].trim().is_empty().then_some(cells)
    };
    cut_by(&|at| at.min(line.len())).or_else(|| {
        let starts: Vec<usize> = line.char_indices().map(|(start, _)| start).collect();
        cut_by(&|at| starts.get(at).copied().unwrap_or(line.len()))
    })
}

fn read_fixed(mut table: Table, spans: &[Range<usize>]) -> Result<Table> {
    let source = table.source.clone();
    for (text, line) in source.text.lines().zip(1..).skip(table.header - 1) {
        if text.trim().is_empty() || text.starts_with('#') || is_rule(text) {
            continue;
        }
        let cells = cut(text, spans);
        let cells = cells.ok_or_else(|| table.error_at(line, "", "this row does not line up with the dashes above"))?;
        if table.columns.is_empty() {
            cells.iter().try_for_each(|title| table.add_column(title, line).map(drop))?;
        } else if cells != table.titles() {
            table.add_row(line, cells)?;
        }
    }
    Ok(table)
}

fn read_json(mut table: Table) -> Result<Table> {
    let source = table.source.clone();
    let mut places: BTreeMap<String, usize> = BTreeMap::new();
    for (text, line) in source.text.lines().zip(1..).filter(|(text, _)| !text.trim().is_empty()) {
        let object: BTreeMap<String, Value> = serde_json::from_str(text).map_err(|error| {
            let cause = error.to_string();
            let cause = cause.split(" at line ").next().unwrap_or_default();
            table.error_at(line, "", format!("this line is not one JSON object: {cause}"))
        })?;
        let row = table.add_row(line, [])?;
        for (key, value) in object {
            let place = match places.get(&key) {
                Some(place) => *place,
                None => table.add_column(&key, line)?,
            };
            places.insert(key, place);
            table.columns[place]
                .set(row, &value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned()));
        }
    }
    Ok(table)
}
