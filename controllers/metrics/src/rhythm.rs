//! The times at which a periodic loop runs, for one that sleeps through the runs that would change nothing.

use std::time::Duration;

use towtank_runtime::{Clock, Timestamp, later};

pub struct Rhythm {
    clock: Clock,
    phase: Timestamp,
    period: Duration,
    due: Option<Timestamp>,
}

impl Rhythm {
    /// Runs can come at whole periods from now, but none is asked for yet.
    pub fn new(clock: &Clock, period: Duration) -> Self {
        Self { clock: clock.clone(), phase: clock.now(), period, due: None }
    }

    /// With a first run at once.
    pub fn starting_now(clock: &Clock, period: Duration) -> Self {
        Self { due: Some(clock.now()), ..Self::new(clock, period) }
    }

    /// With each run a moment before that of a rhythm that starts now.
    pub fn just_ahead_of(clock: &Clock, period: Duration) -> Self {
        let phase = clock.now().checked_sub(Duration::from_millis(1)).unwrap_or(clock.now());
        Self { phase, ..Self::new(clock, period) }
    }

    pub fn due(&self) -> Option<Timestamp> {
        self.due
    }

    /// Asks for the run that will see what changes now. One that would come at this very time has been and gone.
    pub fn request(&mut self) -> Timestamp {
        self.request_from(self.clock.now())
    }

    /// Asks for the first run that is not before `time`, and gives the earliest run asked for.
    pub fn request_from(&mut self, time: Timestamp) -> Timestamp {
        let run = self.first_from(time);
        *self.due.insert(self.due.map_or(run, |due| due.min(run)))
    }

    pub fn is_due(&self) -> bool {
        self.due.is_some_and(|due| due <= self.clock.now())
    }

    /// Starts a run if one is due. Gives the time of the one before it, whether or not that was slept through.
    pub fn begin(&mut self) -> Option<Timestamp> {
        self.due.take_if(|due| *due <= self.clock.now()).map(|run| self.before(run))
    }

    /// The time of the latest run so far, whether or not it was slept through.
    pub fn latest(&self) -> Timestamp {
        self.before(self.first_from(self.clock.now()))
    }

    fn before(&self, run: Timestamp) -> Timestamp {
        run.checked_sub(self.period).unwrap_or(self.phase)
    }

    fn first_from(&self, time: Timestamp) -> Timestamp {
        self.clock.next_tick(self.phase, self.period, time.max(later(self.clock.now(), Duration::from_nanos(1))))
    }
}
