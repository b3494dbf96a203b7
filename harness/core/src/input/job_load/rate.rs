//! How many jobs arrive in an hour, and so when each does.

use serde::{Deserialize, Deserializer, de};
use towtank_runtime::{HumanDuration, duration, json::Value};

/// Periods that follow each other, and then repeat.
#[derive(Clone, Debug)]
pub(super) struct Rate(Vec<Period>);

#[derive(Clone, Debug)]
struct Period {
    seconds: f64,
    /// How many arrive in it, on average.
    jobs: f64,
}

impl Rate {
    /// How many arrive, on average, in the first so many seconds.
    pub fn jobs_within(&self, seconds: f64) -> f64 {
        self.convert(seconds, |period| (period.seconds, period.jobs))
    }

    /// The inverse: by when so many have arrived.
    pub fn seconds_until(&self, jobs: f64) -> f64 {
        self.convert(jobs, |period| (period.jobs, period.seconds))
    }

    /// `measures` gives a period's size in the unit of `amount`, and in that of the result.
    fn convert(&self, amount: f64, measures: fn(&Period) -> (f64, f64)) -> f64 {
        let (cycle, converted_cycle) = self.0.iter().map(measures).fold((0.0, 0.0), |a, b| (a.0 + b.0, a.1 + b.1));
        let cycles = (amount / cycle).floor();
        let (mut left, mut converted) = ((amount - cycles * cycle).max(0.0), cycles * converted_cycle);
        for (size, converted_size) in self.0.iter().map(measures) {
            if left < size {
                return converted + converted_size * left / size;
            }
            left -= size;
            converted += converted_size;
        }
        converted
    }
}

impl Period {
    /// `12/h`, `1/90s` or `0`.
    fn parse(written: &Value) -> Result<Self, String> {
        let period = match written {
            Value::String(text) => text.split_once('/').and_then(|(jobs, span)| {
                let span =
                    duration::parse_human(span.trim()).or_else(|_| duration::parse_human(&format!("1{}", span.trim())));
                Some(Self { seconds: span.ok()?.as_secs_f64(), jobs: jobs.trim().parse().ok()? })
            }),
            _ => (*written == 0).then_some(Self { seconds: 1.0, jobs: 0.0 }),
        };
        period
            .filter(|period| period.seconds > 0.0 && (0.0..1e15).contains(&period.jobs))
            .ok_or_else(|| format!("{written} is not a rate: write jobs and a time, as in 12/h, 300/d or 1/90s"))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenPeriod {
    #[serde(rename = "for")]
    length: HumanDuration,
    rate: Value,
}

impl<'de> Deserialize<'de> for Rate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let timed = |written: Value| {
            let WrittenPeriod { length, rate } = WrittenPeriod::deserialize(&written).map_err(|e| e.to_string())?;
            let (seconds, rate) = (length.0.as_secs_f64(), Period::parse(&rate)?);
            Ok(Period { seconds, jobs: rate.jobs * seconds / rate.seconds })
        };
        let periods: Result<Vec<Period>, String> = match Value::deserialize(deserializer)? {
            Value::Array(periods) => periods.into_iter().map(timed).collect(),
            steady => Period::parse(&steady).map(|period| vec![period]),
        };
        match periods.map_err(de::Error::custom)? {
            periods if periods.iter().any(|period| period.jobs > 0.0) => Ok(Self(periods)),
            _ => Err(de::Error::custom("at this rate no job ever arrives")),
        }
    }
}

#[cfg(test)]
mod tests {
    use towtank_runtime::json::json;

    use super::*;

    #[test]
    fn periods_repeat_and_a_quiet_one_is_skipped() {
        let rate = Rate::deserialize(&json!([{"for": "8h", "rate": 0}, {"for": "16h", "rate": "2/h"}])).unwrap();
        assert_eq!([0.0, 1.0, 32.0].map(|jobs| rate.seconds_until(jobs) / 3_600.0), [8.0, 8.5, 32.0]);
        assert_eq!([8.0, 9.0, 48.0].map(|hours| rate.jobs_within(hours * 3_600.0)), [0.0, 2.0, 64.0]);
    }
}
