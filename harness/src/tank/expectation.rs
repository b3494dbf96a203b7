//! What a test or scenario expects, and what it is told when that does not hold.

use std::fmt;

use towtank_runtime::duration;
use towtank_runtime::json::Value;

use super::{Kind, Objects, Tank, pattern, state};
use crate::{Error, ErrorKind, Result, report::Reasons};

/// How many objects a failure describes.
const SHOWN: usize = 5;
/// The pods of one owner may each wait for a reason of their own.
const REASON_LINES_SHOWN: usize = 20;

/// A claim about some [`Objects`], or about the reply to a GET.
///
/// With a [`count`](Self::count), exactly that many objects meet all the other criteria. Without, there is at least one
/// object and all do.
#[derive(Clone, Debug)]
pub struct Expectation {
    subject: Subject,
    count: Option<usize>,
    state: Option<String>,
    pattern: Option<Value>,
    reason: Option<String>,
}

#[derive(Clone, Debug)]
enum Subject {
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
        Self { subject, count: None, state: None, pattern: None, reason: None }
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

    /// They hold this part of an object. In its strings `*` stands for any text.
    #[must_use]
    pub fn matching(self, pattern: serde_json::Value) -> Self {
        Self { pattern: Some(pattern.into()), ..self }
    }

    /// The reason why they wait holds this text.
    #[must_use]
    pub fn because(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }

    pub(crate) fn is_about_events(&self) -> bool {
        match &self.subject {
            Subject::Objects(objects) => objects.are_events(),
            Subject::Reply { path, .. } => path.contains("/events"),
        }
    }

    pub(super) async fn holds(&self, tank: &Tank) -> Result<bool> {
        Ok(self.shortfall(tank, false).await?.is_none())
    }

    pub(super) async fn check(&self, tank: &Tank) -> Result {
        // The reasons are worth gathering only for a failure.
        if self.holds(tank).await? {
            return Ok(());
        }
        let Some(truth) = self.shortfall(tank, true).await? else { return Ok(()) };
        Err(Error::new(ErrorKind::Expectation, format!("at {}, expected {self}", duration::format(tank.elapsed())))
            .notes(truth))
    }

    /// What is true instead, if the claim is not.
    async fn shortfall(&self, tank: &Tank, explained: bool) -> Result<Option<Vec<String>>> {
        let objects = match &self.subject {
            Subject::Objects(objects) => objects,
            Subject::Reply { path, code } => return self.shortfall_of_reply(tank, path, *code).await,
        };
        let listing = tank.admin.list(objects).await?;
        let kind = &listing.kind;
        self.check_state_name(kind)?;
        let reasons =
            if self.reason.is_some() || explained { Reasons::gather(tank).await? } else { Reasons::default() };
        let (mut meeting, mut failures) = (0, Vec::new());
        for object in listing.objects() {
            match self.failure(kind, &object, &reasons) {
                Some(failure) => failures.push((kind.reference_to(&object), failure)),
                None => meeting += 1,
            }
        }
        if self.count.map_or(meeting > 0 && failures.is_empty(), |count| meeting == count) {
            return Ok(None);
        }

        let mut truth = Vec::new();
        let found = meeting + failures.len();
        if found == 0 {
            truth.push(format!("there is no {objects}"));
        } else if self.count.is_some() {
            truth.push(format!("there are {meeting}, of {found} in all"));
        }
        for (reference, failure) in failures.iter().take(SHOWN) {
            truth.push(format!("{reference} {failure}"));
            let lines = reasons.about(reference);
            truth.extend(lines.iter().take(REASON_LINES_SHOWN).map(|line| format!("  {line}")));
            let hidden = lines.len().saturating_sub(REASON_LINES_SHOWN);
            truth.extend((hidden > 0).then(|| format!("  and {hidden} more")));
        }
        truth.extend((failures.len() > SHOWN).then(|| format!("and {} more", failures.len() - SHOWN)));
        Ok(Some(truth))
    }

    async fn shortfall_of_reply(&self, tank: &Tank, path: &str, code: u16) -> Result<Option<Vec<String>>> {
        if self.count.is_some() || self.state.is_some() || self.reason.is_some() || !path.starts_with('/') {
            return Err(Error::input("a path starts with `/`, and its reply has only a code and content to match"));
        }
        let reply = tank.admin.get(path).await?;
        if reply.code != code {
            return Ok(Some(vec![format!(
                "the reply is {} {}",
                reply.code,
                reply.body["message"].as_str().unwrap_or_default()
            )]));
        }
        Ok(self
            .pattern
            .as_ref()
            .and_then(|wanted| pattern::mismatch(wanted, &reply.body, ""))
            .map(|mismatch| vec![mismatch]))
    }

    /// A misspelt state would make `count: 0` hold for ever.
    fn check_state_name(&self, kind: &Kind) -> Result {
        let possible = state::possible(&kind.resource.kind);
        let Some(state) = self.state.as_deref().filter(|state| !possible.contains(state)) else { return Ok(()) };
        let error = Error::input(format!("a {} is never `{state}`", kind.resource.kind));
        Err(error.help(format!("its states are: {}", possible.join(", "))).suggest(state, possible.iter().copied()))
    }

    fn failure(&self, kind: &Kind, object: &Value, reasons: &Reasons) -> Option<String> {
        if self.state.as_ref().is_some_and(|state| state != state::of(&kind.resource.kind, object)) {
            return Some(format!("is {}", state::with_counts(&kind.resource.kind, object)));
        }
        if let Some(mismatch) = self.pattern.as_ref().and_then(|wanted| pattern::mismatch(wanted, object, "")) {
            return Some(format!("differs: {mismatch}"));
        }
        let wanted = format!("*{}*", self.reason.as_ref()?);
        let given = reasons.about(&kind.reference_to(object));
        match given.iter().any(|line| pattern::text_matches(&wanted, line)) {
            true => None,
            false if given.is_empty() => Some("does not wait".to_owned()),
            false => Some("waits for another reason".to_owned()),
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
        criteria.extend(self.pattern.iter().map(|pattern| format!("match {pattern}")));
        criteria.extend(self.reason.iter().map(|reason| format!("wait because of {reason:?}")));
        write!(f, " to {}", if criteria.is_empty() { "exist".to_owned() } else { criteria.join(" and ") })
    }
}
