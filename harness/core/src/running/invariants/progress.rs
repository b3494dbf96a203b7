//! Notices whether work gets done.

use std::sync::Arc;

use parking_lot::Mutex;
use towtank_runtime::{Change, Timestamp, View};

/// What has become of the work since this was last taken.
#[derive(Clone, Default)]
pub(crate) struct Progress(Arc<Mutex<Steps>>);

#[derive(Default)]
pub(crate) struct Steps {
    /// When the oldest piece of work was made, of those that have got on.
    pub oldest: Option<Timestamp>,
    pub has_setback: bool,
}

impl Progress {
    pub fn take(&self) -> Steps {
        std::mem::take(&mut self.0.lock())
    }

    /// `done` says how far an object has got.
    pub fn see<T: View, D: PartialOrd>(&self, change: &Change<T>, done: impl Fn(&T) -> D) {
        if let (Some(old), Some(new)) = (&change.old, &change.new)
            && done(new) > done(old)
        {
            let oldest = &mut self.0.lock().oldest;
            *oldest = oldest.iter().copied().chain([new.created()]).min();
        }
    }

    pub fn see_eviction(&self) {
        self.0.lock().has_setback = true;
    }
}
