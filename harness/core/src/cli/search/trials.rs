//! Runs a search's set-ups, and judges them by its claims.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use super::space::{Choice, Space};
use crate::{
    analysis::{
        compare::{Estimate, Sample, rounded},
        history::Figures,
    },
    cli::{parallel::as_a_stage, sides},
    error::{Error, Result},
    input::{
        figure::{Figure, FigureClaim, Measure},
        search::Search,
    },
};

/// What one run gives of the figures that a search goes by.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Reading {
    pub seed: u64,
    pub least: f64,
    /// For each claim.
    pub held: Vec<f64>,
    /// The p95, to chart whatever the claims are about.
    pub wait: f64,
}

/// One set-up with several seeds.
#[derive(Deserialize, Serialize)]
pub(super) struct Trial {
    /// Nothing for the set-up as it is.
    pub choice: Option<Choice>,
    /// None if it has an error.
    pub readings: Vec<Reading>,
    /// Why it could not run, or which step failed.
    pub error: Option<String>,
    /// Kept for fresh seeds only.
    #[serde(skip)]
    pub samples: Vec<Sample>,
}

impl Trial {
    pub fn estimate(&self, value: impl Fn(&Reading) -> f64) -> Option<Estimate> {
        Estimate::of(&self.readings.iter().map(value).collect::<Vec<_>>())
    }

    pub fn cost(&self) -> f64 {
        self.estimate(|reading| reading.least).map_or(f64::INFINITY, |it| it.mean)
    }

    /// Each claim that a seed has missed, with that seed and the value.
    pub fn misses<'a>(&'a self, claims: &'a [FigureClaim]) -> impl Iterator<Item = (&'a FigureClaim, u64, f64)> {
        let all = self
            .readings
            .iter()
            .flat_map(move |it| claims.iter().zip(&it.held).map(|(claim, value)| (claim, it.seed, *value)));
        all.filter(|(claim, _, value)| !claim.holds(*value))
    }

    /// The sum of its misses, each as a share of the value or the bound, whichever is larger.
    pub fn shortfall(&self, claims: &[FigureClaim]) -> f64 {
        let miss = |(claim, _, value): (&FigureClaim, u64, f64)| {
            let bound = value.clamp(claim.at_least.unwrap_or(0.0), claim.at_most.unwrap_or(f64::INFINITY));
            (value - bound).abs() / value.max(bound).max(f64::MIN_POSITIVE)
        };
        if self.error.is_some() { f64::INFINITY } else { self.misses(claims).map(miss).fold(0.0, |sum, it| sum + it) }
    }

    pub fn holds(&self, claims: &[FigureClaim]) -> bool {
        self.shortfall(claims) == 0.0
    }
}

pub(super) struct Bench<'a> {
    pub search: &'a Search,
    pub space: &'a Space<'a>,
    pub threads: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Trying,
    /// A set-up's runs end with its first miss.
    Confirming,
}

impl Bench<'_> {
    pub fn run(&self, choice: Option<&Choice>, seed: u64) -> Result<(Reading, Sample)> {
        let varied = choice.map(|choice| self.space.scenario(choice)).transpose()?;
        let history = sides::record(varied.as_ref().unwrap_or(&self.space.base), seed, 0.0, false)?;
        let figures = Figures::of(&history);
        let value = |measure: &Measure| figures.value(measure).map(rounded);
        let least = value(&self.search.least).map_err(|error| error.at(self.search.document.place("least")))?;
        let held = self.search.holds.iter().map(|it| value(&it.measure).map_err(|error| error.at(it.place.clone())));
        let (held, wait) = (held.collect::<Result<_>>()?, value(&Measure::of(Figure::WaitP95)).unwrap_or(0.0));
        Ok((Reading { seed, least, held, wait }, Sample::of(&history, figures)))
    }

    /// What they give does not depend on the threads.
    pub fn trials(&self, stage: Stage, choices: &[Option<Choice>], seeds: &[u64]) -> Vec<Trial> {
        let runs: Vec<(usize, usize)> =
            (0..seeds.len()).flat_map(|at| (0..choices.len()).map(move |it| (it, at))).collect();
        let last_needed: Vec<AtomicUsize> = choices.iter().map(|_| AtomicUsize::new(usize::MAX)).collect();
        let name = if stage == Stage::Trying { "trying set-ups" } else { "confirming on fresh seeds" };
        let outcomes = as_a_stage(name, &runs, self.threads, |&(index, at)| {
            if at > last_needed[index].load(Relaxed) {
                return None;
            }
            let outcome = self.run(choices[index].as_ref(), seeds[at]);
            let holds = |it: &Reading| self.search.holds.iter().zip(&it.held).all(|(claim, value)| claim.holds(*value));
            let goes_on = |it: &Reading| stage == Stage::Trying || choices[index].is_none() || holds(it);
            if !outcome.as_ref().is_ok_and(|(reading, _)| goes_on(reading)) {
                last_needed[index].fetch_min(at, Relaxed);
            }
            let kept = outcome.map(|(reading, sample)| (reading, (stage == Stage::Confirming).then_some(sample)));
            Some(kept.map_err(|error: Error| error.message().to_owned()))
        });
        let new = |choice: &Option<Choice>| Trial {
            choice: choice.clone(),
            readings: Vec::new(),
            error: None,
            samples: Vec::new(),
        };
        let mut trials: Vec<Trial> = choices.iter().map(new).collect();
        for ((index, at), outcome) in runs.into_iter().zip(outcomes) {
            match outcome.filter(|_| at <= last_needed[index].load(Relaxed)) {
                Some(Ok((reading, sample))) => {
                    trials[index].readings.push(reading);
                    trials[index].samples.extend(sample);
                }
                Some(Err(cause)) => trials[index] = Trial { error: Some(cause), ..new(&choices[index]) },
                None => {}
            }
        }
        trials
    }
}
