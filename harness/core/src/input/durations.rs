//! Shorthands for durations.

use std::time::Duration;

/// That many seconds.
pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// That many minutes.
pub const fn minutes(count: u64) -> Duration {
    seconds(count.saturating_mul(60))
}

/// That many hours.
pub const fn hours(count: u64) -> Duration {
    minutes(count.saturating_mul(60))
}
