//! Signs that a controller reads the wall's clock, to which every object in the cluster is old.
//!
//! A reading cannot be seen, only what follows from it. Since a correct controller can do the same, no sign fails a
//! test, and only one that is certain is among the run's warnings.

#![expect(clippy::disallowed_methods, reason = "the wall's time is only compared, and reaches no output")]

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use towtank_runtime::{
    Clock, duration, elapsed,
    journal::Journal,
    json::{Value, text},
};

use crate::text::printable;

const ADVICE: &str = "Give it `tank.clock()` in place of `Timestamp::now`, or add it with `without_clock`";
/// How far from the wall's time a deadline is looked for.
const FARTHEST_DEADLINE_SECONDS: i64 = 31 * 86_400;

pub(crate) struct WallClock {
    began: Timestamp,
    /// Whether anybody has read the cluster's clock.
    is_read: AtomicBool,
    controllers: Mutex<BTreeMap<&'static str, Evidence>>,
}

/// Of one controller that has written. Only the first sign of each sort is kept.
#[derive(Default)]
struct Evidence {
    is_excused: bool,
    certain: Option<String>,
    /// It counts only if the cluster's clock is never read.
    likely: Option<String>,
    /// The UIDs of what it has created.
    made: BTreeSet<String>,
}

impl Default for WallClock {
    fn default() -> Self {
        Self { began: Timestamp::now(), is_read: false.into(), controllers: Mutex::default() }
    }
}

impl WallClock {
    pub fn note_reading(&self) {
        self.is_read.store(true, Relaxed);
    }

    pub fn is_read(&self) -> bool {
        self.is_read.load(Relaxed)
    }

    pub fn excuse(&self, controller: &'static str) {
        self.controllers.lock().entry(controller).or_default().is_excused = true;
    }

    pub fn see_creation(&self, controller: &'static str, uid: &str) {
        if !self.is_read() {
            self.controllers.lock().entry(controller).or_default().made.insert(uid.to_owned());
        }
    }

    pub fn see_write(&self, controller: &'static str, subject: &str, body: &Value, clock: &Clock, journal: &Journal) {
        let mut controllers = self.controllers.lock();
        let (evidence, wall, now) = (controllers.entry(controller).or_default(), Timestamp::now(), clock.now());
        if evidence.is_excused || evidence.certain.is_some() {
            return;
        }
        for_each_time(body, &mut Vec::new(), &mut |path, time| {
            let second = time.as_second();
            // A long run passes through the wall's date.
            if (clock.started().as_second()..=now.as_second()).contains(&second) {
                return;
            }
            let place = || format!("`{}` of {subject}", path.join("."));
            let could_be_our_deadline =
                self.is_read() && (second - now.as_second()) % 60 == 0 && time.subsec_nanosecond() % 1_000_000 == 0;
            let ahead = second - wall.as_second();
            if (self.began.as_second()..=wall.as_second()).contains(&second) && !could_be_our_deadline {
                evidence.certain.get_or_insert_with(|| format!("wrote the wall's time to {}", place()));
            } else if ahead.abs() <= FARTHEST_DEADLINE_SECONDS && (-ahead).rem_euclid(60) <= 1 {
                evidence.likely.get_or_insert_with(|| format!("wrote a time near the wall's to {}", place()));
            }
        });
        if let Some(sign) = &evidence.certain {
            journal.warn(None, certainly(controller, sign));
        }
    }

    /// A controller's own objects go for many reasons, so they count only in the instant that they get a new time.
    pub fn see_deletion(&self, controller: &'static str, subject: &str, object: &Value, clock: &Clock) {
        let (metadata, mut controllers) = (&object["metadata"], self.controllers.lock());
        let evidence = controllers.entry(controller).or_default();
        let Ok(created) = text(&metadata["creationTimestamp"]).parse::<Timestamp>() else { return };
        let mut has_new_time = false;
        for_each_time(&object["status"], &mut Vec::new(), &mut |_, time| {
            has_new_time |= time == clock.stamp() && time > created;
        });
        if metadata["deletionTimestamp"].is_null() && (has_new_time || !evidence.made.contains(text(&metadata["uid"])))
        {
            let age = duration::format(elapsed(created, clock.stamp()));
            evidence.likely.get_or_insert_with(|| format!("deleted {subject} at the age of {age}"));
        }
    }

    /// At most one for each controller.
    pub fn signs(&self) -> Vec<String> {
        let sign = |(controller, evidence): (&&str, &Evidence)| match (&evidence.certain, &evidence.likely) {
            (Some(sign), _) => Some(certainly(controller, sign)),
            (None, Some(sign)) if !self.is_read() && !evidence.is_excused => Some(printable(&format!(
                "the controller {controller:?} {sign}, and never read the cluster's clock. \
                 By the wall's clock every age here is wrong. {ADVICE}"
            ))),
            _ => None,
        };
        self.controllers.lock().iter().filter_map(sign).collect()
    }

    /// For a failure that nothing else explains: a controller can also judge an age and merely write a status.
    pub fn reminder(&self) -> Option<String> {
        let controllers = self.controllers.lock();
        let (controller, _) = controllers.iter().find(|(_, evidence)| !evidence.is_excused && !self.is_read())?;
        Some(format!(
            "if the controller {controller:?} judges ages by the wall's clock, they are wrong: give it `tank.clock()`"
        ))
    }
}

fn certainly(controller: &str, sign: &str) -> String {
    printable(&format!("the controller {controller:?} {sign}, and the cluster has a clock of its own. {ADVICE}"))
}

/// Each text in RFC 3339, with the keys that lead to it.
fn for_each_time<'a>(value: &'a Value, path: &mut Vec<&'a str>, see: &mut impl FnMut(&[&str], Timestamp)) {
    match value {
        Value::Object(fields) => {
            for (key, field) in fields {
                path.push(key);
                for_each_time(field, path, see);
                path.pop();
            }
        }
        Value::Array(items) => items.iter().for_each(|item| for_each_time(item, path, see)),
        Value::String(text) if text.as_bytes().get(4) == Some(&b'-') => {
            text.parse().into_iter().for_each(|time| see(path, time))
        }
        _ => {}
    }
}
