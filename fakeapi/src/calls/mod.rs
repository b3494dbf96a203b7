//! Lets code that cannot wait call a webhook.
//!
//! An attempt at a request stops where it needs an answer that it lacks, and what it wrote is undone. The call is made
//! with the server unlocked, and the request starts again with the answer on file. If the object changed meanwhile, the
//! review differs and is sent anew, as kube-apiserver does after a conflict in etcd.

mod endpoint;
mod reply;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use towtank_machinery::json::{self, Value, items, text};

pub use self::endpoint::{Endpoint, validate_client_config};
use crate::error::{ApiError, ApiResult};
use crate::options::{WebhookCall, WebhookTransport};

const MAX_ATTEMPTS: usize = 1000;

/// The error says why the call failed.
pub type Answer = Result<Reply, String>;

#[derive(Clone)]
pub struct Reply {
    /// That of the request.
    uid: String,
    pub review: Value,
}

#[derive(Default)]
pub struct Calls {
    /// By the review's UID, which is a digest of the call.
    answers: BTreeMap<String, Answer>,
    wanted: RefCell<Vec<(String, WebhookCall)>>,
    draws: RefCell<Vec<u64>>,
    next_draw: Cell<usize>,
    attempts: usize,
}

impl Calls {
    /// Sends a review, whose `request.uid` it fills in. `caller` tells apart two calls that are otherwise the same.
    ///
    /// The outer error only unwinds the attempt, and reaches no client.
    pub fn review(&self, endpoint: &Endpoint, caller: &str, mut review: Value) -> ApiResult<Answer> {
        let digest =
            Sha256::new().chain_update(&endpoint.url).chain_update(caller).chain_update(json::to_bytes(&review));
        let uid =
            crate::context::format_uid(digest.finalize()[..16].iter().fold(0, |n, byte| n << 8 | u128::from(*byte)));
        if let Some(answer) = self.answers.get(&uid) {
            return Ok(answer.clone());
        }
        review["request"]["uid"] = uid.as_str().into();
        self.wanted.borrow_mut().push((uid, endpoint.call(json::to_bytes(&review))));
        Err(ApiError::new(504, "Timeout", "Timeout: request did not complete within the allotted webhook calls"))
    }

    pub fn is_waiting(&self) -> bool {
        !self.wanted.borrow().is_empty()
    }

    /// Makes the calls that the last attempt stopped for. False if it has been tried too often, so that its result stands.
    pub async fn resolve(&mut self, transport: Option<&Arc<dyn WebhookTransport>>, services: &[Value]) -> bool {
        self.attempts += 1;
        if self.attempts == MAX_ATTEMPTS {
            return false;
        }
        for (uid, call) in self.wanted.take() {
            let url = call.url.clone();
            let is_routed = transport.is_some_and(|transport| transport.has_route(&url));
            let reply = match (crate::services::dead_end(&url, services).filter(|_| !is_routed), transport) {
                (Some(why), _) => Err(why),
                (None, Some(transport)) => transport.post(call).await,
                (None, None) => Err("this cluster has no network".into()),
            };
            let review = reply.map_err(|why| format!("Post {url:?}: {why}")).and_then(|reply| reply::review_in(&reply));
            self.answers.insert(uid.clone(), review.map(|review| Reply { uid, review }));
        }
        self.next_draw.set(0);
        true
    }

    /// Gives every attempt the numbers that the first one drew, so that names and UIDs stay what a webhook saw.
    pub fn repeatable(&self, draw: impl FnOnce() -> u64) -> u64 {
        let index = self.next_draw.replace(self.next_draw.get() + 1);
        let mut draws = self.draws.borrow_mut();
        if index == draws.len() {
            draws.push(draw());
        }
        draws[index]
    }
}

impl Reply {
    pub fn check_uid(&self) -> Result<(), String> {
        let (wanted, got) = (&self.uid, text(&self.review["response"]["uid"]));
        if got == wanted { Ok(()) } else { Err(format!("expected response.uid={wanted:?}, got {got:?}")) }
    }

    pub fn check_type(&self, api_version: &str, kind: &str) -> Result<(), String> {
        let got = (text(&self.review["apiVersion"]), text(&self.review["kind"]));
        if got == (api_version, kind) {
            return Ok(());
        }
        let root = if got.0.contains('/') { "" } else { "/" };
        Err(format!("expected webhook response of {api_version}, Kind={kind}, got {root}{}, Kind={}", got.0, got.1))
    }
}

/// The first of a webhook's review versions that the server knows.
pub fn spoken_version(listed: &Value) -> &str {
    items(listed).iter().map(text).find(|version| matches!(*version, "v1" | "v1beta1")).unwrap_or("v1")
}
