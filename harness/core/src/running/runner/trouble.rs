//! Seeded faults between controllers and the API server.

use std::time::Duration;

use http::{Method, StatusCode};
use jiff::Timestamp;

use crate::input::ApiFaults;

/// What happens to one request.
#[derive(Clone, Copy, Default)]
pub(super) struct Disturbance {
    pub delay: Duration,
    pub mishap: Option<Mishap>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mishap {
    Refused(StatusCode),
    LostReply,
    ExpiredWatches,
    Crash,
}

/// The faults in force.
pub(crate) struct Trouble {
    pub faults: ApiFaults,
    /// Nothing means every sender.
    pub struck: Option<Vec<&'static str>>,
    pub until: Timestamp,
    pub rng: fastrand::Rng,
}

impl Trouble {
    pub(super) fn disturbance(&mut self, sender: &str, method: &Method, now: Timestamp) -> Disturbance {
        if now >= self.until || self.struck.as_ref().is_some_and(|struck| !struck.contains(&sender)) {
            return Disturbance::default();
        }
        let (faults, writes) = (&self.faults, method != Method::GET);
        let risks = [
            (true, faults.throttling, Mishap::Refused(StatusCode::TOO_MANY_REQUESTS)),
            (true, faults.errors, Mishap::Refused(StatusCode::INTERNAL_SERVER_ERROR)),
            (matches!(*method, Method::PUT | Method::PATCH), faults.conflicts, Mishap::Refused(StatusCode::CONFLICT)),
            (writes, faults.lost_replies, Mishap::LostReply),
            (writes, faults.crashes, Mishap::Crash),
            (writes, faults.expired_watches, Mishap::ExpiredWatches),
        ];
        let mishap = risks
            .into_iter()
            .find(|(applies, chance, _)| *applies && self.rng.f64() < *chance)
            .map(|(.., mishap)| mishap);
        let longest = if writes { faults.latency.0.as_millis() as u64 } else { 0 };
        Disturbance { delay: Duration::from_millis(self.rng.u64(0..=longest)), mishap }
    }
}
