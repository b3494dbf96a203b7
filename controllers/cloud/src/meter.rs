//! What machines cost.

use std::time::Duration;

use towtank_runtime::{Timestamp, elapsed};

use crate::CapacityType;

/// One machine's line of the bill. It is paid for from launch, whether or not it ever joins.
#[derive(Clone, Debug, PartialEq)]
pub struct Charge {
    pub node: String,
    pub pool: String,
    /// Empty for a pool that gives only `allocatable`.
    pub instance_type: String,
    pub zone: String,
    pub capacity_type: CapacityType,
    /// Nothing if it is unpriced.
    pub hourly_price: Option<f64>,
    pub from: Timestamp,
    /// Nothing while it runs.
    pub until: Option<Timestamp>,
}

impl Charge {
    /// How long it had run by that time, which may be in the past.
    pub fn time_by(&self, time: Timestamp) -> Duration {
        elapsed(self.from, self.until.map_or(time, |until| until.min(time)))
    }

    pub fn cost_by(&self, time: Timestamp) -> Option<f64> {
        Some(self.hourly_price? * self.time_by(time).as_secs_f64() / 3_600.0)
    }
}
