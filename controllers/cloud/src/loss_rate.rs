//! How often a spot machine is taken back.

use std::{fmt, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use towtank_runtime::{duration, json::Value};

/// Beyond any run.
const NEVER: f64 = 100.0 * 365.0 * 86_400.0;

/// Losses for each machine and time, written `1/20h`, `0.05/h` or `5%/h`.
#[derive(Clone, Debug, PartialEq)]
pub struct LossRate {
    per_second: f64,
    written: String,
}

impl LossRate {
    fn parse(written: &str) -> Option<Self> {
        let (losses, time) = written.split_once('/').map(|(losses, time)| (losses.trim(), time.trim()))?;
        let time = duration::parse_human(time).or_else(|_| duration::parse_human(&format!("1{time}"))).ok()?;
        let (number, whole) = losses.strip_suffix('%').map_or((losses, 1.0), |number| (number.trim(), 100.0));
        let per_second = number.parse::<f64>().ok()? / whole / time.as_secs_f64();
        (per_second.is_finite() && per_second >= 0.0).then(|| Self { per_second, written: written.to_owned() })
    }

    /// How long a machine lasts, in whole seconds. The draw depends on nothing but `seed` and the machine's name, so
    /// that two set-ups lose a machine that both have at the same age.
    pub(crate) fn lifetime(&self, seed: u64, node: &str) -> Option<Duration> {
        let mix = |seed: u64, byte: u8| fastrand::Rng::with_seed(seed ^ u64::from(byte)).u64(..);
        let chance = fastrand::Rng::with_seed(node.bytes().fold(seed, mix)).f64();
        let seconds = -(1.0 - chance).ln() / self.per_second;
        (0.0..NEVER).contains(&seconds).then(|| Duration::from_secs(seconds as u64 + 1))
    }
}

impl fmt::Display for LossRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

impl<'de> Deserialize<'de> for LossRate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = Value::deserialize(deserializer)?;
        written.as_str().and_then(Self::parse).ok_or_else(|| {
            de::Error::custom(format!(
                "{written} is not a rate: write one machine's losses and a time, as in 1/20h or 5%/h"
            ))
        })
    }
}

impl Serialize for LossRate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.written)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lifetimes_are_exponential_with_the_mean_that_the_rate_gives() {
        for written in ["1/20h", "0.05/h", "5%/h", "1.2 / d"] {
            let rate = LossRate::parse(written).unwrap();
            let hours = |number| rate.lifetime(7, &format!("spot-{number}")).unwrap().as_secs_f64() / 3_600.0;
            let hours: Vec<f64> = (0..4_000).map(hours).collect();
            let mean = hours.iter().sum::<f64>() / 4_000.0;
            let outlast = hours.iter().filter(|hours| **hours > 20.0).count() as f64 / 4_000.0;
            assert!((mean - 20.0).abs() < 1.0 && (outlast - 0.368).abs() < 0.025, "{written}: {mean}, {outlast}");
        }
        assert_eq!(LossRate::parse("0/h").unwrap().lifetime(7, "spot-0"), None);
        assert_eq!(["5", "5%", "-1/h", "1/0s", "inf/h", "NaN/h"].map(LossRate::parse), [const { None }; 6]);
    }
}
