//! How a client's request reaches the API server.

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use tower::Service;
use towtank_fakeapi::{ApiServer, Body};

use crate::running::ApiService;

/// A write goes by the runner, as a Rust test's does, so that the timeline shows it and a `waitUntil` sees it. A read
/// goes straight to the server, whose own body can end a watch in the wall's time.
pub(super) async fn answer(mut runner: ApiService, api: ApiServer, request: Request<Bytes>) -> Option<Response<Body>> {
    if request.method() != Method::GET {
        let (head, body) = runner.call(request.map(Full::new)).await.ok()?.into_parts();
        let Ok(body) = body.collect().await;
        return Some(Response::from_parts(head, body.to_bytes().into()));
    }
    // The runner writes the nodes' Leases only when it sees them read.
    if ["/v1/leases", "/kube-node-lease/leases"].iter().any(|part| request.uri().path().contains(part)) {
        runner.call(request.clone().map(Full::new)).await.ok()?;
    }
    Some(api.handle(request).await)
}
