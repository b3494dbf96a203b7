//! Passes requests from the virtual clock's runtime to a real API server, and holds the clock while that is busy.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use towtank_fakeapi::Trusted;
use towtank_runtime::{Clock, Partial, View, json};

use super::{
    foreign::Foreign,
    owed::Owed,
    timestamps::{self, Timestamps},
};
use crate::{
    error::{Error, Result},
    running::{ApiBody, Pace, net::io_runtime, responses::status_response},
};

/// How long the real programs must be silent to count as done.
const QUIET: Duration = Duration::from_millis(500);
/// The Job controller and Kueue gather changes for a second before they act.
const QUIET_AFTER_BATCHING: Duration = Duration::from_millis(1600);
const READY_PATIENCE: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(200);
const MOST_RETRIES: usize = 25;

pub(crate) struct Remote {
    client: kube::Client,
    anonymous: kube::Client,
    admin_header: String,
    clock: Clock,
    pace: Arc<Pace>,
    timestamps: Timestamps,
    everything_batches: bool,
    busy_until: Mutex<std::time::Instant>,
    stirred: Notify,
    pub(super) owed: Owed,
    pub(super) foreign: Foreign,
    /// The path and UID of each object made through here, in order.
    pub(super) created: Mutex<Vec<(String, String)>>,
}

impl Remote {
    pub(super) fn new(
        client: kube::Client,
        anonymous: kube::Client,
        token: &str,
        clock: &Clock,
        pace: &Arc<Pace>,
        everything_batches: bool,
        owed: Owed,
    ) -> Arc<Self> {
        let remote = Arc::new(Self {
            client,
            anonymous,
            admin_header: format!("Bearer {token}"),
            clock: clock.clone(),
            pace: pace.clone(),
            timestamps: Timestamps::new(clock.stamp()),
            everything_batches,
            busy_until: Mutex::new(std::time::Instant::now()),
            stirred: Notify::new(),
            owed,
            foreign: Foreign::default(),
            created: Mutex::default(),
        });
        tokio::spawn(remote.clone().linger());
        remote
    }

    pub async fn handle(self: Arc<Self>, request: Request<Bytes>) -> Response<ApiBody> {
        self.timestamps.mark(self.clock.stamp());
        let outcome = self.on_io_runtime(self.clone().exchange(request)).await.flatten();
        outcome.unwrap_or_else(|error| {
            status_response(StatusCode::SERVICE_UNAVAILABLE, error.message()).map(ApiBody::whole)
        })
    }

    /// Real time passes, and virtual time does not.
    pub async fn sleep(&self, duration: Duration) {
        // Without the IO runtime no request would have got this far.
        let _ = self.on_io_runtime(async move { tokio::time::sleep(duration).await }).await;
    }

