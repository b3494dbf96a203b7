//! Requests from outside.

use std::{
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{Sleep, timeout};
use towtank_fakeapi::{Body, MAX_BODY_BYTES};

use super::{Link, controls};
use crate::running::responses::status_response;

/// How long a client may take over its request's body.
const PATIENCE: Duration = Duration::from_secs(60);
/// How much of an oversized body is read and dropped, so that its sender sees the refusal and not a reset.
const MOST_BYTES_DRAINED: usize = 64 << 20;

pub(crate) async fn respond(link: Link, request: Request<Incoming>) -> Response<TimedBody> {
    let is_watch = parameter(&request, "watch").is_some() || request.uri().path().contains("/watch/");
    let seconds = parameter(&request, "timeoutSeconds").and_then(|seconds| seconds.parse::<u32>().ok());
    let deadline = seconds
        .filter(|seconds| is_watch && *seconds > 0)
        .map(|seconds| Box::pin(tokio::time::sleep(crate::input::seconds(seconds.into()))));

    let (head, body) = request.into_parts();
    let most = if controls::is_ours(head.uri.path()) { controls::MOST_BODY_BYTES } else { MAX_BODY_BYTES };
    let response = match timeout(PATIENCE, read_body(body, most)).await {
        Ok(Some(body)) => route(&link, Request::from_parts(head, body), deadline.is_some()).await,
        _ => Some(status_response(StatusCode::BAD_REQUEST, "the request's body did not arrive whole")),
    };
    let response = response
        .unwrap_or_else(|| status_response(StatusCode::SERVICE_UNAVAILABLE, "the cluster has stopped, or was reset"));
    response.map(|body| TimedBody { body, deadline })
}

async fn route(link: &Link, mut request: Request<Bytes>, has_deadline: bool) -> Option<Response<Body>> {
    if controls::is_ours(request.uri().path()) {
        return controls::respond(link, request).await;
    }
    if has_deadline {
        // The client means the wall's seconds, so an advance must not end its watch.
        let pairs = request.uri().query()?.split('&').filter(|pair| !pair.starts_with("timeoutSeconds="));
        *request.uri_mut() =
            format!("{}?{}", request.uri().path(), pairs.collect::<Vec<_>>().join("&")).parse().ok()?;
    }
    link.request(request).await
}

pub(super) fn parameter<B>(request: &Request<B>, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(request.uri().query()?.as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

/// Keeps one byte more than the server takes, so that it gives its own refusal, after it has checked the caller.
async fn read_body(mut body: Incoming, most: usize) -> Option<Bytes> {
    let (mut kept, mut read) = (Vec::new(), 0);
    while read < MOST_BYTES_DRAINED
        && let Some(frame) = body.frame().await
    {
        let data = frame.ok()?.into_data().unwrap_or_default();
        kept.extend_from_slice(&data[..data.len().min(most + 1 - kept.len())]);
        read += data.len();
    }
    Some(kept.into())
}

/// Ends a watch at its `timeoutSeconds`.
pub(crate) struct TimedBody {
    body: Body,
    deadline: Option<Pin<Box<Sleep>>>,
}

impl http_body::Body for TimedBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        if self.deadline.take_if(|deadline| deadline.as_mut().poll(context).is_ready()).is_some() {
            self.body.time_out();
        }
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn size_hint(&self) -> http_body::SizeHint {
        self.body.size_hint()
    }
}
