//! Puts a controller's request on the wire, and reads the reply back into values.

use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use http::header;
use http_body_util::BodyExt;
use towtank_fakeapi::Trusted;
use towtank_runtime::{
    handover::{Content, Event, Request, Response},
    json,
};

use super::{Remote, remote::is_watch};

pub(crate) async fn over_http(remote: Arc<Remote>, request: &Request) -> Response {
    let written = http::Request::builder()
        .method(&request.method)
        .uri(&request.target)
        .header(if request.body.is_some() { header::CONTENT_TYPE } else { header::ACCEPT }, request.media_type)
        .header(header::USER_AGENT, request.agent)
        .extension(Trusted)
        .body(request.body.as_ref().map_or_else(Bytes::new, |body| json::to_bytes(body).into()));
    let (head, body) = match written {
        Ok(written) => remote.handle(written).await.into_parts(),
        Err(error) => return Response::refusal(0, &error.to_string()),
    };
    let code = head.status.as_u16();
    if head.status.is_success() && is_watch(request.split_target().1) {
        // The remote hands a watch on line by line.
        let events = body.into_data_stream().map(|Ok(line)| Event::parse(&line));
        return Response { code, content: Content::Watch(events.boxed()) };
    }
    let Ok(body) = body.collect().await;
    Response::parse(code, &body.to_bytes())
}
