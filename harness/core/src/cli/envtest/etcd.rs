//! The stand-in for etcd. Our API server keeps its objects itself, so this one only says that it is healthy.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use bytes::Bytes;
use http::{Request, Response, StatusCode, Uri};
use towtank_fakeapi::Body;
use towtank_runtime::json::json;

use super::{
    Arguments,
    arguments::{invalid, required},
    listen, until_stopped,
};
use crate::{
    error::Result,
    running::{
        net::{HttpClient, tls},
        responses::{json_response, status_response},
    },
};

const URLS: &str = "listen-client-urls";
/// Each API server tells its etcd that it has started. All but the first get 409.
const CLAIM_PATH: &str = "/towtank/v1/claim";

pub(super) fn run(mut arguments: Arguments) -> Result {
    let url = arguments.take_list(URLS).into_iter().next().ok_or_else(|| required(URLS))?;
    let uri = url.parse::<Uri>().ok().filter(|uri| uri.scheme_str() == Some("http"));
    let address = uri.as_ref().and_then(|uri| uri.host().zip(uri.port_u16()));
    let (host, port) = address.ok_or_else(|| invalid(URLS, &url, "it must be http://HOST:PORT"))?;
    until_stopped(async {
        let is_claimed = Arc::new(AtomicBool::new(false));
        let answer = move |request: Request<_>| std::future::ready(respond(request.uri().path(), &is_claimed));
        match tls::accept_plain(listen(host, port).await?, answer).await {}
    })
}

fn respond(path: &str, is_claimed: &AtomicBool) -> Response<Body> {
    match path {
        "/health" | "/livez" | "/readyz" => json_response(StatusCode::OK, &json!({"health": "true", "reason": ""})),
        CLAIM_PATH if is_claimed.swap(true, Relaxed) => status_response(StatusCode::CONFLICT, "it is claimed"),
        CLAIM_PATH => json_response(StatusCode::OK, &json!({})),
        _ => status_response(StatusCode::NOT_IMPLEMENTED, "this is towtank's stand-in for etcd, which stores nothing"),
    }
}

/// Whether another API server has used this etcd, so that a suite expects to find its objects.
pub(super) async fn was_claimed(url: &str) -> bool {
    let Ok(request) = Request::post(format!("{}{CLAIM_PATH}", url.trim_end_matches('/'))).body(Bytes::new()) else {
        return false;
    };
    let reply = HttpClient::default().send(request, Vec::new(), crate::input::seconds(2)).await;
    reply.is_ok_and(|reply| reply.status() == StatusCode::CONFLICT)
}
