//! The latest errors and refusals of each controller.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use towtank_runtime::duration;

use crate::text::{abridged, printable, secrets::without_quoted_secret};

/// Of each sort, for each controller.
const SHOWN: usize = 3;
const KEPT: usize = 256;
const LONGEST_TEXT: usize = 800;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Setback {
    Refusal,
    /// From the stream of a controller.
    Error,
    Log,
    /// All that is known of an error that the controller drops. The text is the object.
    Retry,
}

/// When each text last came, and how often.
type Texts = BTreeMap<String, (Duration, usize)>;

#[derive(Default)]
pub(super) struct Setbacks(Mutex<BTreeMap<(&'static str, Setback), Texts>>);

impl Setbacks {
    pub fn add(&self, controller: &'static str, sort: Setback, text: &str, at: Duration) {
        let mut all = self.0.lock();
        let texts = all.entry((controller, sort)).or_default();
        let seen = texts.entry(abridged(&printable(&without_quoted_secret(text)), LONGEST_TEXT)).or_default();
        *seen = (at, seen.1 + 1);
        if texts.len() > KEPT {
            *texts = latest_first(texts).take(KEPT / 2).map(|(text, seen)| (text.clone(), *seen)).collect();
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let (all, mut lines) = (self.0.lock(), Vec::new());
        for (&(controller, sort), texts) in &*all {
            let has = |other| all.contains_key(&(controller, other));
            let (did, advice) = match sort {
                Setback::Refusal => ("was refused", ""),
                Setback::Error => ("had an error", ""),
                Setback::Log => ("logged", ""),
                Setback::Retry if has(Setback::Error) || has(Setback::Log) => continue,
                Setback::Retry => ("retried a failed reconcile", "; to see its error, add it with `run_stream`"),
            };
            for (text, (at, count)) in latest_first(texts).take(SHOWN) {
                let times = if *count > 1 { format!(" {count} times, last") } else { String::new() };
                let at = duration::format(*at);
                lines.push(format!("the controller {controller:?} {did}{times} at {at}: {text}{advice}"));
            }
            lines.extend((texts.len() > SHOWN).then(|| "  and more like those".to_owned()));
        }
        lines
    }
}

/// Within an instant by text, since kube's Controller reaps its work in hash order.
fn latest_first(texts: &Texts) -> impl Iterator<Item = (&String, &(Duration, usize))> {
    let mut sorted = Vec::from_iter(texts);
    sorted.sort_by_key(|(_, (at, _))| std::cmp::Reverse(*at));
    sorted.into_iter()
}
