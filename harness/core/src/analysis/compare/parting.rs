//! The first event in which two runs differ.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use towtank_runtime::duration;

use crate::analysis::history::{Ending, History, JobHistory, Phase, Series};

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Parting {
    pub at_seconds: f64,
    pub subject: String,
    /// How it stands in each run, at the end of that instant.
    pub a: String,
    pub b: String,
    /// How many more jobs and pools begin to differ in that instant.
    pub others: usize,
}

/// What counts of a job. The words of a wait do not, as they hold amounts that a mere change of quota moves.
#[derive(PartialEq)]
enum Event<'a> {
    Enters(Phase),
    Runs { placement: &'a str },
    IsEvicted,
    Ends(Ending),
}

impl Parting {
    /// Within an instant a pool comes first, and then the job that arrived last, as those tend to be the cause.
    pub fn find(a: &History, b: &History) -> Option<Self> {
        let mut partings = Vec::new();
        let mut pools: BTreeMap<&str, [Series; 2]> = BTreeMap::new();
        for (side, history) in [a, b].into_iter().enumerate() {
            history.pools.iter().for_each(|pool| pools.entry(&pool.name).or_default()[side].clone_from(&pool.nodes));
        }
        for (name, nodes) in pools {
            partings.extend(first_difference(nodes[0].steps(), nodes[1].steps()).map(|at| {
                let [a, b] =
                    nodes.map(|nodes| nodes.at(at)).map(|n| format!("{n} node{}", if n == 1.0 { "" } else { "s" }));
                Self { at_seconds: at, subject: format!("Pool {name}"), a, b, others: 0 }
            }));
        }
        for (job, both) in paired(a, b).into_iter().rev() {
            let [one, other] = both.map(|job| job.map(events).unwrap_or_default());
            partings.extend(first_difference(&one, &other).map(|at| {
                let [a, b] = both.map(|job| standing(job, at));
                Self { at_seconds: at, subject: job.title.clone(), a, b, others: 0 }
            }));
        }
        let first = partings.iter().map(|parting| parting.at_seconds).min_by(f64::total_cmp)?;
        let mut then = partings.into_iter().filter(|parting| parting.at_seconds == first);
        let parting = then.next()?;
        Some(Self { others: then.count(), ..parting })
    }
}

/// A warning, unless both were given the same Jobs at the same times.
pub(super) fn unlike_load(who: &str, a: &History, b: &History) -> Option<String> {
    let (job, _) = paired(a, b).into_iter().find(|(job, both)| {
        let [Some(one), Some(other)] = both else { return job.is_submitted };
        // Without a Workload, only a Job has a size.
        let sizes_differ = one.size != other.size && !one.size.is_empty() && !other.size.is_empty();
        job.is_submitted && (one.arrived != other.arrived || sizes_differ)
    })?;
    let at = duration::format(Duration::from_secs_f64(job.arrived));
    Some(format!("{who} did not get the same load: it differs first in {}, at {at}", job.title))
}

/// Each job of either run, in order of arrival, and how it is in each. Those of one name pair up in turn.
fn paired<'a>(a: &'a History, b: &'a History) -> Vec<(&'a JobHistory, [Option<&'a JobHistory>; 2])> {
    let (mut pairs, mut places) = (Vec::new(), BTreeMap::new());
    for (side, history) in [a, b].into_iter().enumerate() {
        let mut seen: BTreeMap<&str, usize> = BTreeMap::new();
        for job in &history.jobs {
            let turn = *seen.entry(&job.stable_title).and_modify(|turn| *turn += 1).or_default();
            let place = *places.entry((&job.stable_title, turn)).or_insert_with(|| {
                pairs.push((job, [None, None]));
                pairs.len() - 1
            });
            pairs[place].1[side] = Some(job);
        }
    }
    pairs.sort_by(|one, other| one.0.arrived.total_cmp(&other.0.arrived));
    pairs
}

fn events(job: &JobHistory) -> Vec<(f64, Event<'_>)> {
    let spans = job.spans.iter().map(|span| match span.phase {
        Phase::Running => (span.from, Event::Runs { placement: &span.reason }),
        phase => (span.from, Event::Enters(phase)),
    });
    let mut events: Vec<_> = spans.collect();
    events.dedup_by(|later, earlier| later.1 == earlier.1);
    events.extend(job.evictions.iter().map(|eviction| (eviction.at, Event::IsEvicted)));
    events.extend(job.end.map(|(at, ending)| (at, Event::Ends(ending))));
    events.sort_by(|one, other| one.0.total_cmp(&other.0));
    events
}

fn first_difference<T: PartialEq>(one: &[(f64, T)], other: &[(f64, T)]) -> Option<f64> {
    let alike = one.iter().zip(other).take_while(|(one, other)| one == other).count();
    [one, other].into_iter().filter_map(|events| events.get(alike)).map(|(at, _)| *at).min_by(f64::total_cmp)
}

fn standing(job: Option<&JobHistory>, at: f64) -> String {
    let Some(job) = job.filter(|job| job.arrived <= at) else { return "not there".to_owned() };
    let eviction = job.evictions.iter().find(|eviction| eviction.at == at);
    match (job.end.filter(|(end, _)| *end <= at), eviction, job.spans.iter().rfind(|span| span.from <= at)) {
        (Some((_, ending)), ..) => ending.name().to_owned(),
        (_, Some(eviction), _) => eviction.reason.clone(),
        (.., Some(span)) => format!("{}: {}", span.phase.name(), span.reason.lines().next().unwrap_or_default()),
        (.., None) => "just arrived".to_owned(),
    }
}
