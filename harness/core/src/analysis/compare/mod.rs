//! Runs of several sides under the same load, paired seed by seed.

mod estimate;
mod json;
mod parting;
mod render;
mod round;
mod tables;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use estimate::{Difference, Estimate, Verdict};
pub(crate) use round::{Round, Sample, rounded};
pub(crate) use tables::{Row, Section, change, interval};

use crate::input::figure::{Figure, Measure, Unit};

/// Each seed can have warnings of its own.
const MOST_WARNINGS: usize = 30;
/// With more of its jobs yet to run, even a side's p95 wait is cut short.
const MOST_NEVER_RUN: f64 = 0.05;

pub(crate) struct Comparison {
    pub sides: Vec<Side>,
    /// At least one.
    rounds: Vec<Round>,
    pub figures: BTreeMap<Measure, Across>,
    /// Whether several seeds were run, and all gave the same figures.
    pub is_free_of_chance: bool,
}

pub(crate) struct Side {
    pub label: String,
    pub name: String,
}

/// One figure on each side.
pub(crate) struct Across {
    pub estimates: Vec<Option<Estimate>>,
    /// From the first side, which has none.
    pub differences: Vec<Option<Difference>>,
}

/// `A` to `Z`, and then `AA`.
pub(crate) fn label(side: usize) -> String {
    let before = (side / 26).checked_sub(1).map(label).unwrap_or_default();
    format!("{before}{}", char::from(b'A' + (side % 26) as u8))
}

impl Comparison {
    pub fn of(sides: Vec<Side>, rounds: Vec<Round>) -> Self {
        let is_like_the_first =
            |round: &Round| round.samples.iter().zip(&rounds[0].samples).all(|(one, other)| one.values == other.values);
        let is_free_of_chance = rounds.len() > 1 && rounds.iter().all(is_like_the_first);
        let samples = rounds.iter().flat_map(|round| &round.samples);
        let measures: BTreeSet<&Measure> = samples.flat_map(|it| &it.values).map(|(measure, _)| measure).collect();
        let across = |measure: &Measure| {
            let values: Vec<_> = (0..sides.len()).map(|side| by_seed(&rounds, side, measure)).collect();
            let are_chance_counts = measure.figure.unit() == Unit::Count && !is_free_of_chance;
            let difference = |own: &Vec<Option<f64>>| {
                let pairs = own.iter().zip(&values[0]).filter_map(|(own, first)| Some(rounded((*own)? - (*first)?)));
                Difference::of(&pairs.collect::<Vec<_>>(), are_chance_counts)
            };
            let estimate = |own: &Vec<Option<f64>>| Estimate::of(&own.iter().flatten().copied().collect::<Vec<_>>());
            Across {
                estimates: values.iter().map(estimate).collect(),
                differences: std::iter::once(None).chain(values[1..].iter().map(difference)).collect(),
            }
        };
        let figures = measures.into_iter().map(|measure| (measure.clone(), across(measure))).collect();
        Self { sides, rounds, figures, is_free_of_chance }
    }

    fn mean(&self, measure: &Measure, side: usize) -> Option<f64> {
        Some(self.figures.get(measure)?.estimates[side]?.mean)
    }

    pub fn warnings(&self) -> Vec<String> {
        let cut_short = self.sides.iter().enumerate().filter_map(|(index, side)| {
            let [jobs, idle] = [Figure::Jobs, Figure::NeverRan].map(|figure| self.mean(&Measure::of(figure), index));
            let share = Some(idle? / jobs?).filter(|share| *share > MOST_NEVER_RUN)?;
            let (label, share) = (&side.label, Unit::Share.show(share));
            Some(format!("in {label}, {share} of the jobs never ran, and count only with their waits so far"))
        });
        let mut seen = BTreeSet::new();
        let of_runs = self.rounds.iter().flat_map(|round| &round.warnings).filter(|warning| seen.insert(*warning));
        let mut warnings: Vec<String> = cut_short.chain(of_runs.cloned()).collect();
        if self.rounds.len() > 1 && warnings.len() > MOST_WARNINGS {
            let others = warnings.split_off(MOST_WARNINGS).len();
            warnings.push(format!("and {others} more"));
        }
        warnings
    }
}

/// A queue that had no job with some seed, or a pool no node, adds up to zero there and has no waits.
fn by_seed(rounds: &[Round], side: usize, measure: &Measure) -> Vec<Option<f64>> {
    let unit = measure.figure.unit();
    let adds_up = matches!(unit, Unit::Count | Unit::Hours | Unit::Money) || measure.figure == Figure::CostShare;
    let size =
        Measure { figure: if measure.pool.is_some() { Figure::NodeHours } else { Figure::Jobs }, ..measure.clone() };
    let value = |sample: &Sample| sample.value(measure).or((adds_up && sample.value(&size).is_none()).then_some(0.0));
    let values: Vec<_> = rounds.iter().map(|round| value(&round.samples[side])).collect();
    // A mean without the seeds that used an unpriced machine would favour this side.
    if unit == Unit::Money && values.contains(&None) { vec![None; values.len()] } else { values }
}
