//! A value that changes in steps.

use serde::Serialize;

/// Times, each with the value from then on. Before the first it is zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Series(Vec<(f64, f64)>);

impl Series {
    /// Times must not go back. Of one instant, only the last value is kept.
    pub fn set(&mut self, at: f64, value: f64) {
        self.0.pop_if(|(last, _)| *last == at);
        if self.0.last().map_or(0.0, |(_, last)| *last) != value {
            self.0.push((at, value));
        }
    }

    pub fn steps(&self) -> &[(f64, f64)] {
        &self.0
    }

    pub fn at(&self, time: f64) -> f64 {
        self.0[..self.0.partition_point(|(from, _)| *from <= time)].last().map_or(0.0, |(_, value)| *value)
    }

    /// The sum of value times hours, up to `end`.
    pub fn hours(&self, end: f64) -> f64 {
        let ends = self.0.iter().skip(1).map(|(next, _)| *next).chain([end]);
        self.0.iter().zip(ends).fold(0.0, |sum, ((from, value), until)| sum + value * (until - from)) / 3_600.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_lasts_no_time_leaves_no_step() {
        let mut series = Series::default();
        for (at, value) in [(0.0, 2.0), (1800.0, 9.0), (1800.0, 2.0), (3600.0, 4.0)] {
            series.set(at, value);
        }
        assert_eq!(series.steps(), [(0.0, 2.0), (3600.0, 4.0)]);
        assert_eq!((series.at(3599.0), series.at(3600.0), series.hours(5400.0)), (2.0, 4.0, 4.0));
    }
}
