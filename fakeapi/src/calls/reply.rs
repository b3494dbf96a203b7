//! Reads what a webhook's server sent.
//!
//! Upstream: `transformResponse` in client-go, and `NewGenericServerResponse` in apimachinery.

use bytes::Bytes;
use http::{Response, header};
use towtank_machinery::json::{self, Value, text};

const MAX_QUOTED_BYTES: usize = 2048;

/// The review in a reply, or why it holds none.
pub fn review_in(reply: &Response<Bytes>) -> Result<Value, String> {
    let (code, body) = (reply.status().as_u16(), reply.body());
    let media_type = reply.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let is_text = media_type.is_none_or(|media_type| media_type.starts_with("text/"));
    let parsed = json::parse(body);
    let status = parsed.as_ref().ok().filter(|body| body["kind"] == "Status" && body["status"] == "Failure");
    if let Some(status) = status {
        return Err(text(&status["message"]).to_owned());
    }
    if !(200..=206).contains(&code) {
        let said = String::from_utf8_lossy(&body[..body.len().min(MAX_QUOTED_BYTES)]);
        return Err(complaint(code, if is_text { said.trim() } else { "unknown" }));
    }
    parsed.map_err(|why| format!("couldn't get version/kind; json parse error: {why}"))
}

fn complaint(code: u16, said: &str) -> String {
    String::from(match code {
        400 => "the server rejected our request for an unknown reason",
        401 => "the server has asked for the client to provide credentials",
        403 | 406 | 415 => said,
        404 => "the server could not find the requested resource",
        405 => "the server does not allow this method on the requested resource",
        409 => "the server reported a conflict",
        422 => "the server rejected our request due to an error in our request",
        429 => "the server has received too many requests and has asked us to try again later",
        503 => "the server is currently unable to handle the request",
        504 => {
            "the server was unable to return a response in the time allotted, but may still be processing the request"
        }
        500.. => return format!("an error on the server ({said:?}) has prevented the request from succeeding"),
        _ => return format!("the server responded with the status code {code} but did not return more information"),
    })
}
