//! One request that waits at the dispatcher, and the way back to its sender.

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use tokio::sync::oneshot;
use towtank_runtime::{Clock, handover, journal::Journal, later};

use super::{
    ApiBody, Caller, Conduct, Server, narration,
    node_leases::NodeLeases,
    trouble::{Disturbance, Mishap},
};
use crate::{api::AGENT, running::responses::status_response};

/// Crashes the controller of that name, and says whether there is one.
pub(super) type Crasher = dyn Fn(&str) -> bool + Send + Sync;

/// A request's target, method and body.
type SortKey<'a> = (&'a str, &'a str, &'a Bytes);

pub(super) enum Exchange {
    /// From one of our controllers, or a list for the harness.
    Ours(handover::Request, oneshot::Sender<handover::Response>),
    Http(Caller, Box<Request<Bytes>>, oneshot::Sender<Response<ApiBody>>),
}

/// What it takes to answer.
pub(super) struct Desk {
    pub api: Server,
    pub journal: Journal,
    pub conduct: Arc<Conduct>,
    pub clock: Clock,
    /// Only a fake with a kubelet has them.
    pub leases: Option<NodeLeases>,
}

impl Exchange {
    /// Ours come first, and a user's are sorted.
    pub fn rank(&self) -> Option<(Caller, Option<SortKey<'_>>)> {
        let Self::Http(caller, request, _) = self else { return None };
        let target = request.uri().path_and_query().map_or("", |target| target.as_str());
        let is_users = matches!(caller, Caller::User(_));
        Some((*caller, is_users.then(|| (target, request.method().as_str(), request.body()))))
    }

    /// A test's own requests are never disturbed: it could not let the time pass that a delay takes.
    pub fn is_a_controllers(&self) -> bool {
        match self {
            Self::Ours(request, _) => request.agent != AGENT,
            Self::Http(caller, ..) => caller.controller().is_some(),
        }
    }

    pub fn sender(&self) -> &'static str {
        match self {
            Self::Ours(request, _) => request.agent,
            Self::Http(Caller::Harness, ..) => AGENT,
            Self::Http(Caller::User(name), ..) => name,
        }
    }

    pub fn method(&self) -> &Method {
        match self {
            Self::Ours(request, _) => &request.method,
            Self::Http(_, request, _) => request.method(),
        }
    }

    pub fn path(&self) -> &str {
        match self {
            Self::Ours(request, _) => request.split_target().0,
            Self::Http(_, request, _) => request.uri().path(),
        }
    }

    pub async fn finish(self, desk: Arc<Desk>, disturbance: Disturbance, crasher: Option<Arc<Crasher>>) {
        let (Desk { api, clock, leases, .. }, sender) = (&*desk, self.sender());
        if !disturbance.delay.is_zero() {
            Box::pin(clock.sleep_until(later(clock.now(), disturbance.delay))).await;
            // A controller that crashed meanwhile took its connection along.
            if self.is_abandoned() {
                return;
            }
        }
        if let Some((leases, query)) = leases.as_ref().zip(self.outsiders_read_of_leases()) {
            Box::pin(leases.before_read(query)).await;
        }
        let survives = || {
            if disturbance.mishap == Some(Mishap::ExpiredWatches) {
                api.expire_watches();
            }
            !(disturbance.mishap == Some(Mishap::Crash) && crasher.is_some_and(|crash| crash(sender)))
        };
        // The sender may have given up, so a reply can find nobody.
        match self {
            Self::Ours(request, reply) => {
                let injected = |code: StatusCode| handover::Response::parse(code.as_u16(), injected(code).body());
                let answer = unless_struck(disturbance, || api.handle_values(&request), injected).await;
                survives().then(|| reply.send(answer));
            }
            Self::Http(caller, request, reply) => {
                // Boxed, or each of our own requests would carry room for it.
                let answer = || Box::pin(narration::answer(&desk, caller, *request));
                let answer = unless_struck(disturbance, answer, |code| injected(code).map(ApiBody::whole)).await;
                survives().then(|| reply.send(answer));
            }
        }
    }

    /// Its query, if it is one.
    fn outsiders_read_of_leases(&self) -> Option<&str> {
        let (path, query) = match self {
            Self::Ours(request, _) if request.agent == AGENT => request.split_target(),
            Self::Ours(..) => return None,
            Self::Http(_, request, _) => (request.uri().path(), request.uri().query().unwrap_or_default()),
        };
        (self.method() == Method::GET && NodeLeases::are_shown_by(path)).then_some(query)
    }

    fn is_abandoned(&self) -> bool {
        match self {
            Self::Ours(_, reply) => reply.is_closed(),
            Self::Http(.., reply) => reply.is_closed(),
        }
    }
}

async fn unless_struck<F: Future>(
    disturbance: Disturbance,
    answer: impl FnOnce() -> F,
    injected: impl FnOnce(StatusCode) -> F::Output,
) -> F::Output {
    if let Some(Mishap::Refused(code)) = disturbance.mishap {
        return injected(code);
    }
    let answer = answer().await;
    if disturbance.mishap == Some(Mishap::LostReply) { injected(StatusCode::GATEWAY_TIMEOUT) } else { answer }
}

fn injected(code: StatusCode) -> Response<Bytes> {
    status_response(code, "a fault that towtank injected")
}
