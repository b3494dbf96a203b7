//! Timestamps: their text, and arithmetic that cannot fail.

use std::time::Duration;

use jiff::Timestamp;

use crate::json::Text;

/// What `to_string` gives, with no allocation for a whole second.
pub fn format(time: Timestamp) -> Text {
    smol_str::format_smolstr!("{time}")
}

/// A sum that cannot overflow, whatever duration a manifest holds.
pub fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

/// Zero if `to` is the earlier.
pub fn elapsed(from: Timestamp, to: Timestamp) -> Duration {
    to.duration_since(from).try_into().unwrap_or_default()
}

/// The first try that is later than `waited`, where the waits between tries double from `first` to `last`.
pub fn next_retry(waited: Duration, first: Duration, last: Duration) -> Duration {
    let (mut at, mut wait) = (Duration::ZERO, first);
    while wait < last && at <= waited {
        (at, wait) = (at + wait, wait * 2);
    }
    let rounds = waited.checked_sub(at).map_or(0, |rest| rest.as_millis() / last.as_millis().max(1) + 1);
    at.saturating_add(last.saturating_mul(rounds.try_into().unwrap_or(u32::MAX)))
}
