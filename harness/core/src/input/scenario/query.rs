//! How a scenario file chooses objects and states what it expects.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use towtank_runtime::{
    HumanDuration,
    json::Value,
    yaml::{Entry, Node},
};

use crate::{
    error::Result,
    input::{Document, Expectation, Objects, limits},
};

const DEFAULT_PATIENCE: Duration = crate::input::hours(1);

/// Some objects of one kind.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Choice {
    /// Any name that kubectl takes: `Job`, `jobs`, `provreq`.
    kind: String,
    /// `*` stands for any text.
    name: Option<String>,
    /// Every namespace if absent.
    namespace: Option<String>,
    /// A label selector, such as `app=web`.
    selector: Option<String>,
}

impl From<Choice> for Objects {
    fn from(Choice { kind, name, namespace, selector }: Choice) -> Self {
        Self { name, namespace, selector, ..Self::of(kind) }
    }
}

/// A claim about some objects, or about the reply to a GET.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Claim {
    kind: Option<String>,
    name: Option<String>,
    namespace: Option<String>,
    selector: Option<String>,
    /// An API path, in place of a kind.
    path: Option<String>,
    /// The HTTP status of the reply at `path`; 200 if absent.
    code: Option<u16>,
    /// Exactly this many objects meet the rest. If absent, there is at least one and all do.
    count: Option<usize>,
    state: Option<String>,
    /// A part of the object.
    matches: Option<Value>,
    /// A part of the reason why it waits.
    because: Option<String>,
    /// For `waitUntil`: how long to wait; 1h if absent.
    #[expect(dead_code, reason = "it is read from the document, which knows its line")]
    within: Option<HumanDuration>,
}

/// The expectation, and how long `waitUntil` waits for it.
pub(super) fn read_claim(document: &Document) -> Result<(Expectation, Duration)> {
    refuse_empty_values(document)?;
    let Claim { kind, name, namespace, selector, path, code, count, state, matches, because, .. } = document.read()?;
    let mut expectation = match (kind, path) {
        (Some(kind), None) if code.is_none() => Objects::from(Choice { kind, name, namespace, selector }).exist(),
        (None, Some(path)) if [name, namespace, selector].iter().all(Option::is_none) => {
            Expectation::reply(path, code.unwrap_or(200))
        }
        _ => {
            return Err(document.error(
                "",
                "give either `kind`, with any of `name`, `namespace` and `selector`, or `path` and `code`",
            ));
        }
    };
    expectation = count.into_iter().fold(expectation, Expectation::count);
    expectation = state.into_iter().fold(expectation, Expectation::state);
    expectation = matches.iter().map(Into::into).fold(expectation, Expectation::matching);
    expectation = because.into_iter().fold(expectation, Expectation::because);
    Ok((
        expectation.written_in(document),
        document.get("within").map_or(Ok(DEFAULT_PATIENCE), |within| read_wait(&within))?,
    ))
}

pub(crate) fn read_choice(document: &Document) -> Result<Objects> {
    refuse_empty_values(document)?;
    document.read::<Choice>().map(Objects::from)
}

/// Such as a template leaves behind. Taken for an absent key, it would make a claim weaker or a deletion wider.
pub(crate) fn refuse_empty_values(document: &Document) -> Result {
    let is_empty = |value: &Node| value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty());
    match document.node.entries().iter().find(|entry| is_empty(&entry.value)) {
        Some(Entry { key, .. }) => {
            Err(document.error(key, format!("`{key}` is empty")).help("give it a value, or leave it out"))
        }
        None => Ok(()),
    }
}

pub(super) fn read_wait(document: &Document) -> Result<Duration> {
    limits::check_wait(document.read::<HumanDuration>()?.0).map_err(|cause| document.error("", cause))
}
