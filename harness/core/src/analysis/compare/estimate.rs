//! What some seeds say of a figure, and of the difference between two sides.

use serde::Serialize;

/// Student's t for a two-sided 95% interval, from 1 degree of freedom on.
const STUDENT: [f64; 9] = [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262];
/// The variance that being whole adds to the difference of two counts.
const OF_WHOLE_NUMBERS: f64 = 2.0 / 12.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct Estimate {
    pub mean: f64,
    /// Where the mean over all seeds lies, 95 times in 100. One seed gives none.
    pub interval: Option<[f64; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct Difference {
    #[serde(flatten)]
    pub estimate: Estimate,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Verdict {
    /// With every seed.
    Same,
    /// The interval holds zero.
    Noise,
    Lower,
    Higher,
    /// Only one seed has the figure on both sides.
    Unknown,
}

impl Estimate {
    pub fn of(values: &[f64]) -> Option<Self> {
        Self::with_variance_from(values, 0.0)
    }

    fn with_variance_from(values: &[f64], least: f64) -> Option<Self> {
        let (first, count) = (values.first()?, values.len() as f64);
        // Equal values must give that very value, and no spread.
        let mean = first + values.iter().map(|value| value - first).sum::<f64>() / count;
        let interval = (values.len() > 1).then(|| {
            let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
            let reach = student(values.len() - 1) * (variance.max(least) / count).sqrt();
            [mean - reach, mean + reach]
        });
        Some(Self { mean, interval })
    }
}

impl Difference {
    /// From each seed's own difference. With `are_chance_counts`, a few equal ones do not pass for certainty.
    pub fn of(differences: &[f64], are_chance_counts: bool) -> Option<Self> {
        let is_same = differences.iter().all(|difference| *difference == 0.0);
        let least = if are_chance_counts && !is_same { OF_WHOLE_NUMBERS } else { 0.0 };
        let estimate = Estimate::with_variance_from(differences, least)?;
        let verdict = match estimate.interval {
            _ if is_same => Verdict::Same,
            None => Verdict::Unknown,
            Some([_, high]) if high < 0.0 => Verdict::Lower,
            Some([low, _]) if low > 0.0 => Verdict::Higher,
            Some(_) => Verdict::Noise,
        };
        Some(Self { estimate, verdict })
    }
}

impl Verdict {
    pub fn word(self) -> &'static str {
        ["same", "noise", "lower", "higher", "one seed"][self as usize]
    }
}

/// Past the table, Fisher's expansion is right to three decimals.
fn student(freedom: usize) -> f64 {
    let inverse = 1.0 / freedom as f64;
    let expanded = 1.959_964 + inverse * (2.372_272 + inverse * (2.822_5 + inverse * 2.555_8));
    STUDENT.get(freedom - 1).copied().unwrap_or(expanded)
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case(10, 2.228)]
    #[case(30, 2.042)]
    #[case(120, 1.980)]
    fn the_expansion_agrees_with_printed_tables(#[case] freedom: usize, #[case] printed: f64) {
        assert!((student(freedom) - printed).abs() < 1e-3, "{}", student(freedom));
    }

    #[test]
    fn an_interval_is_the_mean_and_so_many_standard_errors() {
        let Difference { estimate, verdict } = Difference::of(&[1.0, 2.0, 3.0, 6.0], false).unwrap();
        let [low, high] = estimate.interval.unwrap();
        assert!((low + 0.437).abs() < 1e-3 && (high - 6.437).abs() < 1e-3, "{estimate:?}");
        assert_eq!(verdict, Verdict::Noise);
        assert_eq!(Difference::of(&[-0.1; 3], false).unwrap().verdict, Verdict::Lower);
    }

    /// The share of comparisons of a distribution with itself that are called real.
    fn false_alarms(seeds: usize, are_counts: bool, draw: fn(&mut Rng) -> f64) -> f64 {
        const TRIALS: usize = 4_000;
        let mut rng = Rng::with_seed(seeds as u64);
        let is_alarm = |_: &usize| {
            let differences: Vec<f64> = (0..seeds).map(|_| draw(&mut rng) - draw(&mut rng)).collect();
            matches!(Difference::of(&differences, are_counts).unwrap().verdict, Verdict::Lower | Verdict::Higher)
        };
        (0..TRIALS).filter(is_alarm).count() as f64 / TRIALS as f64
    }

    #[rstest]
    fn chance_is_called_real_about_once_in_twenty(#[values(2, 3, 5, 10, 30)] seeds: usize) {
        let skewed = false_alarms(seeds, false, |rng| -rng.f64().ln());
        assert!((0.025..0.065).contains(&skewed), "{skewed}");
        let rare_counts = false_alarms(seeds, true, |rng| f64::from(rng.u8(0..2)));
        assert!(rare_counts < 0.065, "{rare_counts}");
    }
}
