//! Turns the wall-clock times that a real server writes into the virtual times at which it wrote them.
//!
//! Virtual time lies well in the past, so a time of the present day can only be the server's.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use crate::error::Result;

/// `2026-01-01T00:00:00Z`
const LENGTH: usize = 20;
/// Objects made as the cluster started count as made at virtual zero.
const BEFORE_THE_RUN: SignedDuration = SignedDuration::from_hours(1);
const AFTER_THE_RUN: SignedDuration = SignedDuration::from_hours(24);
const LEAST_DISTANCE: SignedDuration = SignedDuration::from_hours(60 * 24);

#[expect(clippy::disallowed_methods, reason = "this module is where the two clocks meet")]
fn wall() -> Timestamp {
    Timestamp::now()
}

pub(super) fn wall_micros() -> String {
    format!("{:.6}", wall())
}

/// Until the server's stamps, which are whole seconds, have moved on.
pub(super) fn until_next_second() -> Duration {
    Duration::from_secs(1) - Duration::from_nanos(wall().subsec_nanosecond().unsigned_abs().into())
}

pub(super) fn check_start(start: Timestamp) -> Result {
    if wall().duration_since(start) < LEAST_DISTANCE {
        return Err(super::skipped("on a real target `startTime` must lie at least 60 days in the past"));
    }
    Ok(())
}

/// Each second of the wall's in which a new virtual instant began, with that instant.
pub(super) struct Timestamps(Mutex<Vec<(i64, Timestamp)>>);

impl Timestamps {
    pub fn new(start: Timestamp) -> Self {
        Self(Mutex::new(vec![((wall() - BEFORE_THE_RUN).as_second(), start)]))
    }

    pub fn mark(&self, now: Timestamp) {
        let mut marks = self.0.lock();
        if marks.last().is_none_or(|(_, instant)| *instant != now) {
            marks.push((wall().as_second(), now));
        }
    }

    /// Rewrites each JSON string that is a time of the present run.
    pub fn translate(&self, json: &mut [u8]) {
        let (marks, latest) = (self.0.lock(), (wall() + AFTER_THE_RUN).as_second());
        for quote in 0..json.len().saturating_sub(LENGTH + 1) {
            if json[quote] != b'"' || json[quote + LENGTH..quote + LENGTH + 2] != *b"Z\"" {
                continue;
            }
            let text = &mut json[quote + 1..=quote + LENGTH];
            let second = str::from_utf8(text).ok().and_then(|text| text.parse().ok()).map(Timestamp::as_second);
            let mark = second
                .filter(|second| *second <= latest)
                .and_then(|second| marks.iter().rfind(|(from, _)| *from <= second));
            if let Some(instant) =
                mark.map(|(_, instant)| format!("{instant:.0}")).filter(|instant| instant.len() == LENGTH)
            {
                text.copy_from_slice(instant.as_bytes());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_times_of_the_run_become_virtual() {
        let timestamps = Timestamps::new("2020-01-01T00:00:00Z".parse().unwrap());
        timestamps.mark("2020-01-01T00:10:00Z".parse().unwrap());
        let [early, late] = [-60, 5].map(|seconds| wall() + SignedDuration::from_secs(seconds));
        let mut json = format!(r#"["{early:.0}","{late:.0}","2020-01-01T00:03:00Z"]"#).into_bytes();
        timestamps.translate(&mut json);
        assert_eq!(json, br#"["2020-01-01T00:00:00Z","2020-01-01T00:10:00Z","2020-01-01T00:03:00Z"]"#);
    }
}
