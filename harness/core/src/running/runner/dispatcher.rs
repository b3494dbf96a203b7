//! Makes the order of requests the same in every run.
//!
//! A request waits at the dispatcher until the runtime is idle. Then all that wait are served as one round: ours in the order
//! they came, and a user's sorted, since kube's Controller reaps its work in hash order.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use bytes::Bytes;
use futures::FutureExt;
use http::{Method, Request, Response};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use towtank_fakeapi::{ApiServer, Trusted};
use towtank_runtime::{Clock, Transport, first_of, handover, journal::Journal};

use super::{
    ApiBody, ApiService, Conduct, Holder, Server, Trouble,
    exchange::{Crasher, Desk, Exchange},
    incarnation::Incarnations,
    node_leases::NodeLeases,
    runaway::Allowance,
    trouble::Disturbance,
};

/// Who sends a request over HTTP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Caller {
    /// The verbs of the [`Tank`](crate::Tank).
    Harness,
    /// A user's code, whose writes show in the timeline under this name.
    User(&'static str),
}

impl Caller {
    /// A client that a test holds itself.
    pub const CLIENT: Self = Self::User("client");

    /// The name of a user's controller, if it is one.
    pub fn controller(self) -> Option<&'static str> {
        match self {
            Self::User(name) if self != Self::CLIENT => Some(name),
            _ => None,
        }
    }
}

pub(crate) struct Dispatcher {
    journal: Journal,
    waiting: Mutex<Vec<Exchange>>,
    opened: Notify,
    arrived: Notify,
    allowance: Mutex<Allowance>,
    /// Present if each round is to be shuffled.
    shuffle: Mutex<Option<fastrand::Rng>>,
    trouble: Mutex<Option<(Trouble, Arc<Crasher>)>>,
    /// Told of each round that holds a write.
    pub written: Notify,
    pub incarnations: Incarnations,
    pub conduct: Arc<Conduct>,
    controllers_requests: AtomicU64,
}

impl Dispatcher {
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
            incarnations: Incarnations::default(),
            conduct: Arc::default(),
            controllers_requests: AtomicU64::new(0),
        }
    }

    /// A client that is the cluster's admin.
    pub fn client(self: &Arc<Self>, holder: Holder) -> kube::Client {
        kube::Client::new(ApiService::new(self.clone(), holder).as_admin(), "default")
    }

    /// Gives nothing if the cluster has stopped.
    pub async fn pass(&self, caller: Caller, is_admin: bool, mut request: Request<Bytes>) -> Option<Response<ApiBody>> {
        if is_admin && !request.headers().contains_key(http::header::AUTHORIZATION) {
            request.extensions_mut().insert(Trusted);
        }
        self.controllers_requests.fetch_add(caller.controller().is_some().into(), Relaxed);
        let (reply, replied) = oneshot::channel();
        self.waiting.lock().push(Exchange::Http(caller, request.into(), reply));
        // A caller on another thread must wake the runtime; the round still waits until that is idle.
        if matches!(caller, Caller::User(_)) {
            self.arrived.notify_one();
        }
        replied.await.ok()
    }

    /// How many requests users' controllers have sent.
    pub fn controllers_requests(&self) -> u64 {
        self.controllers_requests.load(Relaxed)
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

    /// Whether a request can draw on the seed for a fault.
    pub fn is_disturbed(&self) -> bool {
        self.trouble.lock().is_some()
    }

    /// The crasher holds the manager, whose transport is this.
    pub fn calm(&self) {
        self.trouble.lock().take();
    }

    /// The test itself has moved on, so what came before was no endless loop.
    pub fn forgive(&self) {
        self.allowance.lock().renew();
    }

    pub async fn serve(self: Arc<Self>, api: Server, clock: Clock, has_kubelet: bool) {
        let leases = api.fake().filter(|_| has_kubelet).map(|api| NodeLeases::new(api.clone(), clock.clone()));
        let (journal, conduct) = (self.journal.clone(), self.conduct.clone());
        let (desk, mut round) = (Arc::new(Desk { api, journal, conduct, clock, leases }), Vec::new());
        loop {
            if first_of(self.opened.notified().map(|()| true), self.arrived.notified().map(|()| false)).await {
                self.serve_round(&desk, &mut round);
            }
        }
    }

    /// `round` is empty, and only lends its memory.
    fn serve_round(&self, desk: &Arc<Desk>, round: &mut Vec<Exchange>) {
        std::mem::swap(round, &mut *self.waiting.lock());
        round.sort_by(|one, other| one.rank().cmp(&other.rank()));
        self.shuffle.lock().iter_mut().for_each(|rng| rng.shuffle(round));
        if round.iter().any(|exchange| exchange.method() != Method::GET) {
            self.written.notify_waiters();
        }
        let now = desk.clock.now();
        for exchange in round.drain(..) {
            let (sender, method) = (exchange.sender(), exchange.method());
            let census = || desk.api.fake().map(ApiServer::object_count);
            if let Err(runaway) = self.allowance.lock().spend((sender, method, exchange.path()), now, census) {
                let at = towtank_runtime::duration::format(towtank_runtime::elapsed(desk.clock.started(), now));
                self.journal.fail(format!("at {at}, {runaway}"));
            }
            let (disturbance, crasher) = match &mut *self.trouble.lock() {
                Some((trouble, crasher)) if exchange.is_a_controllers() => {
                    (trouble.disturbance(sender, method, now), Some(crasher.clone()))
                }
                _ => (Disturbance::default(), None),
            };
            let mut answer = Box::pin(exchange.finish(desk.clone(), disturbance, crasher));
            // Latency, a user's webhook or a real server makes it wait, and the others must not wait with it.
            if (&mut answer).now_or_never().is_none() {
                tokio::spawn(answer);
            }
        }
    }
}

impl Transport for Dispatcher {
    fn send(&self, request: handover::Request) -> oneshot::Receiver<handover::Response> {
        let (reply, replied) = oneshot::channel();
        self.waiting.lock().push(Exchange::Ours(request, reply));
        replied
    }

    /// A user's controller has timers of its own, so it may send at any instant.
    fn is_clear(&self) -> bool {
        self.controllers_requests() == 0 && self.trouble.lock().is_none() && self.waiting.lock().is_empty()
    }
}
