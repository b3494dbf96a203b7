//! Makes the order of requests the same in every run.
//!
//! A request waits at the gate until the runtime is idle. Then all that wait are served as one round: ours in the order
//! they came, and a user's sorted, since kube's Controller reaps its work in hash order.

use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use towtank_fakeapi::Trusted;
use towtank_runtime::{
    Clock, Resource,
    journal::{Journal, Note},
    json,
};

use super::{
    ApiBody, ApiService, Server, Trouble,
    runaway::Allowance,
    trouble::{Fate, Mishap},
};
use crate::{report::nothing, responses::status_response};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Caller {
    /// One of our controllers, named by its User-Agent.
    Ours,
    /// The verbs of the [`Tank`](crate::Tank).
    Harness,
    /// A user's code, whose writes show in the timeline under this name.
    User(&'static str),
}

impl Caller {
    /// A client that a test holds itself.
    pub const CLIENT: Self = Self::User("client");
}

/// Crashes the controller of that name, and says whether there is one.
type Crasher = dyn Fn(&str) -> bool + Send + Sync;

pub(crate) struct Gate {
    journal: Journal,
    waiting: Mutex<Vec<Waiting>>,
    opened: Notify,
    arrived: Notify,
    allowance: Mutex<Allowance>,
    /// Present if each round is to be shuffled.
    shuffle: Mutex<Option<fastrand::Rng>>,
    trouble: Mutex<Option<(Trouble, Arc<Crasher>)>>,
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

    /// A test's own requests are never disturbed: it could not let the time pass that a delay takes.
    fn is_a_controllers(&self) -> bool {
        !matches!(self.caller, Caller::Harness | Caller::CLIENT)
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
    pub fn new(journal: Journal, shuffle: Option<fastrand::Rng>) -> Self {
        Self {
            journal,
            waiting: Mutex::default(),
            opened: Notify::new(),
            arrived: Notify::new(),
            allowance: Mutex::default(),
            shuffle: Mutex::new(shuffle),
            trouble: Mutex::default(),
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

    pub fn disturb(&self, trouble: Trouble, crasher: Box<Crasher>) {
        *self.trouble.lock() = Some((trouble, crasher.into()));
    }

    /// The crasher holds the manager, whose client holds this.
    pub fn calm(&self) {
        self.trouble.lock().take();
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
        self.shuffle.lock().iter_mut().for_each(|rng| rng.shuffle(&mut round));
        if round.iter().any(|waiting| waiting.request.method() != Method::GET) {
            self.written.notify_waiters();
        }
        let now = clock.now();
        for waiting in round {
            if let Err(runaway) = self.allowance.lock().spend(waiting.sender(), &waiting.request, now) {
                let at = towtank_runtime::duration::format(towtank_runtime::elapsed(clock.started(), now));
                self.journal.fail(format!("at {at}, {runaway}"));
            }
            let fate = match &mut *self.trouble.lock() {
                Some((trouble, crasher)) if waiting.is_a_controllers() => {
                    Some((trouble.fate(waiting.sender(), waiting.request.method(), now), crasher.clone()))
                }
                _ => None,
            };
            let mut answer =
                Box::pin(answer_with_fate(api.clone(), self.journal.clone(), clock.clone(), waiting, fate));
            // Latency, a user's webhook or a real server makes it wait, and the others must not wait with it.
            if (&mut answer).now_or_never().is_none() {
                tokio::spawn(answer);
            }
        }
    }
}

async fn answer_with_fate(
    api: Server,
    journal: Journal,
    clock: Clock,
    waiting: Waiting,
    fate: Option<(Fate, Arc<Crasher>)>,
) {
    let sender = fate.as_ref().map(|_| waiting.sender().to_owned()).unwrap_or_default();
    let (Waiting { caller, request, reply }, (Fate { delay, mishap }, crasher)) =
        (waiting, fate.map_or((Fate::default(), None), |(fate, crasher)| (fate, Some(crasher))));
    if !delay.is_zero() {
        clock.sleep_until(towtank_runtime::later(clock.now(), delay)).await;
        // A controller that crashed meanwhile took its connection along.
        if reply.is_closed() {
            return;
        }
    }
    let injected = |code| status_response(code, "a fault that towtank injected");
    let mut response = match mishap {
        Some(Mishap::Refused(code)) => injected(code),
        _ => answer(&api, &journal, &clock, caller, request).await,
    };
    match mishap {
        Some(Mishap::LostReply) => response = injected(StatusCode::GATEWAY_TIMEOUT),
        Some(Mishap::ExpiredWatches) => api.expire_watches(),
        Some(Mishap::Crash) if crasher.is_some_and(|crash| crash(&sender)) => return,
        _ => {}
    }
    // The caller may have given up.
    let _ = reply.send(response);
}

async fn answer(
    api: &Server,
    journal: &Journal,
    clock: &Clock,
    caller: Caller,
    request: Request<Bytes>,
) -> Response<ApiBody> {
    let noted = match caller {
        Caller::User(actor) => write_of(&request).map(|text| (actor, text)),
        _ => None,
    };
    let mut response = api.clone().handle(request).await;
    if let Some((actor, verb)) = noted {
        let (head, body) = response.into_parts();
        let Ok(body) = body.collect().await.map(|body| body.to_bytes());
        let reply = json::parse(&body).unwrap_or_default();
        let (subject, text) = match subject_of(&reply).filter(|_| head.status.is_success()) {
            Some(subject) => (subject, verb),
            None => (nothing(), format!("is refused: {}", json::text(&reply["message"]))),
        };
        // A conflict or a missing object is routine for a controller, and a binding has no subject.
        if subject != nothing() || matches!(head.status.as_u16(), 400 | 403 | 415 | 422) {
            journal.note(Note { at: clock.now(), actor, subject, text });
        }
        response = Response::from_parts(head, body.into());
    }
    response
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
fn subject_of(reply: &serde_json::Value) -> Option<towtank_runtime::ObjectRef> {
    let (names, kind) = match reply["kind"].as_str()? {
        "Status" => (&reply["details"], reply["details"]["kind"].as_str()?),
        kind => (&reply["metadata"], kind),
    };
    let resource = Resource { kind: kind.to_owned().into(), ..nothing().resource };
    Some(resource.named(json::text(&names["namespace"]), names["name"].as_str()?))
}
