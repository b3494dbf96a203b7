//! A claim that a figure lies within bounds.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;
use towtank_runtime::HumanDuration;

use super::{
    Document,
    figure::{Figure, Measure, Unit},
    left_out::KUEUE,
    scenario::refuse_empty_values,
};
use crate::{error::Result, text::Place};

/// Sums of floats miss a round bound by less than this share of it.
const ROUNDING: f64 = 1e-9;

/// A claim about a figure of the run so far.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "FigureClaim")]
#[expect(dead_code, reason = "the bounds are read from the document, which knows their lines")]
pub(super) struct FigureKeys {
    figure: Figure,
    /// A LocalQueue: `name`, or `namespace/name`.
    queue: Option<String>,
    /// A priority class.
    priority: Option<String>,
    /// A node pool or Karpenter NodePool.
    pool: Option<String>,
    /// For `quotaUsed`.
    cluster_queue: Option<String>,
    /// For `quotaUsed`.
    resource: Option<String>,
    #[schemars(with = "Option<Bound>")]
    at_least: Option<serde::de::IgnoredAny>,
    #[schemars(with = "Option<Bound>")]
    at_most: Option<serde::de::IgnoredAny>,
}

/// A number, a duration such as `30m`, or a share such as `80%`.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Bound {
    Number(f64),
    Text(String),
}

#[derive(Clone, Debug)]
pub(crate) struct FigureClaim {
    pub measure: Measure,
    pub at_least: Option<f64>,
    pub at_most: Option<f64>,
    pub place: Place,
}

impl FigureClaim {
    /// Whether a claim is about a figure, and not about objects.
    pub fn is_meant_by(document: &Document) -> bool {
        ["figure", "atLeast", "atMost"].into_iter().any(|key| document.node.get(key).is_some())
    }

    pub fn read(document: &Document) -> Result<Self> {
        if !KUEUE.is_built {
            return Err(KUEUE.needed_by("a claim on a figure").at(document.place("figure")));
        }
        refuse_empty_values(document)?;
        let FigureKeys { figure, queue, priority, pool, cluster_queue, resource, .. } = document.read()?;
        let measure = Measure { figure, queue, priority, pool, cluster_queue, resource };
        if let Some((key, cause)) = measure.misfit() {
            return Err(document.error(key, cause));
        }
        let bound = |key| document.get(key).map(|bound| read_bound(&bound, figure)).transpose();
        let (at_least, at_most) = (bound("atLeast")?, bound("atMost")?);
        let claim = Self { measure, at_least, at_most, place: document.place("figure") };
        let (least, most) = range_of(figure);
        let (from, to) = (at_least.unwrap_or(least).max(least), at_most.unwrap_or(most).min(most));
        let key = if at_least.is_some() { "atLeast" } else { "atMost" };
        if at_least.or(at_most).is_none() {
            Err(document.error("figure", "this claims nothing of the figure").help("give `atMost`, `atLeast` or both"))
        } else if from > to {
            Err(document.error(key, format!("no run can get {claim}")))
        } else if (from, to) == (least, most) {
            Err(document.error(key, format!("this could not be false: every run gets {claim}")))
        } else {
            Ok(claim)
        }
    }

    pub fn holds(&self, value: f64) -> bool {
        self.at_least.is_none_or(|bound| value >= bound - bound.max(1.0) * ROUNDING)
            && self.at_most.is_none_or(|bound| value <= bound + bound.max(1.0) * ROUNDING)
    }
}

/// The least and the most that it can be.
fn range_of(figure: Figure) -> (f64, f64) {
    match figure.unit() {
        Unit::Ratio => (1.0, f64::INFINITY),
        Unit::Share if figure != Figure::QuotaUsed => (0.0, 1.0),
        _ => (0.0, f64::INFINITY),
    }
}

fn read_bound(document: &Document, figure: Figure) -> Result<f64> {
    let unit = figure.unit();
    let number = |text: &str| text.trim().parse::<f64>().ok();
    let value = match document.read::<Bound>().ok() {
        Some(Bound::Text(text)) if unit == Unit::Share && text.ends_with('%') => {
            text.strip_suffix('%').and_then(number).map(|percent| percent / 100.0)
        }
        Some(Bound::Text(text)) if unit == Unit::Seconds && number(&text).is_none() => {
            Some(document.read::<HumanDuration>()?.0.as_secs_f64())
        }
        // A share of 80 was meant as 80%.
        Some(Bound::Text(text)) => number(&text).filter(|value| unit != Unit::Share || *value <= 1.0),
        Some(Bound::Number(value)) => Some(value).filter(|value| unit != Unit::Share || *value <= 1.0),
        None => None,
    };
    value.filter(|value| value.is_finite() && *value >= 0.0).ok_or_else(|| {
        let wanted = match unit {
            Unit::Seconds => "a duration such as 30m, or a number of seconds",
            Unit::Share => "a share such as 80%, or a number from 0 to 1",
            _ => "a number, and not a negative one",
        };
        document.error("", format!("a bound on `{}` is {wanted}", figure.name()))
    })
}

/// `p95 wait in queue main at most 30m`
impl fmt::Display for FigureClaim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = self.measure.figure.unit();
        let bounds = [("at least", self.at_least), ("at most", self.at_most)].into_iter();
        let bounds: Vec<String> =
            bounds.filter_map(|(words, bound)| Some(format!("{words} {}", unit.show_exactly(bound?)))).collect();
        write!(f, "{} {}", self.measure, bounds.join(" and "))
    }
}
