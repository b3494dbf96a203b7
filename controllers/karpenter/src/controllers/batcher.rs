//! When provisioning runs.
//!
//! A pending pod or a disrupted node triggers when it changes, and every 10 s after that. The repeats are worked out
//! when they are needed, so they take no timers.
//!
//! Follows `Trigger` and `Wait` in `controllers/provisioning/batcher.go`.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use towtank_runtime::{Clock, Lookup, Timestamp, later};

use crate::Config;

pub const REPEAT: Duration = Duration::from_secs(10);

pub struct Batcher {
    clock: Clock,
    idle: Duration,
    longest: Duration,
    /// By UID, when each trigger last changed, unless that was before the last batch closed.
    phases: BTreeMap<String, Timestamp>,
    /// For the others, how far into each period they repeat, and how many do at each such offset.
    offsets: Lookup<String, Duration>,
    at_offset: BTreeMap<Duration, usize>,
    open: Option<Batch>,
    last_closed: Timestamp,
}

struct Batch {
    opened: Timestamp,
    /// When the latest member joined. Another trigger of a member does not keep the batch open.
    joined: Timestamp,
    members: BTreeSet<String>,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Run,
    WaitUntil(Timestamp),
    Rest,
}

impl Batcher {
    pub fn new(clock: &Clock, config: &Config) -> Self {
        let (idle, longest) = (config.batch_idle_duration.0, config.batch_max_duration.0);
        let (phases, offsets, at_offset) = Default::default();
        Self {
            clock: clock.clone(),
            idle,
            longest,
            phases,
            offsets,
            at_offset,
            open: None,
            last_closed: Timestamp::MIN,
        }
    }

    /// Gives the earliest time at which the batch can close.
    pub fn trigger(&mut self, uid: &str, now: Timestamp) -> Timestamp {
        self.forget(uid);
        self.phases.insert(uid.to_owned(), now);
        let batch = self.open.get_or_insert_with(|| Batch { opened: now, joined: now, members: BTreeSet::new() });
        if batch.members.insert(uid.to_owned()) {
            batch.joined = now;
        }
        let (opened, joined) = (batch.opened, batch.joined);
        self.closing_time(opened, joined)
    }

    pub fn forget(&mut self, uid: &str) {
        self.phases.remove(uid);
        let Some(offset) = self.offsets.remove(uid) else { return };
        match self.at_offset.get_mut(&offset) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.at_offset.remove(&offset)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.phases.is_empty() && self.offsets.is_empty()
    }

    /// A repeat opens a batch only if that would close after `changed`: an earlier one could decide nothing new.
    pub fn poll(&mut self, changed: Option<Timestamp>, now: Timestamp) -> Step {
        let (opened, mut joined) = match (&self.open, changed) {
            (Some(batch), _) => (batch.opened, batch.joined),
            (None, None) => return Step::Rest,
            (None, Some(changed)) => {
                let lead = self.idle.min(self.longest).saturating_sub(Duration::from_millis(1));
                let from = changed.checked_sub(lead).unwrap_or(changed).max(self.last_closed);
                let Some(first) = self.first_repeat(from) else { return Step::Rest };
                (first, first)
            }
        };
        let recent = self.recent_repeats(opened);
        while let Some(repeat) =
            self.last_repeat(opened, self.closing_time(opened, joined), &recent).filter(|repeat| joined < *repeat)
        {
            joined = repeat;
        }
        let closes = self.closing_time(opened, joined);
        if now < closes {
            return Step::WaitUntil(closes);
        }
        (self.open, self.last_closed) = (None, now);
        for (uid, phase) in std::mem::take(&mut self.phases) {
            if phase == now {
                self.phases.insert(uid, phase);
            } else {
                self.offsets.insert(uid, offset_of(phase));
                *self.at_offset.entry(offset_of(phase)).or_default() += 1;
            }
        }
        Step::Run
    }

    fn first_repeat(&self, from: Timestamp) -> Option<Timestamp> {
        let offset = self.at_offset.range(offset_of(from)..).chain(&self.at_offset).next();
        offset.map(|(offset, _)| next_at(*offset, from)).into_iter().chain(self.recent_repeats(from)).min()
    }

