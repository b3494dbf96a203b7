//! Reads a webhook's AdmissionReview.
//!
//! Upstream: `VerifyAdmissionResponse` and `ToStatusErr` in `pkg/admission/plugin/webhook` of `k8s.io/apiserver`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use towtank_machinery::json::{self, Value, items, text};

use super::denied;
use crate::calls::Reply;
use crate::error::ApiError;

pub struct Verdict {
    pub warnings: Vec<String>,
    /// The operations of the JSON patch, or the refusal.
    pub outcome: Result<Vec<Value>, ApiError>,
}

/// `version` is that of the review that was sent. The error is a failed call, to which `failurePolicy` applies.
pub fn read(webhook: &str, reply: &Reply, version: &str, mutates: bool) -> Result<Verdict, String> {
    let response = &reply.review["response"];
    check(reply, version, mutates).map_err(|why| format!("received invalid webhook response: {why}"))?;
    let outcome = match response["allowed"] == true {
        true if mutates => Ok(patch(response, version)?),
        true => Ok(Vec::new()),
        false => Err(refusal(webhook, &response["status"])),
    };
    Ok(Verdict { warnings: items(&response["warnings"]).iter().map(|it| text(it).to_owned()).collect(), outcome })
}

fn check(reply: &Reply, version: &str, mutates: bool) -> Result<(), String> {
    let response = &reply.review["response"];
    if !response.is_object() {
        return Err("webhook response was absent".into());
    }
    if version != "v1" {
        return Ok(());
    }
    reply.check_uid()?;
    reply.check_type("admission.k8s.io/v1", "AdmissionReview")?;
    Err(String::from(match (mutates, !text(&response["patch"]).is_empty(), response["patchType"].is_string()) {
        (true, true, false) => "webhook returned response.patch but not response.patchType",
        (true, false, true) => "webhook returned response.patchType but not response.patch",
        (false, true, _) => "validating webhook may not return response.patch",
        (false, _, true) => "validating webhook may not return response.patchType",
        _ => return Ok(()),
    }))
}

fn patch(response: &Value, version: &str) -> Result<Vec<Value>, String> {
    let undecodable = |why: &dyn std::fmt::Display| format!("received undecodable patch in webhook response: {why}");
    let bytes = BASE64_STANDARD.decode(text(&response["patch"])).map_err(|why| undecodable(&why))?;
    if bytes.is_empty() {
        return Ok(Vec::new());
    }
    let patch = json::parse(&bytes).map_err(|why| undecodable(&why))?;
    if !patch.is_null() && patch.as_array().is_none() {
        return Err(undecodable(&"it is not a list of operations"));
    }
    match (items(&patch), text(&response["patchType"])) {
        ([_, ..], kind) if version == "v1" && kind != "JSONPatch" => Err(format!("unsupported patch type {kind:?}")),
        (operations, _) => Ok(operations.to_vec()),
    }
}

fn refusal(webhook: &str, status: &Value) -> ApiError {
    let code = status["code"].as_u64().and_then(|code| code.try_into().ok()).filter(|code| *code < 600).unwrap_or(0);
    let (message, reason) = (text(&status["message"]), text(&status["reason"]));
    let mut error = denied(webhook, code, if message.is_empty() { reason } else { message });
    error.reason = reason.to_owned().into();
    if let Some(details) = status.get("details") {
        error = error.about(text(&details["group"]), text(&details["kind"]), text(&details["name"]));
        for cause in items(&details["causes"]) {
            error = error.with_cause(text(&cause["reason"]), text(&cause["message"]), text(&cause["field"]));
        }
    }
    error
}