    pub(super) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.on_io_runtime(async { tokio::task::spawn_blocking(work).await.map_err(Error::cluster)? }).await?
    }

    pub(super) async fn until(&self, what: &str, is_ready: impl AsyncFn() -> Result<bool>) -> Result {
        let began = std::time::Instant::now();
        while !is_ready().await? {
            if began.elapsed() > READY_PATIENCE {
                return Err(Error::cluster(format!("{what} is not ready after {READY_PATIENCE:?}")));
            }
            self.sleep(POLL).await;
        }
        Ok(())
    }

    async fn on_io_runtime<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Result<T> {
        self.pace
            .during_real_call(async { io_runtime().map_err(Error::cluster)?.spawn(work).await.map_err(Error::cluster) })
            .await
    }

    /// Keeps the cluster unsettled until the real programs owe nothing, have been quiet, and their clock shows a new second.
    async fn linger(self: Arc<Self>) {
        loop {
            self.stirred.notified().await;
            let left = || {
                let owed = self.owed.any().then_some(POLL);
                self.busy_until.lock().checked_duration_since(std::time::Instant::now()).or(owed)
            };
            self.pace
                .during_real_call(async {
                    while let Some(left) = left() {
                        self.sleep(left).await;
                    }
                })
                .await;
        }
    }

    /// Something was written, and the real programs may react.
    fn stir(&self, path: &str, object: &[u8]) {
        if path.split('/').any(|part| matches!(part, "events" | "configmaps" | "leases")) {
            return;
        }
        let is_of_a_job = String::from_utf8_lossy(object).contains("batch.kubernetes.io/") && path.contains("/pods");
        let quiet = if self.everything_batches || is_of_a_job { QUIET_AFTER_BATCHING } else { QUIET };
        let mut busy_until = self.busy_until.lock();
        *busy_until = (std::time::Instant::now() + quiet.max(timestamps::until_next_second())).max(*busy_until);
        self.stirred.notify_one();
    }

    async fn exchange(self: Arc<Self>, mut request: Request<Bytes>) -> Result<Response<ApiBody>> {
        let is_admin = request.extensions().get::<Trusted>().is_some()
            || request.headers().get(header::AUTHORIZATION).is_some_and(|given| *given == self.admin_header);
        if is_admin {
            request.headers_mut().remove(header::AUTHORIZATION);
        }
        let (method, path) = (request.method().clone(), request.uri().path().to_owned());
        let is_watch = request.uri().query().is_some_and(is_watch);
        let client = if is_admin { &self.client } else { &self.anonymous };
        let (mut head, body) = send_with_retries(client, request).await?.into_parts();
        head.headers.remove(header::CONTENT_LENGTH);
        if is_watch && head.status.is_success() {
            let (events, mut received) = mpsc::unbounded_channel();
            tokio::spawn(self.relay(path, body, events));
            let frames = futures::stream::poll_fn(move |context| {
                received.poll_recv(context).map(|line| line.map(|line| Ok(http_body::Frame::data(line))))
            });
            return Ok(Response::from_parts(head, ApiBody::new(StreamBody::new(frames))));
        }

        let mut body = self.foreign.retouch(&path, body.collect_bytes().await?.to_vec());
        if method == Method::GET {
            body = self.foreign.hide_in_list(body);
        } else if head.status.is_success() {
            self.stir(&path, &body);
        }
        if head.status == StatusCode::CREATED
            && let Some(made) =
                json::parse(&body).and_then(|made| Partial::read(&made)).ok().filter(|made| !made.uid().is_empty())
        {
            let path = if method == Method::POST { format!("{path}/{}", made.name()) } else { path };
            self.created.lock().push((path, made.metadata.uid.into()));
        }
        self.timestamps.translate(&mut body);
        Ok(Response::from_parts(head, ApiBody::whole(body.into())))
    }

    /// Hands a watch on line by line, until either side ends it.
    async fn relay(self: Arc<Self>, path: String, mut body: kube::client::Body, events: mpsc::UnboundedSender<Bytes>) {
        let mut unread = Vec::new();
        loop {
            let closed = async {
                events.closed().await;
                None
            };
            let frame = towtank_runtime::first_of(closed, body.frame()).await;
            let Some(Ok(frame)) = frame else { return };
            unread.extend_from_slice(&frame.into_data().unwrap_or_default());
            while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
                let mut line = self.foreign.retouch(&path, unread.drain(..=end).collect());
                let event = json::parse(&line).unwrap_or_default();
                if !self.foreign.includes(&event["object"]) {
                    if event["type"] != "BOOKMARK" {
                        self.stir(&path, &line);
                        self.owed.see(&event);
                    }
                    self.timestamps.translate(&mut line);
                    // If the watcher has gone, the next turn ends the relay.
                    let _ = events.send(line.into());
                }
            }
        }
    }
}

pub(super) fn is_watch(query: &str) -> bool {
    query.split('&').any(|pair| matches!(pair, "watch=true" | "watch=1"))
}

/// A real server turns requests away for a moment while a new kind's cache fills, or an aggregated API starts.
async fn send_with_retries(client: &kube::Client, request: Request<Bytes>) -> Result<Response<kube::client::Body>> {
    for _ in 0..MOST_RETRIES {
        let response = client.send(request.clone().map(Into::into)).await?;
        if !matches!(response.status(), StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            return Ok(response);
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(client.send(request.map(Into::into)).await?)
}
