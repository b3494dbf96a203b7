//! A choice of objects, as `kubectl get` makes it.

use std::fmt;

use super::{Expectation, pattern};

/// Some objects of one kind.
#[derive(Clone, Debug)]
pub struct Objects {
    pub(crate) kind: String,
    pub(crate) namespace: Option<String>,
    pub(crate) name: Option<String>,
    pub(crate) selector: Option<String>,
}

impl Objects {
    /// All of a kind, in every namespace. It takes the names that kubectl does: `Job`, `jobs`, `provreq`.
    pub fn of(kind: impl Into<String>) -> Self {
        Self { kind: kind.into(), namespace: None, name: None, selector: None }
    }

    /// Only those with this name, in which `*` stands for any text.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Only those in this namespace.
    #[must_use]
    pub fn in_namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    /// Only those that a label selector such as `app=web` matches, besides any given before.
    #[must_use]
    pub fn labelled(self, selector: impl Into<String>) -> Self {
        let earlier = self.selector.map(|earlier| earlier + ",").unwrap_or_default();
        Self { selector: Some(earlier + selector.into().as_str()), ..self }
    }

    /// The provider's agents are left out unless their namespace is asked for.
    pub(crate) fn hides(&self, namespace: &str, name: &str) -> bool {
        self.namespace.is_none() && towtank_cloud::is_hidden_agent(namespace, name)
    }

    /// The expectation that there is at least one.
    pub fn exist(&self) -> Expectation {
        Expectation::about(self.clone())
    }

    /// The expectation that there is at least one, and that all are in a state such as `Running` or `Complete`.
    pub fn are(&self, state: impl Into<String>) -> Expectation {
        self.exist().state(state)
    }

    /// The expectation that there are exactly that many.
    pub fn count(&self, count: usize) -> Expectation {
        self.exist().count(count)
    }

    /// Whether they are fewer than all of a kind.
    pub(crate) fn are_narrowed(&self) -> bool {
        self.name.is_some() || self.namespace.is_some() || self.selector.is_some()
    }

    pub(crate) fn are_events(&self) -> bool {
        let kind = self.kind.split('.').next().unwrap_or_default();
        ["ev", "event", "events"].iter().any(|name| kind.eq_ignore_ascii_case(name))
    }

    /// The server knows no wildcards, so names are checked here.
    pub(crate) fn includes(&self, written: &str) -> bool {
        self.name.as_ref().is_none_or(|name| pattern::text_matches(name, written))
    }
}

impl fmt::Display for Objects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind)?;
        match (&self.namespace, &self.name) {
            (Some(namespace), Some(name)) => write!(f, " {namespace}/{name}")?,
            (None, Some(name)) => write!(f, " {name}")?,
            (Some(namespace), None) => write!(f, " in {namespace}")?,
            (None, None) => {}
        }
        self.selector.iter().try_for_each(|selector| write!(f, " with {selector}"))
    }
}
