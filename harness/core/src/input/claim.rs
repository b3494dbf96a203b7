//! What a test or a scenario expects.

use std::fmt;

use towtank_runtime::json::Value;

use super::{Document, Objects, Predicate};
use crate::error::Error;

/// A claim about some [`Objects`], or about the reply to a GET.
///
/// With a [`count`](Self::count), exactly that many objects meet all the other criteria. Without, there is at least one
/// object and all do.
#[derive(Clone, Debug)]
pub struct Expectation {
    pub(crate) subject: Subject,
    pub(crate) count: Option<usize>,
    pub(crate) state: Option<String>,
    pub(crate) patterns: Vec<Value>,
    pub(crate) predicate: Option<Predicate>,
    pub(crate) reasons: Vec<String>,
    /// Where a scenario makes it.
    written: Option<Document>,
}

#[derive(Clone, Debug)]
pub(crate) enum Subject {
    Objects(Objects),
    Reply { path: String, code: u16 },
}

impl Expectation {
    pub(crate) fn about(objects: Objects) -> Self {
        Self::new(Subject::Objects(objects))
    }

    /// The claim that a GET of `path` gives this HTTP status, like `kubectl get --raw`.
    pub fn reply(path: impl Into<String>, code: u16) -> Self {
        Self::new(Subject::Reply { path: path.into(), code })
    }

    fn new(subject: Subject) -> Self {
        let (patterns, reasons) = Default::default();
        Self { subject, count: None, state: None, patterns, predicate: None, reasons, written: None }
    }

    pub(crate) fn satisfying(self, predicate: Predicate) -> Self {
        Self { predicate: Some(predicate), ..self }
    }

    pub(crate) fn written_in(self, document: &Document) -> Self {
        Self { written: Some(document.clone()), ..self }
    }

    /// Points an error at a key of the claim.
    pub(crate) fn locate(&self, key: &str, error: Error) -> Error {
        self.written.iter().fold(error, |error, document| error.at(document.place(key)))
    }

    pub(crate) fn error(&self, key: &str, message: impl ToString) -> Error {
        self.locate(key, Error::input(message))
    }

    /// Exactly that many meet the criteria.
    #[must_use]
    pub fn count(self, count: usize) -> Self {
        Self { count: Some(count), ..self }
    }

    /// They are in this state, such as `Running`.
    #[must_use]
    pub fn state(self, state: impl Into<String>) -> Self {
        Self { state: Some(state.into()), ..self }
    }

    /// They hold this part of an object, besides any given before. In its strings `*` stands for any text.
    #[must_use]
    pub fn matching(mut self, pattern: serde_json::Value) -> Self {
        self.patterns.push(pattern.into());
        self
    }

    /// The reason why they wait holds this text, besides any given before.
    #[must_use]
    pub fn because(mut self, reason: impl Into<String>) -> Self {
        self.reasons.push(reason.into());
        self
    }

    /// Whether it says more of objects than how many there are.
    pub(crate) fn is_about_state(&self) -> bool {
        self.state.is_some() || !self.patterns.is_empty() || self.predicate.is_some() || !self.reasons.is_empty()
    }

    pub(crate) fn is_about_events(&self) -> bool {
        match &self.subject {
            Subject::Objects(objects) => objects.are_events(),
            Subject::Reply { path, .. } => path.contains("/events"),
        }
    }
}

impl fmt::Display for Expectation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut criteria = Vec::new();
        match (&self.subject, self.count) {
            (Subject::Reply { path, code }, _) => {
                write!(f, "GET {path}")?;
                criteria.push(format!("give {code}"));
            }
            (Subject::Objects(objects), Some(count)) => write!(f, "{count} {objects}")?,
            (Subject::Objects(objects), None) => write!(f, "{objects}")?,
        }
        criteria.extend(self.state.iter().map(|state| format!("be {state}")));
        criteria.extend(self.patterns.iter().map(|pattern| format!("match {pattern}")));
        criteria.extend(self.predicate.iter().map(|predicate| format!("satisfy {predicate}")));
        criteria.extend(self.reasons.iter().map(|reason| format!("wait because of {reason:?}")));
        write!(f, " to {}", if criteria.is_empty() { "exist".to_owned() } else { criteria.join(" and ") })
    }
}
