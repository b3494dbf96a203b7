//! The key `map`: traits for the rows that have a value in a column.

use super::{columns::is_same_title, table::Table};
use crate::{
    error::Result,
    input::{Document, job_load::traits::Traits},
};

#[derive(Default)]
pub(super) struct Mapping {
    /// The place of each column, and of its rules with the most particular first.
    columns: Vec<(usize, Vec<usize>)>,
    pub rules: Vec<Rule>,
}

pub(super) struct Rule {
    /// With `*` at its end, the start of a value.
    value: String,
    /// Nothing if its rows are skipped.
    pub traits: Option<Traits>,
}

impl Rule {
    fn matches(&self, cell: &str) -> bool {
        match self.value.strip_suffix('*') {
            Some(start) => cell.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start)),
            None => cell.eq_ignore_ascii_case(&self.value),
        }
    }
}

impl Mapping {
    pub fn read(step: &Document, table: &Table) -> Result<Self> {
        let mut mapping = Self::default();
        for column in step.node.get("map").iter().flat_map(|map| map.entries()) {
            let place = table.columns.iter().position(|cells| is_same_title(&cells.title, &column.key));
            let place = place.ok_or_else(|| table.no_such_column(&column.key, "map"))?;
            let first = mapping.rules.len();
            for entry in column.value.entries() {
                let written = step.part(&entry.value);
                let traits = match entry.value.as_str() {
                    Some("skip") => None,
                    Some(_) => return Err(written.error("", "write traits, such as {queue: gpus}, or `skip`")),
                    None => Some(Traits::unweighted(&written)?),
                };
                mapping.rules.push(Rule { value: entry.key.to_string(), traits });
            }
            let mut rules: Vec<usize> = (first..mapping.rules.len()).collect();
            rules.sort_by_key(|at| {
                let value = &mapping.rules[*at].value;
                (value.ends_with('*'), std::cmp::Reverse(value.len()))
            });
            mapping.columns.push((place, rules));
        }
        Ok(mapping)
    }

    pub fn places(&self) -> Vec<usize> {
        self.columns.iter().map(|(place, _)| *place).collect()
    }

    /// At most one of each column, in the order of `map`.
    pub fn rules_for(&self, table: &Table, row: usize) -> Vec<usize> {
        let first = |(place, rules): &(usize, Vec<usize>)| {
            rules.iter().copied().find(|at| self.rules[*at].matches(table.columns[*place].written(row)))
        };
        self.columns.iter().filter_map(first).collect()
    }

    /// For the values that no row has, as one that is misspelt would.
    pub fn warning(&self, table: &Table) -> Option<String> {
        let mut unmet = Vec::new();
        for (place, rules) in &self.columns {
            let cells = &table.columns[*place];
            let is_met = |rule: &Rule| (0..table.rows.len()).any(|row| rule.matches(cells.written(row)));
            let rules = rules.iter().map(|at| &self.rules[*at]).filter(|rule| !is_met(rule));
            unmet.extend(rules.map(|rule| format!("{} {:?}", cells.title, rule.value)));
        }
        (!unmet.is_empty()).then(|| format!("no row has these values of `map`: {}", unmet.join(", ")))
    }
}
