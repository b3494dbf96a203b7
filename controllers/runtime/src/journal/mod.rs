//! What the controllers did and why, as values. Every output renders these.

mod happening;
mod reason;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use happening::{Happening, Turn};
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
pub use reason::{Blamed, Obstacle, Pin, Reason};
use tokio::sync::Notify;

use crate::{ObjectRef, OrderedMap, json::Text};

/// Enough for half a million Jobs, in about 4 GiB.
const MOST_NOTES: usize = 10_000_000;

const LONGEST_WARNING_BYTES: usize = 2_000;

#[derive(Clone, Default)]
pub struct Journal {
    pages: Arc<Mutex<Pages>>,
    failed: Arc<Notify>,
}

#[derive(Default)]
pub struct Pages {
    pub notes: Vec<Note>,
    /// By the subject's UID, then the controller. They go when the subject does.
    verdicts: OrderedMap<Text, Vec<(&'static str, Verdict)>>,
    explainers: BTreeMap<&'static str, Arc<Explainer>>,
    pub warnings: BTreeSet<Warning>,
    /// A controller crashed or never came to rest, so the run means nothing.
    failure: Option<String>,
    /// The UIDs of what retention removes, once somebody asks for them.
    pub retired: Option<BTreeSet<Text>>,
    /// Set for a run without an end, so that notes do not pile up. At least so many of the latest stay.
    pub notes_kept: Option<usize>,
    pub dropped_notes: usize,
}

impl Pages {
    pub fn notes_ever(&self) -> usize {
        self.dropped_notes + self.notes.len()
    }
}

type Explainer = dyn Fn() -> Vec<Verdict> + Send + Sync;

#[derive(Clone, Debug)]
pub struct Note {
    pub at: Timestamp,
    pub actor: &'static str,
    pub subject: ObjectRef,
    pub what: Arc<dyn Happening>,
}

/// Why a controller keeps an object waiting, or keeps a node.
#[derive(Clone, Debug)]
pub struct Verdict {
    pub since: Timestamp,
    pub subject: ObjectRef,
    pub reason: Arc<dyn Reason>,
}

/// Something that makes the result less trustworthy, such as a field that is not modelled.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Warning {
    pub subject: Option<ObjectRef>,
    pub text: String,
}

impl Journal {
    pub fn pages(&self) -> MutexGuard<'_, Pages> {
        self.pages.lock()
    }

    /// Every verdict, with the controller that gave it.
    pub fn verdicts(&self) -> Vec<(&'static str, Verdict)> {
        let explainers = self.pages().explainers.clone();
        let asked =
            explainers.iter().flat_map(|(actor, explain)| explain().into_iter().map(|verdict| (*actor, verdict)));
        let mut verdicts: Vec<_> = asked.collect();
        verdicts.extend(self.pages().verdicts.iter().flat_map(|(_, all)| all).cloned());
        verdicts
    }

    /// For verdicts that change too often to be kept up to date: `explain` is called when they are read.
    pub fn explain_with(&self, actor: &'static str, explain: impl Fn() -> Vec<Verdict> + Send + Sync + 'static) {
        self.pages().explainers.insert(actor, Arc::new(explain));
    }

    /// A repeated warning is kept once.
    pub fn warn(&self, subject: Option<ObjectRef>, text: impl Into<String>) {
        self.pages().warnings.insert(Warning { subject, text: abridged(text.into()) });
    }

    /// The first failure is kept, since later ones follow from it.
    pub fn fail(&self, failure: String) {
        self.pages().failure.get_or_insert(failure);
        self.failed.notify_one();
    }

    /// Waits for a failure. It is for one caller, the runner.
    pub async fn failure(&self) -> String {
        self.failed.notified().await;
        self.pages().failure.clone().unwrap_or_default()
    }

    pub fn note(&self, note: Note) {
        let mut pages = self.pages();
        if let Some(kept) = pages.notes_kept.filter(|kept| pages.notes.len() == 2 * kept) {
            pages.notes.drain(..kept);
            pages.dropped_notes += kept;
        }
        pages.notes.push(note);
        if pages.notes.len() == MOST_NOTES {
            drop(pages);
            self.fail(format!("the timeline has reached its limit of {MOST_NOTES} entries: let less time pass"));
        }
    }

    pub(crate) fn set_verdict(&self, actor: &'static str, verdict: Verdict) {
        let mut pages = self.pages();
        let Some(verdicts) = pages.verdicts.get_mut(&verdict.subject.uid) else {
            pages.verdicts.insert(&verdict.subject.uid.clone(), vec![(actor, verdict)]);
            return;
        };
        match verdicts.binary_search_by_key(&actor, |(actor, _)| actor) {
            Ok(index) => verdicts[index].1 = Verdict { since: verdicts[index].1.since, ..verdict },
            Err(index) => verdicts.insert(index, (actor, verdict)),
        }
    }

    pub(crate) fn clear_verdict(&self, actor: &'static str, uid: &str) {
        if let Some(verdicts) = self.pages().verdicts.get_mut(uid) {
            verdicts.retain(|(giver, _)| *giver != actor);
        }
    }

    pub(crate) fn forget(&self, uid: &str) {
        self.pages().verdicts.remove(uid);
    }
}

/// The server's refusal can quote a whole request. It names the subject first and the cause last, so the middle goes.
fn abridged(text: String) -> String {
    if text.len() <= LONGEST_WARNING_BYTES {
        return text;
    }
    let half = LONGEST_WARNING_BYTES / 2;
    format!("{} … {}", &text[..text.floor_char_boundary(half)], &text[text.ceil_char_boundary(text.len() - half)..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_warning_keeps_its_start_and_its_cause() {
        let journal = Journal::default();
        journal.warn(None, format!("refused: {}: too large", "é".repeat(100_000)));
        journal.warn(None, "short");
        let texts: Vec<String> = journal.pages().warnings.iter().map(|warning| warning.text.clone()).collect();
        assert_eq!(texts, [format!("refused: {0} … {1}: too large", "é".repeat(495), "é".repeat(494)), "short".into()]);
    }
}
