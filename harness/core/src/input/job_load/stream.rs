//! A stream of jobs that is drawn from the seed.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use schemars::JsonSchema;
use serde::{Deserialize, de::IgnoredAny};
use towtank_runtime::HumanDuration;
use towtank_runtime::json::Value;

use super::{Arrival, JobLoad, LONGEST, MOST_JOBS, Origin, Template, rate::Rate, read_name, traits::Traits};
use crate::{error::Result, input::Document};

const ROUNDING_ERROR: Duration = Duration::from_micros(1);

pub(super) struct Stream {
    /// Without one, all arrive at once.
    rate: Option<Rate>,
    spacing: Spacing,
    length: Duration,
    count: usize,
    each: Traits,
    /// With the sum of the weights so far.
    mix: Vec<(f64, Traits)>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Spacing {
    /// A Poisson process.
    #[default]
    Random,
    Even,
}

/// A stream of Jobs.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Stream")]
#[serde(
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a stream, such as {rate: 12/h, for: 7d, each: ...}"
)]
#[expect(dead_code, reason = "some keys are read from the document, which knows their lines")]
pub(crate) struct Keys {
    name: Option<String>,
    /// Such as `12/h`, or periods that repeat: `[{for: 8h, rate: 0}, {for: 16h, rate: 20/h}]`.
    #[schemars(with = "Option<Value>")]
    rate: Option<Rate>,
    spacing: Option<Spacing>,
    #[serde(rename = "for")]
    length: Option<HumanDuration>,
    count: Option<usize>,
    #[schemars(with = "Option<Traits>")]
    each: Option<IgnoredAny>,
    #[schemars(with = "Option<Vec<Traits>>")]
    mix: Option<Vec<IgnoredAny>>,
    #[schemars(with = "Option<Value>")]
    template: Option<IgnoredAny>,
    keep_for: Option<HumanDuration>,
}

pub(super) fn read(step: &Document) -> Result<JobLoad> {
    let keys: Keys = step.read()?;
    check_size(step, &keys)?;
    let (each, mix) = (Traits::common_to(step)?, read_mix(step)?);
    let is_timed = each.has_duration() || !mix.is_empty() && mix.iter().all(|(_, entry)| entry.has_duration());
    if !is_timed && step.get("template").is_none() {
        let error = step.error("", "nothing says how long these jobs run");
        return Err(error.help("give a `duration` under `each`, or in every entry of `mix`"));
    }
    let all_traits = std::iter::once(&each).chain(mix.iter().map(|(_, entry)| entry));
    let stream = Stream {
        warnings: all_traits.filter_map(|traits| traits.warning.clone()).collect(),
        rate: keys.rate,
        spacing: keys.spacing.unwrap_or_default(),
        length: keys.length.map_or(Duration::MAX, |length| length.0),
        count: keys.count.unwrap_or(usize::MAX),
        each,
        mix,
    };
    Ok(JobLoad {
        name: read_name(step, keys.name, "job")?,
        template: Template::of(step, keys.keep_for)?,
        origin: Origin::Stream(Arc::new(stream)),
    })
}

fn check_size(step: &Document, keys: &Keys) -> Result {
    let count = keys.count.map_or(f64::INFINITY, |count| count as f64);
    let (jobs, seconds) = match (&keys.rate, keys.length, keys.count) {
        (None, None, Some(_)) => (count, 0.0),
        (None, ..) => {
            let error = step.error("", "nothing says when these jobs arrive");
            return Err(error.help("give a `rate` such as 12/h, or a `count` without `for` for all at once"));
        }
        (Some(_), None, None) => return Err(step.error("rate", "this stream never ends").help("add `for` or `count`")),
        (Some(rate), None, Some(_)) => (count, rate.seconds_until(count)),
        (Some(rate), Some(HumanDuration(length)), _) => {
            (rate.jobs_within(length.as_secs_f64()).min(count), length.as_secs_f64())
        }
    };
    if jobs > MOST_JOBS as f64 {
        return Err(step.error("", format!("this makes about {jobs:.0} jobs, and a stream has at most {MOST_JOBS}")));
    }
    if seconds > LONGEST.as_secs_f64() {
        return Err(step.error("", "this stream lasts more than 10 years"));
    }
    Ok(())
}

fn read_mix(step: &Document) -> Result<Vec<(f64, Traits)>> {
    let (mut mix, mut sum) = (Vec::new(), 0.0);
    for entry in step.get("mix").iter().flat_map(Document::one_or_many) {
        let traits = Traits::read(&entry)?;
        sum += traits.weight.unwrap_or(1.0);
        mix.push((sum, traits));
    }
    if sum == 0.0 && step.get("mix").is_some() {
        return Err(step.error("mix", "no entry of this mix has any weight"));
    }
    Ok(mix)
}

impl Stream {
    pub fn arrivals(&self, name: &str, mut rng: Rng) -> Vec<Arrival> {
        let plain = Traits::default();
        let times = self.times(rng.fork());
        let arrival = |(index, after): (usize, Duration)| {
            let chance = rng.f64() * self.mix.last().map_or(0.0, |(sum, _)| *sum);
            let entry = self.mix.get(self.mix.partition_point(|(sum, _)| *sum <= chance));
            let shape = entry.map_or(&plain, |(_, entry)| entry).draw(&mut rng).or(self.each.draw(&mut rng));
            Arrival { after, name: format!("{name}-{}", index + 1), written_name: None, shape }
        };
        times.take(self.count).enumerate().map(arrival).collect()
    }

