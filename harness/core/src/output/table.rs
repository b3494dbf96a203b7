//! Tables as kubectl prints them.

use std::fmt;

use serde::Serialize;

use crate::text::{self, Column};

/// How many rows the end state prints of each table.
const ABRIDGED_ROWS: usize = 40;

#[derive(Clone, Serialize)]
pub(crate) struct Table {
    pub resource: String,
    pub columns: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn abridged(&self) -> String {
        let (shown, hidden) = self.rows.split_at(self.rows.len().min(ABRIDGED_ROWS));
        let more = if hidden.is_empty() { String::new() } else { format!("… and {} more\n", hidden.len()) };
        aligned(&self.columns, shown) + &more
    }
}

fn aligned(columns: &Vec<String>, rows: &[Vec<String>]) -> String {
    text::aligned(std::iter::once(columns).chain(rows), |_| Column::Left(3))
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.rows.is_empty() {
            f.write_str("No resources found\n")
        } else {
            f.write_str(&aligned(&self.columns, &self.rows))
        }
    }
}
