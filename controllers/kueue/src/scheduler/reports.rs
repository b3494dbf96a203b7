//! The reasons for waiting that have yet to be written to their Workloads.
//!
//! Each retry changes the amount that every waiting Workload lacks. Upstream's client sends 50 requests a second, so
//! with thousands waiting those amounts lag there, and they do here.

use std::{collections::BTreeMap, sync::Arc};

use towtank_runtime::{Key, Table, Timestamp, fingerprint};

use crate::demand::Demand;

/// The burst that upstream's client is shipped with.
const REWORDINGS_A_SECOND: usize = 100;

pub type Report = (Arc<str>, Arc<Demand>);

/// The fingerprints of a reason, whole and without its digits.
#[derive(Clone, Copy)]
pub struct Wording {
    text: u64,
    words: u64,
}

impl Wording {
    pub fn of(text: &str) -> Self {
        let mut words = text.as_bytes().to_vec();
        words.retain(|byte| !byte.is_ascii_digit());
        Self { text: fingerprint(text), words: fingerprint(words) }
    }
}

#[derive(Default)]
pub struct Reports {
    news: BTreeMap<Key, Report>,
    /// Those that differ from what is written only in their numbers.
    rewordings: Table<Key, Report>,
    /// Many Workloads in a row get the same reason.
    last: Option<(Arc<str>, Wording)>,
    second: i64,
    reworded_in_it: usize,
}

impl Reports {
    pub fn put(&mut self, key: &Key, shown: Option<Wording>, report: Report) {
        self.last.take_if(|(last, _)| !Arc::ptr_eq(last, &report.0));
        let (_, new) = *self.last.get_or_insert_with(|| (report.0.clone(), Wording::of(&report.0)));
        match shown.filter(|shown| shown.words == new.words) {
            Some(shown) if shown.text == new.text => self.remove(key),
            Some(_) => {
                self.news.remove(key);
                self.rewordings.insert(key, report);
            }
            None => {
                self.rewordings.remove(key);
                self.news.insert(key.clone(), report);
            }
        }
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