    /// The last before `until` of the first repeats from a time on.
    fn last_repeat(&self, from: Timestamp, until: Timestamp, recent: &BTreeSet<Timestamp>) -> Option<Timestamp> {
        let end = offset_of(until.min(later(from, REPEAT)));
        let offset = self.at_offset.range(..end).next_back().or(self.at_offset.last_key_value());
        let older = offset.map(|(offset, _)| next_at(*offset, from)).filter(|repeat| *repeat < until);
        older.max(recent.range(..until).next_back().copied())
    }

    /// The first repeat, from a time on, of each trigger in `phases` that is not in the open batch.
    fn recent_repeats(&self, from: Timestamp) -> BTreeSet<Timestamp> {
        let outside =
            self.phases.iter().filter(|(uid, _)| self.open.as_ref().is_none_or(|it| !it.members.contains(*uid)));
        outside.map(|(_, phase)| self.clock.next_tick(*phase, REPEAT, from)).collect()
    }

    fn closing_time(&self, opened: Timestamp, joined: Timestamp) -> Timestamp {
        later(joined, self.idle).min(later(opened, self.longest))
    }
}

fn offset_of(time: Timestamp) -> Duration {
    Duration::from_nanos(time.as_nanosecond().rem_euclid(REPEAT.as_nanos() as i128) as u64)
}

/// The first time with this offset that is not before `from`.
fn next_at(offset: Duration, from: Timestamp) -> Timestamp {
    let start = offset_of(from);
    later(from, if start <= offset { offset } else { offset + REPEAT }.saturating_sub(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millisecond: i64) -> Timestamp {
        Timestamp::from_millisecond(millisecond).unwrap()
    }

    fn batcher() -> Batcher {
        Batcher::new(&Clock::new(at(0)), &Config::default())
    }

    #[test]
    fn new_pods_keep_a_batch_open_for_ten_seconds_at_most() {
        let mut batcher = batcher();
        assert_eq!(batcher.trigger("a", at(0)), at(1_000));
        assert_eq!(batcher.trigger("a", at(500)), at(1_000));
        let closes = (1..=11).map(|pod| batcher.trigger(&pod.to_string(), at(pod * 900))).last();
        assert_eq!(closes, Some(at(10_000)));
        assert_eq!(batcher.poll(None, at(10_000)), Step::Run);
    }

    #[test]
    fn triggers_that_are_kept_by_their_offsets_close_the_batches_that_their_phases_would() {
        for seed in 0..20 {
            let (mut rng, mut now) = (fastrand::Rng::with_seed(seed), 0);
            let ([mut quick, mut plain], mut phases) = ([(); 2].map(|()| batcher()), BTreeMap::new());
            for _ in 0..200 {
                now += 250 * rng.i64(0..12);
                let uid = rng.u8(..30).to_string();
                match rng.u8(..6) {
                    0 | 1 => {
                        assert_eq!(quick.trigger(&uid, at(now)), plain.trigger(&uid, at(now)));
                        phases.insert(uid, at(now));
                    }
                    2 => {
                        quick.forget(&uid);
                        phases.remove(&uid);
                    }
                    _ => {}
                }
                (plain.phases, plain.offsets, plain.at_offset) = (phases.clone(), Lookup::default(), BTreeMap::new());
                let changed = Some(at(now + 250 * rng.i64(-20..20)));
                assert_eq!(quick.poll(changed, at(now)), plain.poll(changed, at(now)), "seed {seed}, at {now}");
            }
        }
    }

    #[test]
    fn a_pod_that_stays_pending_is_tried_again_in_its_own_phase_and_only_after_a_change() {
        let mut batcher = batcher();
        batcher.trigger("a", at(3_000));
        assert_eq!(batcher.poll(None, at(4_000)), Step::Run);
        assert_eq!(batcher.poll(None, at(4_000)), Step::Rest);
        assert_eq!(batcher.poll(Some(at(95_000)), at(95_000)), Step::WaitUntil(at(104_000)));
        assert_eq!(batcher.poll(Some(at(95_000)), at(104_000)), Step::Run);
    }
}
