//! A choice of objects, as `kubectl get` makes it.

use std::{fmt, marker::PhantomData, panic::Location};

use serde::de::DeserializeOwned;
use towtank_runtime::json::Value;

use super::{Expectation, Predicate, pattern};
use crate::error::Result;

/// Some objects of one kind, which are read as `K`.
///
/// ```
/// use towtank::{Objects, k8s_openapi::api::batch::v1::Job};
///
/// let as_json = Objects::of("Job").named("train-*");
/// let retried = Objects::<Job>::all().filter(|job| job.status.as_ref().is_some_and(|it| it.failed > Some(0)));
/// ```
pub struct Objects<K = serde_json::Value> {
    pub(crate) kind: String,
    /// The preferred one if absent.
    pub(crate) api_version: Option<String>,
    pub(crate) namespace: Option<String>,
    pub(crate) name: Option<String>,
    pub(crate) selector: Option<String>,
    pub(crate) filters: Vec<Predicate>,
    pub(crate) read_as: PhantomData<fn() -> K>,
}

impl Objects {
    /// All of a kind, in every namespace. It takes the names that kubectl does: `Job`, `jobs`, `provreq`.
    pub fn of(kind: impl Into<String>) -> Self {
        let (kind, filters) = (kind.into(), Vec::new());
        Self { kind, api_version: None, namespace: None, name: None, selector: None, filters, read_as: PhantomData }
    }
}

impl<K: kube::Resource<DynamicType = ()>> Objects<K> {
    /// All of a type, in every namespace and in the type's own group and version: `Objects::<Job>::all()`.
    pub fn all() -> Self {
        Objects { api_version: Some(K::api_version(&()).into_owned()), ..Objects::of(K::kind(&())) }.read_as()
    }
}

impl<K> Objects<K> {
    /// The same objects, read as another type, such as one of another version of k8s-openapi.
    pub fn read_as<T>(&self) -> Objects<T> {
        Objects {
            kind: self.kind.clone(),
            api_version: self.api_version.clone(),
            namespace: self.namespace.clone(),
            name: self.name.clone(),
            selector: self.selector.clone(),
            filters: self.filters.clone(),
            read_as: PhantomData,
        }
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

    /// The expectation that there is at least one.
    pub fn exist(&self) -> Expectation {
        Expectation::about(self.read_as())
    }

    /// The expectation that there is at least one, and that all are in a state such as `Running` or `Complete`.
    pub fn are(&self, state: impl Into<String>) -> Expectation {
        self.exist().state(state)
    }

    /// The expectation that there are exactly that many.
    pub fn count(&self, count: usize) -> Expectation {
        self.exist().count(count)
    }
}

impl<K: DeserializeOwned> Objects<K> {
    /// Only those that a predicate is true of at the time of asking, besides any given before.
    #[must_use]
    #[track_caller]
    pub fn filter(mut self, predicate: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        self.filters.push(Predicate::new(Location::caller(), predicate));
        self
    }

    /// The expectation that there is at least one, and that a predicate is true of all.
    #[track_caller]
    pub fn satisfy(&self, predicate: impl Fn(&K) -> bool + Send + Sync + 'static) -> Expectation {
        self.exist().satisfying(Predicate::new(Location::caller(), predicate))
    }
}

impl Objects {
    /// All of their kind.
    pub(crate) fn widened(&self) -> Self {
        Self { api_version: self.api_version.clone(), ..Self::of(&self.kind) }
    }

    /// The provider's agents are left out unless their namespace is asked for.
    pub(crate) fn hides(&self, namespace: &str, name: &str) -> bool {
        self.namespace.is_none() && towtank_cloud::is_hidden_agent(namespace, name)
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

    pub(crate) fn let_pass(&self, object: &Value) -> Result<bool> {
        self.filters.iter().try_fold(true, |so_far, filter| Ok(so_far && filter.holds_for(object)?))
    }
}

impl<K> Clone for Objects<K> {
    fn clone(&self) -> Self {
        self.read_as()
    }
}

impl<K> fmt::Debug for Objects<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Objects({self})")
    }
}

impl<K> fmt::Display for Objects<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind)?;
        match (&self.namespace, &self.name) {
            (Some(namespace), Some(name)) => write!(f, " {namespace}/{name}")?,
            (None, Some(name)) => write!(f, " {name}")?,
            (Some(namespace), None) => write!(f, " in {namespace}")?,
            (None, None) => {}
        }
        self.selector.iter().try_for_each(|selector| write!(f, " with {selector}"))?;
        self.filters.iter().try_for_each(|filter| write!(f, " chosen by {filter}"))
    }
}
