//! Makes the order of requests the same in every run.
//!
//! A request waits at the gate until the runtime is idle. Then all that wait are served as one round: ours in the order
//! they came, and a user's sorted, since kube's Controller reaps its work in hash order.

use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use towtank_fakeapi::Trusted;
use towtank_runtime::{
    Clock, Resource,
    journal::{Journal, Note},
    json,
};

use super::{ApiBody, ApiService, Server, runaway::Allowance};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Caller {
    /// One of our controllers, named by its User-Agent.
    Ours,
    /// The verbs of the [`Tank`](crate::Tank).
    Harness,
    /// A user's code, whose writes show in the timeline under this name.
    User(&'static str),
}

pub(crate) struct Gate {
    journal: Journal,
    waiting: Mutex<Vec<Waiting>>,
    opened: Notify,
    arrived: Notify,
    allowance: Mutex<Allowance>,
    /// Told of each round that holds a write.
    pub written: Notify,
}

struct Waiting {
    caller: Caller,
    request: Request<Bytes>,
    reply: oneshot::Sender<Response<ApiBody>>,
}

impl Waiting {
    fn rank(&self) -> (Caller, Option<(&str, &str, &Bytes)>) {
        let target = self.request.uri().path_and_query().map_or("", |target| target.as_str());
        let is_users = matches!(self.caller, Caller::User(_));
        (self.caller, is_users.then(|| (target, self.request.method().as_str(), self.request.body())))
    }

    fn sender(&self) -> &str {
        match self.caller {
            Caller::User(name) => name,
            _ => self
                .request
                .headers()
                .get(http::header::USER_AGENT)
                .and_then(|agent| agent.to_str().ok())
                .unwrap_or_default(),
        }
    }
}

impl Gate {
    pub fn new(journal: Journal) -> Self {
        Self {
            journal,
            waiting: Mutex::default(),
            opened: Notify::new(),
            arrived: Notify::new(),
            allowance: Mutex::default(),
            written: Notify::new(),
        }
    }

    /// A client that is the cluster's admin.
    pub fn client(self: &Arc<Self>, caller: Caller) -> kube::Client {
        kube::Client::new(ApiService::new(self.clone(), caller).as_admin(), "default")
    }

    /// Gives nothing if the cluster has stopped.
    pub async fn pass(&self, caller: Caller, is_admin: bool, mut request: Request<Bytes>) -> Option<Response<ApiBody>> {
        if is_admin && !request.headers().contains_key(http::header::AUTHORIZATION) {
            request.extensions_mut().insert(Trusted);
        }
        let (reply, replied) = oneshot::channel();
        self.waiting.lock().push(Waiting { caller, request, reply });
        // A caller on another thread must wake the runtime; the round still waits until that is idle.
        if matches!(caller, Caller::User(_)) {
            self.arrived.notify_one();
        }
        replied.await.ok()
    }

    /// Starts a round, if any request waits.
    pub fn open(&self) -> bool {
        let any = !self.waiting.lock().is_empty();
        if any {
            self.opened.notify_one();
        }
        any
    }

    /// The test itself has moved on, so what came before was no endless loop.
    pub fn forgive(&self) {
        self.allowance.lock().renew();
    }

    pub async fn serve(self: Arc<Self>, api: Server, clock: Clock) {
        loop {
            tokio::select! {
                biased;
                () = self.opened.notified() => self.serve_round(&api, &clock),
                () = self.arrived.notified() => {}
            }
        }
    }

    fn serve_round(&self, api: &Server, clock: &Clock) {
        let mut round = std::mem::take(&mut *self.waiting.lock());
        round.sort_by(|one, other| one.rank().cmp(&other.rank()));
        if round.iter().any(|waiting| waiting.request.method() != Method::GET) {
            self.written.notify_waiters();
        }
        let now = clock.now();
        for waiting in round {
            if let Err(runaway) = self.allowance.lock().spend(waiting.sender(), &waiting.request, now) {
                let at = towtank_runtime::duration::format(towtank_runtime::elapsed(clock.started(), now));
                self.journal.fail(format!("at {at}, {runaway}"));
            }
            let mut answer = Box::pin(answer(api.clone(), self.journal.clone(), clock.clone(), waiting));
            // Only a user's webhook makes the server wait, and the others must not wait with it.
            if (&mut answer).now_or_never().is_none() {
                tokio::spawn(answer);
            }
        }
    }
}

async fn answer(api: Server, journal: Journal, clock: Clock, Waiting { caller, request, reply }: Waiting) {
    let noted = match caller {
        Caller::User(actor) => write_of(&request).map(|text| (actor, text)),
        _ => None,
    };
    let mut response = api.handle(request).await;
    if let Some((actor, text)) = noted.filter(|_| response.status().is_success()) {
        let (head, body) = response.into_parts();
        let Ok(body) = body.collect().await.map(|body| body.to_bytes());
        if let Some(subject) = subject_of(&body) {
            journal.note(Note { at: clock.now(), actor, subject, text });
        }
        response = Response::from_parts(head, body.into());
    }
    // The caller may have given up.
    let _ = reply.send(response);
}

/// How the timeline puts a write. Events are left out, since kube's recorder names them by the wall clock.
fn write_of(request: &Request<Bytes>) -> Option<String> {
    let path = request.uri().path();
    let is_dry = request.uri().query().is_some_and(|query| query.contains("dryRun="));
    let verb = match *request.method() {
        _ if is_dry || path.split('/').any(|part| part == "events") => return None,
        Method::POST => "created",
        Method::PUT => "updated",
        Method::PATCH => "patched",
        Method::DELETE => "deleted",
        _ => return None,
    };
    Some(if path.ends_with("/status") { format!("status {verb}") } else { verb.to_owned() })
}

/// A reply is the object or, for one that is gone, a Status that names it.
fn subject_of(reply: &[u8]) -> Option<towtank_runtime::ObjectRef> {
    let reply = json::parse(reply).ok()?;
    let (names, kind) = match reply["kind"].as_str()? {
        "Status" => (&reply["details"], reply["details"]["kind"].as_str()?),
        kind => (&reply["metadata"], kind),
    };
    let resource = Resource { kind: kind.to_owned().into(), ..Resource::new("", "", "") };
    Some(resource.named(json::text(&names["namespace"]), names["name"].as_str()?))
}
