//! Runs a search's set-ups, and judges them by its claims.

use std::{
    cmp::Ordering,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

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

/// The share of a queue's jobs that may be left waiting, unless a claim says how many.
const MOST_NEVER_RUN: f64 = 0.1;
/// So many may have arrived just before the end.
const STRAGGLERS: usize = 2;
const OF_WORK_LEFT: [Figure; 3] = [Figure::NeverRan, Figure::Unfinished, Figure::Completed];

/// What one run gives of the figures that a search goes by.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Reading {
    pub seed: u64,
    pub least: f64,
    /// For each claim.
    pub held: Vec<f64>,
    /// The p95, to chart whatever the claims are about.
    pub wait: f64,
    pub length: f64,
    pub misses: Vec<Miss>,
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Miss {
    pub what: String,
    /// How far off it is, from 0 to 1.
    by: f64,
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

    pub fn shortfall(&self) -> f64 {
        let misses = self.readings.iter().flat_map(|reading| &reading.misses);
        if self.error.is_some() { f64::INFINITY } else { misses.fold(0.0, |sum, miss| sum + miss.by) }
    }

    pub fn holds(&self) -> bool {
        self.shortfall() == 0.0
    }

    /// By cost as it is shown, and then by wait.
    pub fn rank(&self, other: &Self) -> Ordering {
        let key =
            |it: &Self| ((it.cost() * 100.0).round(), it.estimate(|reading| reading.wait).map_or(0.0, |it| it.mean));
        key(self).partial_cmp(&key(other)).unwrap_or(Ordering::Equal)
    }
}

impl Miss {
    fn new(what: String, by: f64) -> Self {
        Self { what, by: rounded(by).max(1e-6) }
    }

    fn of_claim(claim: &FigureClaim, value: f64) -> Option<Self> {
        let bound = value.clamp(claim.at_least.unwrap_or(0.0), claim.at_most.unwrap_or(f64::INFINITY));
        let what = || format!("{} is {}", claim.measure, claim.measure.figure.unit().show(value));
        (!claim.holds(value)).then(|| Self::new(what(), (value - bound).abs() / value.max(bound)))
    }

    /// The cheapest set-up is one that runs nothing, and claims on other queues would not notice.
    fn of_starving(figures: &Figures) -> impl Iterator<Item = Self> {
        figures.waits_by_queue.iter().filter(|waits| waits.priority.is_none()).filter_map(|waits| {
            let (left, jobs, share) = (waits.never_ran, waits.jobs, waits.never_ran as f64 / waits.jobs as f64);
            let measure = Measure { queue: waits.queue.clone(), ..Measure::of(Figure::Jobs) };
            let is_starved = left == jobs || (left > STRAGGLERS && share > MOST_NEVER_RUN);
            is_starved.then(|| Self::new(format!("{left} of {jobs} {measure} never ran"), share))
        })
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
    pub fn run(&self, choice: Option<&Choice>, seed: u64, at_least: f64) -> Result<(Reading, Sample)> {
        let varied = choice.map(|choice| self.space.scenario(choice)).transpose()?;
        let history = sides::record(varied.as_ref().unwrap_or(&self.space.base), seed, at_least, false)?;
        let figures = Figures::of(&history);
        let value = |measure: &Measure| figures.value(measure).map(rounded);
        let least = value(&self.search.least).map_err(|error| error.at(self.search.document.place("least")))?;
        let held = self.search.holds.iter().map(|it| value(&it.measure).map_err(|error| error.at(it.place.clone())));
        let (held, wait) = (held.collect::<Result<Vec<_>>>()?, value(&Measure::of(Figure::WaitP95)).unwrap_or(0.0));
        let claims = self.search.holds.iter();
        let mut misses: Vec<Miss> =
            claims.clone().zip(&held).filter_map(|(claim, it)| Miss::of_claim(claim, *it)).collect();
        if !claims
            .map(|claim| &claim.measure)
            .any(|it| OF_WORK_LEFT.contains(&it.figure) && *it == Measure::of(it.figure))
        {
            misses.extend(Miss::of_starving(&figures));
        }
        Ok((Reading { seed, least, held, wait, length: history.length, misses }, Sample::of(&history, figures)))
    }

    /// Costs compare only over the same time, so those that count are run again for as long as the slowest of them.
    pub fn equalise(&self, stage: Stage, trials: &mut [Trial], seeds: &[u64]) {
        let counts = |trial: &Trial| trial.error.is_none() && (trial.choice.is_none() || trial.holds());
        let lengths =
            |at: usize| trials.iter().filter(|it| counts(it)).filter_map(move |it| Some(it.readings.get(at)?.length));
        let longest: Vec<f64> = (0..seeds.len()).map(|at| lengths(at).fold(0.0, f64::max)).collect();
        let is_short = |trial: &Trial| trial.readings.iter().zip(&longest).any(|(reading, it)| reading.length < *it);
        let short: Vec<&mut Trial> = trials.iter_mut().filter(|trial| counts(trial) && is_short(trial)).collect();
        let again = self.trials_for(stage, &Vec::from_iter(short.iter().map(|it| it.choice.clone())), seeds, &longest);
        short.into_iter().zip(again).for_each(|(trial, again)| *trial = again);
    }

    pub fn trials(&self, stage: Stage, choices: &[Option<Choice>], seeds: &[u64]) -> Vec<Trial> {
        self.trials_for(stage, choices, seeds, &vec![0.0; seeds.len()])
    }

    /// What they give does not depend on the threads. `lengths` has the least for each seed.
    fn trials_for(&self, stage: Stage, choices: &[Option<Choice>], seeds: &[u64], lengths: &[f64]) -> Vec<Trial> {
        let runs: Vec<(usize, usize)> =
            (0..seeds.len()).flat_map(|at| (0..choices.len()).map(move |it| (it, at))).collect();
        let last_needed: Vec<AtomicUsize> = choices.iter().map(|_| AtomicUsize::new(usize::MAX)).collect();
        let name = if stage == Stage::Trying { "trying set-ups" } else { "confirming on fresh seeds" };
        let outcomes = as_a_stage(name, &runs, self.threads, |&(index, at)| {
            if at > last_needed[index].load(Relaxed) {
                return None;
            }
            let outcome = self.run(choices[index].as_ref(), seeds[at], lengths[at]);
            let goes_on = |it: &Reading| stage == Stage::Trying || choices[index].is_none() || it.misses.is_empty();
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
