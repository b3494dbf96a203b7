//! Calls the webhooks that users configure.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use towtank_machinery::json::{self, Value, items, json, text};

use super::{convert, denied, matching, renormalise};
use crate::calls::Endpoint;
use crate::error::{ApiError, ApiResult};
use crate::resource::Resource;
use crate::strategy::Write;
use crate::{cel, patch};

const MUTATING: &str = "mutatingwebhookconfigurations.admissionregistration.k8s.io";
const VALIDATING: &str = "validatingwebhookconfigurations.admissionregistration.k8s.io";
const DEFAULT_TIMEOUT_SECONDS: u64 = 10;

/// A webhook that has let a request through.
struct Consent {
    /// The version that it saw.
    version: Arc<Resource>,
    sent: Value,
    response: Value,
}

/// Calls them all, or `only` some. If the object changed, gives those that are to be called again.
pub fn mutate(
    write: &Write<'_>,
    object: &mut Value,
    only: Option<&BTreeSet<String>>,
) -> ApiResult<Option<BTreeSet<String>>> {
    let (mut willing, mut again) = (BTreeSet::new(), None);
    for configuration in configurations(write, MUTATING) {
        for webhook in items(&configuration["webhooks"]) {
            let id = format!("{}/{}", text(&configuration["metadata"]["name"]), text(&webhook["name"]));
            if only.is_some_and(|only| !only.contains(&id)) {
                continue;
            }
            let Some(consent) = consult(write, webhook, &format!("{id} {}", only.is_some()), object)? else { continue };
            if let Some(mut patched) = patched(write, webhook, consent)? {
                renormalise(write, &mut patched, &Value::Null)?;
                if patched != *object {
                    (*object, again) = (patched, Some(willing.clone()));
                }
            }
            if webhook["reinvocationPolicy"] == "IfNeeded" {
                willing.insert(id);
            }
        }
    }
    Ok(again)
}

pub fn validate(write: &Write<'_>, object: &Value) -> ApiResult<()> {
    for configuration in configurations(write, VALIDATING) {
        for webhook in items(&configuration["webhooks"]) {
            consult(write, webhook, &format!("{} {}", configuration["metadata"]["name"], webhook["name"]), object)?;
        }
    }
    Ok(())
}

/// No webhook sees its own configuration, so a broken one can always be removed.
fn configurations(write: &Write<'_>, storage: &str) -> Vec<Value> {
    if write.resource.group == "admissionregistration.k8s.io" { Vec::new() } else { write.cx.list(storage, "") }
}

/// `None` if the webhook does not apply, or fails and may.
fn consult(write: &Write<'_>, webhook: &Value, caller: &str, object: &Value) -> ApiResult<Option<Consent>> {
    let version = matching::version(write, &webhook["matchPolicy"], items(&webhook["rules"]), object);
    let Some(version) = version.filter(|_| matching::selects(write, webhook, object)) else {
        return Ok(None);
    };
    let name = text(&webhook["name"]);
    let tolerate = |error| if webhook["failurePolicy"] == "Ignore" { Ok(None) } else { Err(error) };
    let request = matching::request(write, &version, object)?;
    let variables = [("object", &request["object"]), ("oldObject", &request["oldObject"]), ("request", &request)];
    match matching::conditions_hold(&webhook["matchConditions"], |expression| cel::holds(expression, &variables)) {
        Ok(true) => {}
        Ok(false) => return Ok(None),
        Err(why) => return tolerate(ApiError::forbidden(write.resource, text(&request["name"]), why)),
    }
    if write.cx.dry_run && matches!(text(&webhook["sideEffects"]), "Some" | "Unknown") {
        return Err(ApiError::bad_request(format!("admission webhook {name:?} does not support dry run")));
    }
    let mut spoken = items(&webhook["admissionReviewVersions"]).iter().map(text);
    let api_version =
        format!("admission.k8s.io/{}", spoken.find(|version| matches!(*version, "v1" | "v1beta1")).unwrap_or("v1"));
    let timeout = webhook["timeoutSeconds"].as_u64().unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    let sent = request["object"].clone();
    let review = json!({"apiVersion": api_version, "kind": "AdmissionReview", "request": request});
    let response = match write.cx.calls.review(&Endpoint::new(&webhook["clientConfig"], timeout), caller, review)? {
        Ok(response) => response,
        Err(why) => return tolerate(ApiError::internal(format!("failed calling webhook {name:?}: {why}"))),
    };
    items(&response["warnings"]).iter().for_each(|warning| write.cx.warn(text(warning)));
    if response["allowed"] != true {
        return Err(refusal(name, &response["status"]));
    }
    Ok(Some(Consent { version, sent, response }))
}

fn refusal(webhook: &str, status: &Value) -> ApiError {
    let code = status["code"].as_u64().and_then(|code| code.try_into().ok()).filter(|code| *code < 600).unwrap_or(0);
    let mut error = denied(webhook, code, status["message"].as_str().unwrap_or(text(&status["reason"])));
    if status["reason"] != error.reason {
        error.reason = "";
    }
    if let Some(details) = status.get("details") {
        error = error.about(text(&details["group"]), text(&details["kind"]), text(&details["name"]));
        for cause in items(&details["causes"]) {
            error = error.with_cause(text(&cause["reason"]), text(&cause["message"]), text(&cause["field"]));
        }
    }
    error
}

/// What the webhook's patch makes of the object, if it sent one.
fn patched(write: &Write<'_>, webhook: &Value, consent: Consent) -> ApiResult<Option<Value>> {
    let Consent { version, sent: mut object, response } = consent;
    let failed = |why: &str| ApiError::internal(format!("admission webhook {} {why}", webhook["name"]));
    let bytes =
        BASE64_STANDARD.decode(text(&response["patch"])).map_err(|_| failed("sent a patch that is not base64"))?;
    let operations = match json::parse(&bytes) {
        _ if bytes.is_empty() => return Ok(None),
        Ok(Value::Array(operations)) if operations.is_empty() => return Ok(None),
        Ok(Value::Array(operations)) if response["patchType"] == "JSONPatch" => operations,
        _ => return Err(failed("sent something other than a JSON patch")),
    };
    if object.is_null() {
        return Err(failed("attempted to modify the object, which is not supported for this operation"));
    }
    patch::json(&mut object, operations).map_err(|_| failed("sent a patch that does not apply"))?;
    convert(write, &version, write.resource, object).map(Some)
}
