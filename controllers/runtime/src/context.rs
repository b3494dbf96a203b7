//! One controller's access to the cluster. Its requests are in `api`.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    Addressed, Cache, Clock, EventType, Feed, Manager, Object, Resource, View,
    api::Api,
    events::Event,
    informer::{Mirror, Progress},
    journal::{Happening, Note, Reason, Verdict},
};

#[derive(Clone)]
pub struct Context {
    pub(crate) manager: Manager,
    pub(crate) api: Api,
    pub(crate) wake: Arc<Notify>,
    /// The caches that must fill before the controller starts.
    pub(crate) needed: Arc<Mutex<Vec<Arc<Progress>>>>,
    pub(crate) last_timer: Arc<Mutex<Option<Timestamp>>>,
    event_source: &'static str,
}

impl Context {
    pub(crate) fn new(manager: &Manager, name: &'static str, last_timer: Arc<Mutex<Option<Timestamp>>>) -> Self {
        let (api, wake, needed) = (manager.api(name), Arc::default(), Arc::default());
        Self { manager: manager.clone(), api, wake, needed, last_timer, event_source: name }
    }

    /// Where upstream signs its Events with another name than the controller's.
    pub fn with_event_source(self, event_source: &'static str) -> Self {
        Self { event_source, ..self }
    }

    pub fn name(&self) -> &'static str {
        self.api.agent
    }

    /// Whether it can matter who owns a field. If not, a merge patch does for an apply, and is much quicker.
    pub fn shares_fields(&self) -> bool {
        self.manager.shares_fields()
    }

    /// Whether this controller, woken by its timer, has the instant to itself. Leaving out reads whose answers it
    /// knows then changes neither the order in which others act nor the faults that they draw.
    pub fn is_alone(&self) -> bool {
        self.manager.has_one_at_work() && self.clock().woke_one() && self.api.transport.is_clear()
    }

    pub fn clock(&self) -> &Clock {
        self.manager.clock()
    }

    pub fn now(&self) -> Timestamp {
        self.clock().now()
    }

    /// A generator of the controller's own, from the run's seed. Ask once and keep it.
    pub fn rng(&self) -> fastrand::Rng {
        self.manager.rng(self.name())
    }

    /// For a kind that the controller only looks things up in.
    pub fn cache<T: Object>(&self) -> Cache<T> {
        self.cache_of(&T::RESOURCE)
    }

    /// For a kind whose changes the controller acts on.
    pub fn feed<T: Object>(&self) -> Feed<T> {
        self.feed_of(&T::RESOURCE)
    }

    pub fn cache_of<T: View>(&self, resource: &Resource) -> Cache<T> {
        let cache = self.manager.cache_of(resource);
        if !cache.is_synced() {
            self.needed.lock().push(cache.0.progress().clone());
        }
        cache
    }

    pub fn feed_of<T: View>(&self, resource: &Resource) -> Feed<T> {
        Feed::new(self.cache_of(resource), self)
    }

    /// Whether anybody can read Events. If not, work that only leads to one can be left out.
    pub fn keeps_events(&self) -> bool {
        self.manager.keeps_events()
    }

    pub fn event(&self, subject: &impl Addressed, kind: EventType, reason: &str, message: impl Into<String>) {
        let source = self.event_source;
        self.manager.record(|| Event {
            subject: subject.reference(),
            source,
            regarding_version: self.manager.is_on_events_api(self.name()).then(|| subject.resource_version()),
            kind,
            reason: reason.to_owned(),
            message: message.into(),
        });
    }

    /// Adds a line to the timeline, after the subject's kind and name: `admitted by ClusterQueue research`.
    ///
    /// Note a change once, with its reason. Pods of one owner that get the same text at the same time share a line.
    pub fn note(&self, subject: &impl Addressed, what: impl Happening) {
        let note = Note { at: self.now(), actor: self.name(), subject: subject.reference(), what: Arc::new(what) };
        tracing::info!("{} {}", note.subject, note.what);
        self.manager.journal().note(note);
    }

    /// Says why this controller keeps the subject waiting.
    pub fn set_verdict(&self, subject: &impl Addressed, reason: impl Reason) {
        self.manager.journal().set_verdict(
            self.name(),
            Verdict { since: self.now(), subject: subject.reference(), reason: Arc::new(reason) },
        );
    }

    pub fn clear_verdict(&self, subject: &impl View) {
        self.clear_verdict_of(subject.uid());
    }

    pub fn clear_verdict_of(&self, uid: &str) {
        self.manager.journal().clear_verdict(self.name(), uid);
    }

    /// Warns that the subject uses a field or feature that would change the outcome upstream.
    pub fn not_modelled(&self, subject: &impl Addressed, what: &str) {
        self.warn(subject, format!("{what} is not modelled"));
    }

    pub fn warn(&self, subject: &impl Addressed, text: impl Into<String>) {
        self.manager.journal().warn(Some(subject.reference()), text);
    }
}
