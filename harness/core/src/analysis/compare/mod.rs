//! Two runs under the same load, side by side.

mod parting;
mod render;
mod tables;

use parting::Parting;
use serde::Serialize;

use super::history::{Figures, History};
use crate::output::Releases;

/// Raised only if a key of the JSON output changes its meaning or goes.
const JSON_FORMAT_VERSION: u32 = 1;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Comparison {
    format_version: u32,
    seed: u64,
    elapsed_seconds: f64,
    a: Side,
    b: Side,
    /// Nothing if every job and pool fares alike.
    first_difference: Option<Parting>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Side {
    name: String,
    releases: Releases,
    #[serde(flatten)]
    figures: Figures,
}

impl Comparison {
    /// The runs must be equally long.
    pub fn of(names: [String; 2], [a, b]: [&History; 2], seed: u64) -> Self {
        let mut warnings = Vec::from_iter(parting::unlike_load(a, b));
        warnings.extend(a.warnings.iter().filter(|warning| b.warnings.contains(warning)).cloned());
        for (label, own, other) in [("A", a, b), ("B", b, a)] {
            let alone = own.warnings.iter().filter(|warning| !other.warnings.contains(warning));
            warnings.extend(alone.map(|warning| format!("only in {label}: {warning}")));
        }
        let [name_of_a, name_of_b] = names;
        Self {
            format_version: JSON_FORMAT_VERSION,
            seed,
            elapsed_seconds: a.length,
            a: Side { name: name_of_a, releases: a.releases.clone(), figures: Figures::of(a) },
            b: Side { name: name_of_b, releases: b.releases.clone(), figures: Figures::of(b) },
            first_difference: Parting::find(a, b),
            warnings,
        }
    }
}
