//! A comparison as text or Markdown.

use std::time::Duration;

use towtank_runtime::duration;

use super::{Comparison, Row, Section};
use crate::{
    input::figure::Unit,
    text::{self, Column, markdown::code, printable},
};

const OF_ONE_SEED: &str = "One seed is one sample of the load. --seeds tells a real difference from noise.";
const OF_NO_CHANCE: &str = "Every seed gave the same figures, so no difference here is noise.";
const OF_NOISE: &str = "A difference is noise if its interval holds zero: these seeds cannot tell it from none. \
                        Chance alone passes for a real one about once in 20.";

impl Comparison {
    pub fn text(&self) -> String {
        let mut text: String = self.sides.iter().map(|it| format!("{}  {}\n", it.label, printable(&it.name))).collect();
        text.extend(self.extent().iter().map(|line| format!("{line}\n")));
        text.extend(self.tables().iter().map(|table| format!("\n{}", table.text())));
        text.extend(self.partings(printable).iter().map(|lines| format!("\n{}\n", lines.join("\n  "))));
        format!("{text}\n{}\n{}", self.caveat(), Self::warnings_as_text(&self.warnings()))
    }

    /// All that comes from users' files is in code spans, where nothing is markup, a link or a mention.
    pub fn markdown(&self) -> String {
        let sides: Vec<String> = self.sides.iter().map(|it| format!("{}: {}", it.label, code(&it.name))).collect();
        let mut text = format!("### {} against {}\n\n{}\n", sides[0], sides[1..].join(", "), self.extent().join("\n"));
        text.extend(self.tables().iter().map(|table| format!("\n{}", table.markdown())));
        text.extend(self.partings(code).iter().map(|lines| format!("\n{}\n", lines.join("\n- "))));
        format!("{text}\n{}\n{}", self.caveat(), Self::warnings_as_markdown(&self.warnings()))
    }

    pub fn warnings_as_text(warnings: &[String]) -> String {
        let lines: String = warnings.iter().map(|warning| printable(warning) + "\n").collect();
        if lines.is_empty() { lines } else { format!("\nWarnings\n\n{lines}") }
    }

    pub fn warnings_as_markdown(warnings: &[String]) -> String {
        let lines: String = warnings.iter().map(|warning| format!("- {}\n", code(warning))).collect();
        if lines.is_empty() { lines } else { format!("\n**Warnings**\n\n{lines}") }
    }

    pub fn caveat(&self) -> &'static str {
        match self.rounds.len() {
            1 => OF_ONE_SEED,
            _ if self.is_free_of_chance => OF_NO_CHANCE,
            _ => OF_NOISE,
        }
    }

    /// How long they ran, and which releases they imitated.
    pub fn extent(&self) -> Vec<String> {
        let lengths = self.rounds.iter().flat_map(|round| &round.samples).map(|sample| sample.length);
        let ends = [lengths.clone().fold(f64::INFINITY, f64::min), lengths.fold(0.0, f64::max)];
        let mut ends = ends.map(|length| Unit::Seconds.show(length)).to_vec();
        ends.dedup();
        let (first, last) = (&self.rounds[0], &self.rounds[self.rounds.len() - 1]);
        let seeds = match self.rounds.len() {
            1 => format!("seed {}", first.seed),
            _ => format!("each of the seeds {} to {}", first.seed, last.seed),
        };
        let mut lines = vec![format!("Each ran for {}, with {seeds}.", ends.join(" to "))];
        let imitated = &first.samples[0].imitated;
        if first.samples.iter().all(|sample| sample.imitated == *imitated) {
            lines.push(format!(
                "{} imitated {imitated}.",
                match self.sides.len() {
                    1 => "It",
                    2 => "Both",
                    _ => "All",
                }
            ));
        } else {
            let both = self.sides.iter().zip(&first.samples);
            lines.extend(both.map(|(side, sample)| format!("{} imitated {}.", side.label, sample.imitated)));
        }
        lines
    }

    /// For each later side a sentence, and then a line for the first side and for it.
    pub fn partings(&self, quote: fn(&str) -> String) -> Vec<Vec<String>> {
        let first = &self.rounds[0];
        let with = if self.rounds.len() == 1 { String::new() } else { format!(" with seed {}", first.seed) };
        let partings = self.sides[1..].iter().zip(&first.partings).map(|(side, parting)| {
            let who = if self.sides.len() == 2 { "They".to_owned() } else { format!("A and {}", side.label) };
            let Some(parting) = parting else {
                return vec![format!("{who} never part{with}: every job and pool fares alike.")];
            };
            let at = duration::format(Duration::from_millis((parting.at_seconds * 1e3).round() as u64));
            let others = if parting.others == 0 { String::new() } else { format!(" and {} more", parting.others) };
            vec![
                format!("{who} part at {at}{with}, over {}{others}:", quote(&parting.subject)),
                format!("A: {}", quote(&parting.a)),
                format!("{}: {}", side.label, quote(&parting.b)),
            ]
        });
        partings.collect()
    }
}

impl Row {
    fn title(&self, quote: fn(&str) -> String) -> String {
        let names: Vec<String> = self.names.iter().map(|name| quote(name)).collect();
        format!("{} {}", self.label, names.join(", ")).trim_end().to_owned()
    }
}

impl Section {
    pub fn text(&self) -> String {
        let mut lines = vec![self.columns.iter().map(|title| title.to_uppercase()).collect::<Vec<_>>()];
        lines.extend(self.rows.iter().map(|row| [vec![row.title(printable)], row.cells.clone()].concat()));
        text::aligned(lines.iter(), |index| if index == 0 { Column::Left(0) } else { Column::Right(0) })
    }

    pub fn markdown(&self) -> String {
        let mut text = format!("| {} |\n|:--|{}\n", self.columns.join(" | "), "--:|".repeat(self.columns.len() - 1));
        for row in &self.rows {
            let indent = "&emsp;".repeat((row.label.len() - row.label.trim_start().len()) / 2);
            let title = row.title(code).trim_start().replace('|', "\\|");
            text += &format!("| {indent}{title} | {} |\n", row.cells.join(" | "));
        }
        text
    }
}
