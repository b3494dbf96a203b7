//! Values over time, worked out when they are read, so that they need no timer.

use std::collections::{BTreeMap, BTreeSet};

use towtank_runtime::{Key, Timestamp, elapsed};

/// A straight line from one value to another, which then stays.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ramp {
    from: f64,
    to: f64,
    start: Timestamp,
    end: Timestamp,
}

impl Ramp {
    pub fn head_for(&mut self, to: f64, now: Timestamp, end: Timestamp) {
        *self = Self { from: self.at(now), to, start: now, end };
    }

    pub fn at(&self, now: Timestamp) -> f64 {
        if now >= self.end {
            return self.to;
        }
        self.from + (self.to - self.from) * elapsed(self.start, now).div_duration_f64(elapsed(self.start, self.end))
    }

    pub fn is_moving(&self, now: Timestamp) -> bool {
        now < self.end && self.from != self.to
    }
}

/// A queue as a fluid. Call [`MessageQueue::catch_up`] before changing it.
#[derive(Clone, Debug, Default)]
pub struct MessageQueue {
    pub level: f64,
    since: Timestamp,
    pub fill_rate: f64,
    pub drain_rate: f64,
    pub taken_at_start: f64,
    pub consumer: Option<Key>,
    pub ready_consumers: usize,
    pub partitions: Option<u32>,
    /// The messages in flight that no pod holds.
    pub in_flight: f64,
    /// What each ready pod took at its start, by its UID.
    pub held: BTreeMap<String, f64>,
}

/// A queue at one moment.
#[derive(Clone, Copy, Debug)]
pub struct QueueState {
    pub waiting: f64,
    pub in_flight: f64,
    /// Messages a second.
    pub arriving: f64,
    pub leaving: f64,
}

impl MessageQueue {
    pub fn state(&self, now: Timestamp) -> QueueState {
        let (waiting, capacity) = (self.length(now), self.drain_rate * self.ready_consumers as f64);
        QueueState {
            waiting,
            in_flight: self.in_flight + self.held.values().sum::<f64>(),
            arriving: self.fill_rate,
            leaving: if waiting > 0.0 { capacity } else { capacity.min(self.fill_rate) },
        }
    }

    /// The messages of any other pod count as acknowledged.
    pub fn set_serving(&mut self, pods: &BTreeSet<String>) {
        self.ready_consumers = pods.len();
        self.held.retain(|pod, _| pods.contains(pod));
    }

    /// Gives a pod that has become ready its messages.
    pub fn hand_to(&mut self, pod: &str) {
        let taken = self.taken_at_start.min(self.length(self.since));
        self.level = (self.level - self.taken_at_start).max(0.0);
        if taken > 0.0 {
            self.held.insert(pod.to_owned(), taken);
        }
    }

    pub fn catch_up(&mut self, now: Timestamp) {
        (self.level, self.since) = (self.level_at(now), now);
    }

    /// Whole messages.
    pub fn length(&self, now: Timestamp) -> f64 {
        // Sums of rates such as 0.1 fall just short of a whole number.
        (self.level_at(now) + 1e-6).floor()
    }

    pub fn is_moving(&self, now: Timestamp) -> bool {
        self.net_rate() > 1e-12 || self.net_rate() < 0.0 && self.length(now) > 0.0
    }

    fn net_rate(&self) -> f64 {
        self.fill_rate - self.drain_rate * self.ready_consumers as f64
    }

    fn level_at(&self, now: Timestamp) -> f64 {
        (self.level + self.net_rate() * elapsed(self.since, now).as_secs_f64()).max(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn a_new_ramp_starts_where_the_last_one_had_got_to() {
        let mut ramp = Ramp::default();
        ramp.head_for(100.0, at(0), at(100));
        ramp.head_for(0.0, at(40), at(60));
        assert_eq!([40, 50, 60, 999].map(|second| ramp.at(at(second))), [40.0, 20.0, 0.0, 0.0]);
        assert!(ramp.is_moving(at(59)) && !ramp.is_moving(at(60)));
    }

    #[test]
    fn a_queue_fills_then_drains_to_empty_and_rests() {
        let mut queue = MessageQueue { fill_rate: 0.1, drain_rate: 0.3, ..MessageQueue::default() };
        assert_eq!([9, 10, 100].map(|second| queue.length(at(second))), [0.0, 1.0, 10.0]);
        queue.catch_up(at(100));
        queue.ready_consumers = 2;
        assert_eq!([110, 120, 999].map(|second| queue.length(at(second))), [5.0, 0.0, 0.0]);
        assert!(queue.is_moving(at(110)) && !queue.is_moving(at(120)));
    }
}
