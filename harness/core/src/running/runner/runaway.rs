//! Notices a controller that never comes to rest, which would keep the clock from moving for ever.
//!
//! The number of requests in an instant says nothing, as honest work grows with the cluster. What marks a loop is that
//! it gets nowhere: it asks for the same things again, or makes objects that do not last.

use http::Method;
use jiff::Timestamp;
use towtank_runtime::{Lookup, fingerprint};

/// What is never a loop, even in an empty cluster.
const BASE: usize = 5_000;
/// So many of a sender's requests to one path are progress. An object takes a few steps in an instant, but not more.
const FRESH_REQUESTS: u8 = 8;
/// Without progress, a sender may still ask something for each object a few times.
const STALE_REQUESTS_PER_OBJECT: usize = 4;
const CREATIONS_PER_OBJECT: usize = 3;
/// Past this many pairs of a sender and a path, new ones are no progress either.
const PATHS_PER_OBJECT: usize = 50;
/// Past this, making objects is itself the loop.
const MOST_CREATIONS: usize = 500_000;
/// How many requests pass between two counts of the objects.
const CENSUS_INTERVAL: usize = 256;

#[derive(Default)]
pub(super) struct Allowance {
    instant: Timestamp,
    tally: Tally,
    most_objects: usize,
}

/// Of one instant.
#[derive(Default)]
struct Tally {
    requests: usize,
    /// How many of them were progress.
    fresh: usize,
    by_path: Lookup<u64, u8>,
    by_sender: Lookup<&'static str, Spent>,
}

#[derive(Default)]
struct Spent {
    creations: usize,
    /// Its requests since anybody last made progress.
    stale: usize,
    /// The tally's `fresh` at its last request.
    fresh_seen: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("the controller {sender:?} never comes to rest: with no time passing it has {did}, the last being {last}")]
pub(super) struct Runaway {
    sender: &'static str,
    did: String,
    last: String,
}

impl Allowance {
    pub fn renew(&mut self) {
        self.tally = Tally::default();
    }

    /// `census` counts the objects, if the server can say. Otherwise each path is taken for one.
    pub fn spend(
        &mut self,
        (sender, method, path): (&'static str, &Method, &str),
        now: Timestamp,
        census: impl FnOnce() -> Option<usize>,
    ) -> Result<(), Runaway> {
        // Events follow from some controller's work, which is counted itself.
        if sender == "event-recorder" {
            return Ok(());
        }
        if std::mem::replace(&mut self.instant, now) != now {
            self.renew();
        }
        let tally = &mut self.tally;
        tally.requests += 1;
        if tally.requests < CENSUS_INTERVAL {
            return Ok(());
        }
        if tally.requests.is_multiple_of(CENSUS_INTERVAL) {
            self.most_objects = self.most_objects.max(census().unwrap_or(tally.by_path.len()));
        }
        let allowed = |per_object: usize| BASE + per_object * self.most_objects;

        if tally.by_path.len() < allowed(PATHS_PER_OBJECT) {
            let asked = tally.by_path.or_default(&fingerprint((sender, path)));
            *asked = asked.saturating_add(1);
            tally.fresh += usize::from(*asked <= FRESH_REQUESTS);
        }
        let spent = tally.by_sender.or_default(&sender);
        let is_stale = std::mem::replace(&mut spent.fresh_seen, tally.fresh) == tally.fresh;
        spent.stale = if is_stale { spent.stale + 1 } else { 0 };
        spent.creations += usize::from(method == Method::POST && !is_action(path));

        let did = if spent.creations > MOST_CREATIONS {
            format!("asked for {} new objects", spent.creations)
        } else if spent.creations > allowed(CREATIONS_PER_OBJECT) {
            format!("asked for {} new objects that do not last", spent.creations)
        } else if spent.stale > allowed(STALE_REQUESTS_PER_OBJECT) {
            format!("sent {} requests that lead to nothing new", spent.stale)
        } else {
            return Ok(());
        };
        Err(Runaway { sender, did, last: format!("{method} {path}") })
    }
}

fn is_action(path: &str) -> bool {
    ["/binding", "/eviction", "/events", "/token", "reviews"].iter().any(|ending| path.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many requests pass before one is taken for a loop.
    fn caught_at(objects: usize, mut requests: impl Iterator<Item = (&'static str, Method, String)>) -> Option<usize> {
        let mut allowance = Allowance::default();
        requests.position(|(sender, method, path)| {
            allowance.spend((sender, &method, &path), Timestamp::UNIX_EPOCH, || Some(objects)).is_err()
        })
    }

    fn patch(sender: &'static str, kind: &str, index: usize) -> (&'static str, Method, String) {
        (sender, Method::PATCH, format!("/{kind}/{index}"))
    }

    #[test]
    fn work_that_is_quadratic_but_gets_on_is_no_loop() {
        let retries = |node| (0..300).map(|pod| patch("scheduler", "pods", pod)).chain([patch("cloud", "nodes", node)]);
        assert_eq!(caught_at(600, (0..300).flat_map(retries)), None);
    }

    #[test]
    fn a_few_steps_for_each_pod_of_the_largest_owner_are_no_loop() {
        let created = (0..200_000).map(|_| ("job", Method::POST, "/pods".to_owned()));
        let steps = (0..400_000).map(|step| patch("job", "pods", step % 200_000));
        assert_eq!(caught_at(200_000, created.chain(steps)), None);
    }

    #[test]
    fn each_sort_of_loop_is_caught_soon() {
        let on_one = (0..).map(|_| patch("a", "pods", 0));
        let by_two = (0..).map(|turn| patch(["a", "b"][turn % 2], "pods", 0));
        let over_all = (0..).map(|turn| patch("a", "pods", turn % 1_000));
        let churn = (0..).flat_map(|pod| [("a", Method::POST, "/pods".to_owned()), patch("b", "pods", pod)]);
        let caught = [caught_at(1_000, on_one), caught_at(1_000, by_two), caught_at(1_000, over_all)];
        assert!(caught.into_iter().chain([caught_at(1_000, churn)]).all(|at| at.is_some_and(|at| at < 20_000)));
        let ever_new = (0..).map(|index| ("a", Method::GET, format!("/pods/{index}")));
        assert!(caught_at(1_000, ever_new).is_some_and(|at| at < 70_000));
    }
}
