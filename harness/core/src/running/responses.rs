//! Replies that the harness makes itself.

use bytes::Bytes;
use http::{Response, StatusCode, header};
use towtank_runtime::json::{Value, json};

/// A refusal, as an API server words it.
pub(crate) fn status_response<B: From<Bytes>>(code: StatusCode, message: &str) -> Response<B> {
    let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
    let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code.as_u16(), "reason": reason, "message": message});
    json_response(code, &status)
}

pub(crate) fn json_response<B: From<Bytes>>(code: StatusCode, body: &Value) -> Response<B> {
    let mut response = Response::new(Bytes::from(body.to_string()).into());
    *response.status_mut() = code;
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static("application/json"));
    response
}
