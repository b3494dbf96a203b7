//! What is kept of each side's run with one seed. A shard's file holds these.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{
    label,
    parting::{self, Parting},
};
use crate::{
    analysis::history::{Figures, History},
    input::figure::Measure,
};

#[derive(Deserialize, Serialize)]
pub(crate) struct Round {
    pub seed: u64,
    pub(super) samples: Vec<Sample>,
    /// Of each later side from the first, if their histories were at hand.
    pub(super) partings: Vec<Option<Parting>>,
    pub(super) warnings: Vec<String>,
}

/// One run.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Sample {
    pub(super) length: f64,
    pub(super) releases: serde_json::Value,
    pub(super) imitated: String,
    /// In order.
    pub(super) values: Vec<(Measure, f64)>,
    warnings: Vec<String>,
    #[serde(skip)]
    pub(super) figures: Option<Figures>,
}

impl Sample {
    pub fn of(history: &History, figures: Figures) -> Self {
        Self {
            length: history.length,
            releases: serde_json::json!(history.releases),
            imitated: history.releases.to_string(),
            values: figures.values().into_iter().map(|(measure, value)| (measure, rounded(value))).collect(),
            warnings: history.warnings.clone(),
            figures: Some(figures),
        }
    }

    pub(super) fn value(&self, measure: &Measure) -> Option<f64> {
        Some(self.values[self.values.binary_search_by(|(known, _)| known.cmp(measure)).ok()?].1)
    }
}

/// So that the order of a sum makes no difference, and a shard's file gives back the very number.
pub(crate) fn rounded(value: f64) -> f64 {
    (value * 1e6).round() / 1e6
}

impl Round {
    /// The runs must be equally long.
    pub fn of_histories(seed: u64, have_words: bool, histories: &[History]) -> Self {
        let mut round = Self::of(seed, histories.iter().map(|it| Sample::of(it, Figures::of(it))).collect(), label);
        for (side, other) in histories.iter().enumerate().skip(1).filter(|_| have_words) {
            let who = if histories.len() == 2 { "the two".to_owned() } else { format!("A and {}", label(side)) };
            round.warnings.splice(..0, parting::unlike_load(&who, &histories[0], other));
            round.partings.push(Parting::find(&histories[0], other));
        }
        round
    }

    pub fn of(seed: u64, samples: Vec<Sample>, label: impl Fn(usize) -> String) -> Self {
        let mut seen = BTreeSet::new();
        let all = samples.iter().flat_map(|sample| &sample.warnings).filter(|warning| seen.insert(*warning));
        let warnings = all.map(|warning| {
            let sides = (0..samples.len()).filter(|side| samples[*side].warnings.contains(warning));
            match sides.map(&label).collect::<Vec<_>>() {
                sides if sides.len() == samples.len() => warning.clone(),
                sides => format!("only in {}: {warning}", sides.join(", ")),
            }
        });
        Self { seed, warnings: warnings.collect(), samples, partings: Vec::new() }
    }

    pub fn has_sides(&self, count: usize) -> bool {
        self.samples.len() == count
    }
}