    /// Whole seconds, as the API stores times.
    fn times(&self, mut rng: Rng) -> impl Iterator<Item = Duration> {
        let mut expected = 0.0;
        (0u32..).map_while(move |index| {
            let Some(rate) = &self.rate else { return Some(Duration::ZERO) };
            expected = match self.spacing {
                Spacing::Even => index.into(),
                Spacing::Random => expected - (1.0 - rng.f64()).ln(),
            };
            // Cut off before rounding, or a fast stream would lose its last half second.
            let exact = Duration::try_from_secs_f64(rate.seconds_until(expected)).ok()?;
            (exact.saturating_add(ROUNDING_ERROR) < self.length)
                .then(|| Duration::from_secs(exact.as_secs_f64().round() as u64))
        })
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;
    use crate::text::Source;

    fn draw(yaml: &str, seed: u64) -> Result<Vec<Arrival>> {
        Ok(read(&Document::only_one_of(&Source::inline("jobs", yaml))?)?.arrivals(Rng::with_seed(seed)))
    }

    #[test]
    fn a_stream_has_the_rate_mix_and_durations_asked_for() {
        let stream = "{rate: 100/h, for: 100h, each: {gpus: 1, duration: {median: 1h, p95: 4h}},
                       mix: [{weight: 3}, {weight: 0, gpus: 2}, {gpus: [4, 8]}]}";
        let jobs = draw(stream, 1).unwrap();
        let share = |test: &dyn Fn(&Arrival) -> bool| (jobs.iter().filter(|job| test(job)).count() as f64) / 100.0;
        let near = |percent: f64, wanted: f64| assert!((percent - wanted).abs() < 3.0, "{percent} is not {wanted}");
        near(share(&|_| true), 100.0);
        near(share(&|job| job.shape.gpus == Some(1)), 75.0);
        near(share(&|job| job.shape.gpus == Some(8)), 12.5);
        assert_eq!(share(&|job| job.shape.gpus == Some(2)), 0.0);
        near(share(&|job| job.shape.duration < Some(crate::input::hours(1))), 50.0);
        near(share(&|job| job.shape.duration > Some(crate::input::hours(4))), 5.0);
        assert!(jobs.is_sorted_by_key(|job| job.after));
    }

    #[test]
    fn only_the_seed_and_the_trait_itself_move_a_draw() {
        let of = |gpus: &str, seed| {
            let stream = format!("{{rate: 6/h, count: 50, each: {{gpus: {gpus}, duration: {{min: 1m, max: 1h}}}}}}");
            draw(&stream, seed).unwrap().into_iter().map(|job| (job.after, job.shape.duration)).collect::<Vec<_>>()
        };
        assert_eq!(of("1", 7), of("[2, 4, 8]", 7));
        assert_ne!(of("1", 7), of("1", 8));
    }

    #[test]
    fn gangs_and_checkpoints_are_drawn_beside_the_other_traits() {
        let of =
            |more: &str| draw(&format!("{{count: 400, each: {{gpus: [1, 2], duration: 1m, {more}}}}}"), 7).unwrap();
        let (plain, mixed) = (of(""), of("gang: [true, false], checkpointEvery: [0s, 1h]"));
        assert!(plain.iter().zip(&mixed).all(|(one, other)| one.shape.gpus == other.shape.gpus));
        let small_gangs = mixed.iter().filter(|job| (job.shape.gang, job.shape.gpus) == (Some(true), Some(1))).count();
        assert!((70..130).contains(&small_gangs), "{small_gangs}");
    }

    #[test]
    fn even_arrivals_start_at_once_and_end_before_the_time_is_up() {
        let jobs = draw("{rate: 3/h, spacing: even, for: 1h, each: {duration: 1m}}", 0).unwrap();
        assert_eq!(jobs.iter().map(|job| job.after.as_secs()).collect::<Vec<_>>(), [0, 1200, 2400]);
        assert_eq!(draw("{rate: 10/s, spacing: even, for: 2s, each: {duration: 1m}}", 0).unwrap().len(), 20);
    }

    #[rstest]
    #[case("{rate: 1000/s, for: 7d, each: {duration: 1m}}", "about 604800000 jobs")]
    #[case("{count: 1000000000, each: {duration: 1m}}", "at most 1000000")]
    #[case("{rate: 1/1000d, count: 9, each: {duration: 1m}}", "more than 10 years")]
    #[case("{rate: 1/h, each: {duration: 1m}}", "never ends")]
    #[case("{rate: 12, for: 1h}", "12 is not a rate")]
    #[case("{rate: 0/h, count: 1}", "no job ever arrives")]
    #[case("{count: 1}", "how long these jobs run")]
    #[case("{count: 1, each: {duration: 1m, pods: 1000000000}}", "from 1 to 100000 pods")]
    #[case("{count: 1, each: {duration: {median: 2h, p95: 1h}}}", "rising order")]
    #[case("{count: 1, each: {duration: 1m, gpu: 1}}", "did you mean `gpus`?")]
    #[case("{count: 1, name: My Jobs, each: {duration: 1m}}", "cannot start the name")]
    fn a_bad_stream_is_refused_with_its_cause(#[case] stream: &str, #[case] cause: &str) {
        let error = draw(stream, 0).unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains("<jobs>:1:"), "{error}");
    }
}
