//! How a user's controllers fare, for the notes of a failed test. None of it reaches the timeline.

mod logs;
mod setbacks;
mod wall_clock;

use std::sync::Arc;

use setbacks::{Setback, Setbacks};
use towtank_runtime::{Clock, elapsed};
use wall_clock::WallClock;

#[derive(Default)]
pub(crate) struct Conduct {
    setbacks: Setbacks,
    pub wall_clock: WallClock,
}

impl Conduct {
    pub fn lines(&self) -> Vec<String> {
        let lines = [self.setbacks.lines(), self.wall_clock.signs()].concat();
        if lines.is_empty() { self.wall_clock.reminder().into_iter().collect() } else { lines }
    }
}

/// Records the setbacks of one controller.
#[derive(Clone)]
pub(crate) struct Reporter {
    pub(super) controller: &'static str,
    pub(super) conduct: Arc<Conduct>,
    pub(super) clock: Clock,
}

impl Reporter {
    pub fn failed(&self, cause: &str) {
        // kube says so whenever an object goes while a requeue of it waits.
        if !cause.starts_with("tried to reconcile object") {
            self.report(Setback::Error, cause);
        }
    }

    pub(super) fn refused(&self, cause: &str) {
        self.report(Setback::Refusal, cause);
    }

    fn report(&self, sort: Setback, text: &str) {
        self.conduct.setbacks.add(self.controller, sort, text, elapsed(self.clock.started(), self.clock.now()));
    }
}
