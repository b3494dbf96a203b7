//! Runs our controllers on one thread, on a paused clock, over the fake API server or a real one.

mod backend;
mod conduct;
mod dispatcher;
mod exchange;
mod incarnation;
mod narration;
mod node_leases;
mod outside;
mod pace;
mod runaway;
mod service;
mod trouble;

use std::{sync::Arc, time::Duration};

pub(super) use backend::Backend;
pub(crate) use backend::Server;
use conduct::Conduct;
pub(crate) use conduct::Reporter;
use dispatcher::Caller;
pub(super) use dispatcher::Dispatcher;
pub(crate) use incarnation::Holder;
pub(crate) use pace::Pace;
pub use service::{ApiBody, ApiService};
use towtank_runtime::{
    Clock, ObjectRef, elapsed,
    journal::{Journal, Note},
};
pub(super) use trouble::Trouble;

use super::remarks::{Remark, nothing};

/// The actor of what a test or scenario does itself.
const USER: &str = "user";

#[derive(Clone, PartialEq)]
pub(crate) enum Purpose {
    /// A Rust test, whose clients may look at anything.
    Test,
    /// A scenario or manifests, where nobody reads `managedFields`.
    Scenario { reads_events: bool },
    /// Outside clients, for as long as they like.
    #[cfg(feature = "cli")]
    Serve { token: String, authority: String },
}

impl Purpose {
    pub fn is_scenario(&self) -> bool {
        matches!(self, Self::Scenario { .. })
    }
}

pub(crate) struct Runner {
    pub server: Server,
    pub dispatcher: Arc<Dispatcher>,
    pub pace: Arc<Pace>,
    pub token: String,
    pub purpose: Purpose,
    pub clock: Clock,
    pub journal: Journal,
}

impl Runner {
    pub fn elapsed(&self) -> Duration {
        elapsed(self.clock.started(), self.clock.now())
    }

    pub fn is_fake(&self) -> bool {
        self.server.fake().is_some()
    }

    /// Waits until the controllers have done all that is due now.
    pub async fn settle(&self) {
        self.pace.settle().await;
    }

    pub fn reporter(&self, controller: &'static str) -> Reporter {
        Reporter { controller, conduct: self.dispatcher.conduct.clone(), clock: self.clock.clone() }
    }

    /// What the user's controllers have met, for a test that fails.
    pub fn background(&self) -> Vec<String> {
        self.dispatcher.conduct.lines().into_iter().chain(self.pace.remark_on_the_outside()).collect()
    }

    /// Puts something that the user did in the timeline.
    pub fn note(&self, subject: ObjectRef, text: impl Into<String>) {
        self.journal.note(Note { at: self.clock.now(), actor: USER, subject, what: Arc::new(Remark(text.into())) });
    }

    /// The same, for what is about no one object.
    pub fn remark(&self, text: impl Into<String>) {
        self.note(nothing(), text);
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.dispatcher.calm();
    }
}
