//! Notices a controller that never comes to rest, which would keep the clock from moving for ever.

use http::Method;
use jiff::Timestamp;
use towtank_runtime::Lookup;

/// What one controller may ask within one instant of virtual time, in an empty cluster.
const BASE_REQUESTS: u64 = 5_000;
const REQUESTS_PER_OBJECT: u64 = 50;
/// Past this, making objects is itself the loop.
const MOST_CREATIONS: u64 = 500_000;

#[derive(Default)]
pub(super) struct Allowance {
    instant: Timestamp,
    spent: Lookup<&'static str, Spent>,
    objects: u64,
    most_objects: u64,
}

#[derive(Default)]
struct Spent {
    requests: u64,
    creations: u64,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the controller {sender:?} never comes to rest: it has sent {requests} requests with no time passing, the last being {last}"
)]
pub(super) struct Runaway {
    sender: String,
    requests: u64,
    last: String,
}

impl Allowance {
    pub fn renew(&mut self) {
        self.spent.clear();
    }

    pub fn spend(&mut self, sender: &'static str, method: &Method, path: &str, now: Timestamp) -> Result<(), Runaway> {
        // Events follow from some controller's work, which is counted itself.
        if sender == "event-recorder" {
            return Ok(());
        }
        if std::mem::replace(&mut self.instant, now) != now {
            self.renew();
        }
        let creates = method == Method::POST && !is_action(path);
        self.objects = (self.objects + u64::from(creates)).saturating_sub(u64::from(method == Method::DELETE));
        self.most_objects = self.most_objects.max(self.objects);

        let spent = self.spent.or_default(&sender);
        spent.requests += 1;
        spent.creations += u64::from(creates);
        if spent.requests > BASE_REQUESTS + REQUESTS_PER_OBJECT * self.most_objects || spent.creations > MOST_CREATIONS
        {
            let last = format!("{method} {path}");
            return Err(Runaway { sender: sender.to_owned(), requests: spent.requests, last });
        }
        Ok(())
    }
}

fn is_action(path: &str) -> bool {
    ["/binding", "/eviction", "/events", "/token", "reviews"].iter().any(|ending| path.ends_with(ending))
}
