//! The keys that a controller has yet to reconcile.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use slab::Slab;

/// Up to this many keys, a search is quicker than keeping an index.
const FEW: usize = 8;

/// Every map or set of keys has this one type, since a B-tree is much code to compile for each controller's `K`.
pub(crate) type Keyed<K> = BTreeMap<K, usize>;

/// Timers go by time, then by when they were set.
type Due = (Timestamp, u64);

/// First in, first out; a key that waits already is not added again.
pub struct Queue<K> {
    ready: VecDeque<K>,
    /// A set: empty, or else the keys of `ready`.
    index: Keyed<K>,
    /// A set.
    when_calm: Keyed<K>,
    timers: Slab<(Due, K)>,
    /// These two give places in `timers`.
    schedule: BTreeMap<Due, usize>,
    timer_of: Keyed<K>,
    timers_set: u64,
}

impl<K: Ord + Clone> Queue<K> {
    pub fn add(&mut self, key: K) {
        if self.index.is_empty() && self.ready.len() >= FEW {
            self.index.extend(self.ready.iter().map(|key| (key.clone(), 0)));
        }
        let is_new = if self.index.is_empty() {
            !self.ready.contains(&key)
        } else {
            self.index.insert(key.clone(), 0).is_none()
        };
        if is_new {
            self.ready.push_back(key);
        }
    }

    /// A key has one timer, the earliest, and any reconcile of it replaces that with the [`Wake`](crate::Wake) it gives.
    pub fn add_at(&mut self, key: K, time: Timestamp) {
        if self.timer_of.get(&key).is_none_or(|timer| time < self.timers[*timer].0.0) {
            self.cancel_timer(&key);
            self.timers_set += 1;
            let timer = self.timers.insert(((time, self.timers_set), key.clone()));
            self.schedule.insert((time, self.timers_set), timer);
            self.timer_of.insert(key, timer);
        }
    }

    /// Adds the key once no controller is at work, still in the same instant.
    ///
    /// This is for summaries, such as the status of an owner of many pods: a burst of changes costs one reconcile.
    pub fn add_when_calm(&mut self, key: K) {
        self.when_calm.insert(key, 0);
    }

    pub(crate) fn pop(&mut self, now: impl FnOnce() -> Timestamp) -> Option<K> {
        // Most queues have no timer, and the clock is not free to read.
        let now = if self.timers.is_empty() { Timestamp::MIN } else { now() };
        while let Some(due) = self.schedule.first_entry().filter(|timer| timer.key().0 <= now) {
            let (_, key) = self.timers.remove(due.remove());
            self.timer_of.remove(&key);
            self.add(key);
        }
        let key = self.ready.pop_front()?;
        for keys in [&mut self.index, &mut self.when_calm].into_iter().filter(|keys| !keys.is_empty()) {
            keys.remove(&key);
        }
        self.cancel_timer(&key);
        Some(key)
    }

    pub(crate) fn next_timer(&self) -> Option<Timestamp> {
        self.schedule.keys().next().map(|(time, _)| *time)
    }

    pub(crate) fn last_timer(&self) -> Option<Timestamp> {
        self.schedule.keys().next_back().map(|(time, _)| *time)
    }

    pub(crate) fn waits_for_calm(&self) -> bool {
        !self.when_calm.is_empty()
    }

    pub(crate) fn calm(&mut self) {
        std::mem::take(&mut self.when_calm).into_keys().for_each(|key| self.add(key));
    }

    fn cancel_timer(&mut self, key: &K) {
        if let Some(timer) = self.timer_of.remove(key) {
            self.schedule.remove(&self.timers.remove(timer).0);
        }
    }
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        Self {
            ready: VecDeque::new(),
            index: Keyed::new(),
            when_calm: Keyed::new(),
            timers: Slab::new(),
            schedule: BTreeMap::new(),
            timer_of: Keyed::new(),
            timers_set: 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_waits_once_however_long_the_queue_grows() {
        let (mut queue, mut model, mut rng) = (Queue::default(), VecDeque::new(), fastrand::Rng::with_seed(1));
        for _ in 0..200 {
            for key in (0..rng.usize(..3 * FEW)).map(|_| rng.usize(..3 * FEW)) {
                queue.add(key);
                model.extend((!model.contains(&key)).then_some(key));
            }
            (0..rng.usize(..3 * FEW)).for_each(|_| assert_eq!(queue.pop(|| Timestamp::MIN), model.pop_front()));
        }
    }

    #[test]
    fn keys_come_once_in_order_and_timers_when_due() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut queue = Queue::default();
        queue.add_at("timed", at(9));
        queue.add_at("timed", at(5));
        queue.add_at("timed", at(7));
        ["b", "a", "b"].into_iter().for_each(|key| queue.add(key));
        let popped = [4, 4, 4, 5, 9].map(|now| queue.pop(|| at(now)));
        assert_eq!(popped, [Some("b"), Some("a"), None, Some("timed"), None]);
    }
}
