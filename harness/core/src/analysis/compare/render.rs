//! A comparison as text, JSON or Markdown.

use std::time::Duration;

use towtank_runtime::duration;

use super::{
    Comparison,
    tables::{Row, Section, brief},
};
use crate::text::{self, Column, markdown::code, printable};

impl Comparison {
    pub fn json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a comparison has only string keys") + "\n"
    }

    pub fn text(&self) -> String {
        let mut text = format!("A  {}\nB  {}\n{}\n", printable(&self.a.name), printable(&self.b.name), self.extent());
        self.tables().iter().for_each(|table| text += &format!("\n{}", aligned(table)));
        text += &format!("\n{}\n", self.parting(printable).join("\n  "));
        if !self.warnings.is_empty() {
            text += "\nWarnings\n\n";
            self.warnings.iter().for_each(|warning| text += &(printable(warning) + "\n"));
        }
        text
    }

    /// All that comes from users' files is in code spans, where nothing is markup, a link or a mention.
    pub fn markdown(&self) -> String {
        let mut text =
            format!("### A: {} against B: {}\n\n{}\n", code(&self.a.name), code(&self.b.name), self.extent());
        for Section { columns, rows } in self.tables() {
            text += &format!("\n| {} |\n|:--|{}\n", columns.join(" | "), "--:|".repeat(columns.len() - 1));
            for row in rows {
                let label = label(&row, code).replacen("  ", "&emsp;", usize::from(row.label.starts_with(' ')));
                text += &format!("| {} | {} |\n", label.replace('|', "\\|"), row.cells.join(" | "));
            }
        }
        text += &format!("\n{}\n", self.parting(code).join("\n- "));
        if !self.warnings.is_empty() {
            text += "\n**Warnings**\n\n";
            self.warnings.iter().for_each(|warning| text += &format!("- {}\n", code(warning)));
        }
        text
    }

    fn extent(&self) -> String {
        let imitated = match (&self.a.releases, &self.b.releases) {
            (a, b) if a == b => format!("Both imitated {a}."),
            (a, b) => format!("A imitated {a}.\nB imitated {b}."),
        };
        format!("Each ran for {}, with seed {}.\n{imitated}", brief(self.elapsed_seconds), self.seed)
    }

    /// A sentence, and then a line for each side.
    fn parting(&self, quote: fn(&str) -> String) -> Vec<String> {
        let Some(parting) = &self.first_difference else {
            return vec!["They never part: every job and pool fares alike.".to_owned()];
        };
        let at = duration::format(Duration::from_millis((parting.at_seconds * 1e3).round() as u64));
        let others = if parting.others == 0 { String::new() } else { format!(" and {} more", parting.others) };
        vec![
            format!("They part at {at}, over {}{others}:", quote(&parting.subject)),
            format!("A: {}", quote(&parting.a)),
            format!("B: {}", quote(&parting.b)),
        ]
    }
}

fn label(row: &Row, quote: fn(&str) -> String) -> String {
    let names: Vec<String> = row.names.iter().map(|name| quote(name)).collect();
    format!("{} {}", row.label, names.join(", ")).trim_end().to_owned()
}

fn aligned(table: &Section) -> String {
    let mut lines = vec![table.columns.iter().map(|title| title.to_uppercase()).collect::<Vec<_>>()];
    lines.extend(table.rows.iter().map(|row| [vec![label(row, printable)], row.cells.clone()].concat()));
    text::aligned(lines.iter(), |index| if index == 0 { Column::Left(0) } else { Column::Right(0) })
}
