//! Get, list and watch, and the forms that a reply can take.

mod list;
mod options;
mod present;
mod watch;
mod yaml;

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use towtank_machinery::handover::Content;
use towtank_machinery::json::{self, Value};

pub use self::list::{list, select};
pub use self::present::{Presenter, served};
pub use self::watch::watch;
use crate::Body;
use crate::context::Context;
use crate::error::{ApiError, ApiResult};
use crate::request::Request;
use crate::store::Stored;
use crate::strategy::Payload;
use crate::write::Target;

const JSON: &str = "application/json";

pub fn get(cx: &Context<'_>, request: &Request<'_>, target: Target<'_>) -> ApiResult<Arc<Stored>> {
    options::reached(cx, options::version(request.query, false)?.unwrap_or(0))?;
    target.require(cx)
}

pub fn reply(request: &Request<'_>, reply: Payload) -> Response<Body> {
    match reply {
        Payload::Json(code, body) if request.takes_values() => hand_over(code, body),
        Payload::Json(code, body) => write_out(code, &body),
        Payload::Raw { code, content_type, body } => respond(code, content_type, body),
        Payload::Stream { content_type, body } => respond(200, content_type, body),
    }
}

fn hand_over(code: u16, body: Value) -> Response<Body> {
    bare(code, Body::handed(Content::Whole(body)))
}

fn write_out(code: u16, body: &Value) -> Response<Body> {
    respond(code, JSON, Bytes::from(json::to_bytes(body)))
}

pub fn failure(error: &ApiError) -> Response<Body> {
    let mut response = write_out(error.code, &error.to_status());
    if let Some(details) = error.details.as_ref().filter(|details| details.retry_after_seconds > 0) {
        response.headers_mut().insert(header::RETRY_AFTER, details.retry_after_seconds.into());
    }
    response
}

fn respond(code: u16, content_type: &'static str, body: impl Into<Body>) -> Response<Body> {
    let mut response = bare(code, body);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn bare(code: u16, body: impl Into<Body>) -> Response<Body> {
    let mut response = Response::new(body.into());
    *response.status_mut() = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response
}
