//! What the harness itself puts in the timeline.

use std::{fmt, time::Duration};

use towtank_runtime::{ObjectRef, Resource, duration, journal::Happening};

/// The subject of a note that is about no one object.
pub(crate) fn nothing() -> ObjectRef {
    Resource::new("", "", "").named("", "")
}

/// What a step or a user's own code did, in free words. No analysis reads it.
#[derive(Debug)]
pub(super) struct Remark(pub String);

#[derive(Debug)]
pub(super) struct Crashed {
    pub downtime: Duration,
}

impl Happening for Remark {}

impl Happening for Crashed {}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Crashed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "crashes, and is down for {}", duration::format(self.downtime))
    }
}
