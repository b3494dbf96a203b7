//! A comparison as JSON.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::{Comparison, Difference, Estimate, parting::Parting};
use crate::{analysis::history::Figures, input::figure::Measure};

/// Raised only if a key of the JSON output changes its meaning or goes.
const FORMAT_VERSION: u32 = 1;

/// `seed`, `elapsedSeconds` and each `firstDifference` are of the first seed.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Json<'a> {
    format_version: u32,
    seed: u64,
    seeds: usize,
    elapsed_seconds: f64,
    /// Under `a`, `b` and so on, if there is one seed.
    #[serde(flatten)]
    runs: BTreeMap<String, Run<'a>>,
    first_difference: Option<&'a Parting>,
    sides: Vec<Side<'a>>,
    figures: Vec<Across<'a>>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Run<'a> {
    name: &'a str,
    releases: &'a Value,
    #[serde(flatten)]
    figures: &'a Figures,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Side<'a> {
    label: &'a str,
    name: &'a str,
    releases: &'a Value,
    first_difference: Option<&'a Parting>,
}

#[derive(Serialize)]
struct Across<'a> {
    #[serde(flatten)]
    measure: &'a Measure,
    values: &'a [Option<Estimate>],
    differences: &'a [Option<Difference>],
}

impl Comparison {
    pub fn json(&self) -> Json<'_> {
        let first = &self.rounds[0];
        let parting = |side: usize| first.partings.get(side.checked_sub(1)?)?.as_ref();
        let both = self.sides.iter().zip(&first.samples);
        let runs = both.clone().filter(|_| self.rounds.len() == 1).filter_map(|(side, sample)| {
            let run = Run { name: &side.name, releases: &sample.releases, figures: sample.figures.as_ref()? };
            Some((side.label.to_lowercase(), run))
        });
        let sides = both.enumerate().map(|(index, (side, sample))| Side {
            label: &side.label,
            name: &side.name,
            releases: &sample.releases,
            first_difference: parting(index),
        });
        let figures = self.figures.iter();
        Json {
            format_version: FORMAT_VERSION,
            seed: first.seed,
            seeds: self.rounds.len(),
            elapsed_seconds: first.samples[0].length,
            runs: runs.collect(),
            first_difference: parting(1),
            sides: sides.collect(),
            figures: figures
                .map(|(measure, it)| Across { measure, values: &it.estimates, differences: &it.differences })
                .collect(),
            warnings: self.warnings(),
        }
    }
}
