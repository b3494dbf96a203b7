//! The time of one loop. Every question put to it leaves a trace, so the loop knows how long it may sleep.

use std::sync::atomic::{AtomicI64, Ordering};

use towtank_runtime::{Clock, GoDuration, Timestamp, later};

pub(crate) struct Now {
    pub at: Timestamp,
    pub clock: Clock,
    /// In Unix milliseconds.
    horizon: AtomicI64,
}

impl Now {
    pub fn new(clock: &Clock, at: Timestamp) -> Self {
        Self { at, clock: clock.clone(), horizon: AtomicI64::new(i64::MAX) }
    }

    /// Whether a timer that started at `from` has run out.
    ///
    /// Upstream asks for strictly more time, but each of its loops runs a little late, so the same loop says yes.
    pub fn is_after(&self, from: Timestamp, wait: GoDuration) -> bool {
        self.has_reached(later(from, wait.0))
    }

    pub fn has_reached(&self, time: Timestamp) -> bool {
        if self.at < time {
            self.horizon.fetch_min(time.as_millisecond(), Ordering::Relaxed);
        }
        time <= self.at
    }

    /// The next loop has work even if nothing changes.
    pub fn again(&self) {
        self.horizon.fetch_min(self.at.as_millisecond(), Ordering::Relaxed);
    }

    /// The first time at which any answer that it gave would be another.
    pub fn horizon(&self) -> Option<Timestamp> {
        Timestamp::from_millisecond(self.horizon.load(Ordering::Relaxed)).ok()
    }
}
