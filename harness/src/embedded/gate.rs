//! Makes the order of requests the same in every run.
//!
//! A request waits at the gate until the runtime is idle. Then all that wait are served as one round: ours in the order
//! they came, and a user's sorted, since kube's Controller reaps its work in hash order.

use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use http::{Method, Request, Response, StatusCode};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use towtank_fakeapi::Trusted;
use towtank_runtime::{Clock, journal::Journal};

use super::{
    ApiBody, ApiService, Server, Trouble,
    narration::answer,
    runaway::Allowance,
    trouble::{Fate, Mishap},
};
use crate::responses::status_response;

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
    let injected = |code| status_response(code, "a fault that towtank injected").map(ApiBody::whole);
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
