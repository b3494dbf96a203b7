//! The reasons for waiting that have yet to be written to their Workloads.
//!
//! Each retry changes the amount that every waiting Workload lacks. Upstream's client sends 50 requests a second, so
//! with thousands waiting those amounts lag there, and they do here.

use std::{collections::BTreeMap, sync::Arc};

use towtank_runtime::{Key, Timestamp};

use crate::demand::Demand;

/// The burst that upstream's client is shipped with.
const REWORDINGS_A_SECOND: usize = 100;

pub type Report = (Arc<str>, Arc<Demand>);

#[derive(Default)]
pub struct Reports {
    news: BTreeMap<Key, Report>,
    /// Those that differ from what is written only in their numbers.
    rewordings: BTreeMap<Key, Report>,
    second: i64,
    reworded_in_it: usize,
}

impl Reports {
    /// `written` is the reason that the Workload shows now.
    pub fn put(&mut self, key: Key, written: Option<&str>, report: Report) {
        self.remove(&key);
        let words = |text| str::bytes(text).filter(|byte| !byte.is_ascii_digit());
        match written {
            Some(written) if *written == *report.0 => None,
            Some(written) if words(written).eq(words(&report.0)) => self.rewordings.insert(key, report),
            _ => self.news.insert(key, report),
        };
    }

    pub fn remove(&mut self, key: &Key) {
        self.news.remove(key);
        self.rewordings.remove(key);
    }

    pub fn is_empty(&self) -> bool {
        self.news.is_empty() && self.rewordings.is_empty()
    }

    /// Those to write now.
    pub fn take(&mut self, now: Timestamp) -> BTreeMap<Key, Report> {
        if std::mem::replace(&mut self.second, now.as_second()) != now.as_second() {
            self.reworded_in_it = 0;
        }
        let count = self.rewordings.len().min(REWORDINGS_A_SECOND - self.reworded_in_it);
        self.reworded_in_it += count;
        let mut due = std::mem::take(&mut self.news);
        due.extend(std::iter::from_fn(|| self.rewordings.pop_first()).take(count));
        due
    }
}
