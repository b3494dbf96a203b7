//! Keeps a served cluster's clock in step with the wall's.
#![expect(clippy::disallowed_methods, reason = "a running clock follows the wall's")]

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use towtank_runtime::{elapsed, later};

use crate::running::Runner;

/// A cluster that is always behind gets this much rest.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
/// The clock knows only of our controllers' timers. Any other is late by this much at most.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A request waits for the timers that fall due this long after it came, and no later ones, so that it cannot starve.
const LONGEST_CHASE: Duration = Duration::from_secs(1);
const LONGEST_STRIDE: Duration = crate::input::hours(6);
/// What a timer rounds up to.
const TICK: Duration = Duration::from_millis(1);

pub(super) struct Timekeeper<'a> {
    runner: &'a Runner,
    speed: f64,
    /// What the clock read at some instant. Without it the wall is read each time, as an `Instant` misses a suspend.
    origin: Option<(Timestamp, Instant)>,
    /// The sum of all advances.
    ahead: Cell<Duration>,
    /// How far [`catch_up`](Self::catch_up) has moved the clock in all.
    caught_up: Cell<Duration>,
}

impl<'a> Timekeeper<'a> {
    /// The API stores whole seconds, so a cluster starts at one.
    pub fn wall_second() -> Timestamp {
        let now = Timestamp::now();
        Timestamp::from_second(now.as_second()).unwrap_or(now)
    }

    pub fn new(runner: &'a Runner, speed: f64, reads_wall: bool) -> Self {
        let origin = (!reads_wall).then(|| (runner.clock.now(), Instant::now()));
        Self { runner, speed, origin, ahead: Cell::default(), caught_up: Cell::default() }
    }

    /// The clock stays ahead by as much time as `work` lets pass.
    pub async fn counting_advances<T>(&self, work: impl Future<Output = T>) -> T {
        let advanced = || self.runner.elapsed().saturating_sub(self.caught_up.get());
        let before = advanced();
        let outcome = work.await;
        self.ahead.update(|ahead| ahead + advanced().saturating_sub(before));
        outcome
    }

    fn wanted(&self) -> Timestamp {
        let scaled = |(read, since): (Timestamp, Instant)| later(read, since.elapsed().mul_f64(self.speed));
        later(self.origin.map_or_else(Timestamp::now, scaled), self.ahead.get())
    }

    /// How far to move towards the wall's time at once. A clock that is far behind must leave room for steps.
    pub fn stride(&self) -> Duration {
        self.lag().min(LONGEST_STRIDE)
    }

    fn lag(&self) -> Duration {
        self.way_to(self.wanted())
    }

    /// In whole ticks.
    fn way_to(&self, time: Timestamp) -> Duration {
        Duration::from_millis(elapsed(self.runner.clock.now(), time).as_millis() as u64)
    }

    /// Lets the controllers come to rest, and sets the clock right. Unlike an advance it waits for no webhook.
    pub async fn catch_up(&self) {
        let (clock, last) = (&self.runner.clock, later(self.wanted(), LONGEST_CHASE));
        self.runner.pace.quiet().await;
        // A faster clock may be behind for good, so there a request overtakes the timers.
        while self.speed <= 1.0
            && self.lag() >= TICK
            && let Some(due) = clock.next_due().filter(|due| *due <= self.wanted().min(last))
        {
            self.step(self.way_to(due).max(TICK)).await;
        }
        self.step(self.way_to(self.wanted().min(clock.next_due().unwrap_or(Timestamp::MAX)))).await;
    }

    async fn step(&self, by: Duration) {
        if !by.is_zero() {
            self.caught_up.update(|so_far| so_far + by);
            tokio::time::advance(by).await;
            self.runner.pace.quiet().await;
        }
    }

    /// How long, on the wall's clock, nothing is due.
    pub fn pause(&self) -> Duration {
        let seconds = self.runner.clock.next_due().map(|due| elapsed(self.wanted(), due).as_secs_f64() / self.speed);
        let pause = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        pause.unwrap_or(LONGEST_PAUSE).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::{Cluster, Objects};

    #[test]
    fn a_clock_that_is_an_hour_behind_catches_up_and_skips_no_timer() {
        let mut cluster = Cluster::from_yaml("nodePools: [{name: pool, count: 1}]").unwrap().target("fake").unwrap();
        cluster.file.start_time = Some(Timekeeper::wall_second() - crate::input::hours(1));
        let outcome = crate::tank::run(cluster, async |tank| {
            let pod = "{restartPolicy: Never, containers: [{name: main, image: work, command: [sleep, '600']}]}";
            let spec = format!("{{completions: 3, template: {{spec: {pod}}}}}");
            tank.apply(&format!("{{apiVersion: batch/v1, kind: Job, metadata: {{name: work}}, spec: {spec}}}")).await?;
            let (runner, before) = (&tank.running.runner, Timestamp::now());
            Timekeeper::new(runner, 1.0, true).catch_up().await;
            assert!((before - TICK..=Timestamp::now()).contains(&runner.clock.now()));
            tank.expect(&Objects::of("Job").are("Complete")).await
        });
        outcome.unwrap();
    }
}
