//! Calls the webhooks that users configure.
//!
//! Upstream: the two dispatchers in `pkg/admission/plugin/webhook` of `k8s.io/apiserver`.

use std::collections::BTreeSet;
use std::sync::Arc;

use towtank_machinery::json::{Value, items, json, text};

use super::{convert, matching, policy, renormalise, simulated, verdict};
use crate::calls::{Endpoint, spoken_version};
use crate::error::{ApiError, ApiResult};
use crate::patch;
use crate::resource::Resource;
use crate::strategy::Write;

pub(super) const MUTATING: &str = "mutatingwebhookconfigurations.admissionregistration.k8s.io";
pub(super) const VALIDATING: &str = "validatingwebhookconfigurations.admissionregistration.k8s.io";
const DEFAULT_TIMEOUT_SECONDS: u64 = 10;

/// A webhook that has let a request through, or has failed and may.
struct Consent {
    /// The version that it saw.
    version: Arc<Resource>,
    sent: Value,
    patch: Vec<Value>,
}

/// Which mutating webhooks get a second look.
#[derive(Default)]
pub struct Reinvocation {
    /// Those that ask for one, and have seen the object as it is now.
    content: BTreeSet<String>,
    due: BTreeSet<String>,
    /// Whether the object has changed, so that there is a second round.
    pub is_needed: bool,
}

impl Reinvocation {
    pub fn note_change(&mut self) {
        self.due.append(&mut self.content);
        self.is_needed = true;
    }
}

/// One round. The first calls them all.
pub fn mutate(write: &Write<'_>, object: &mut Value, again: &mut Reinvocation) -> ApiResult<()> {
    let is_second_round = again.is_needed;
    for (id, webhook) in webhooks(write, "MutatingAdmissionWebhook", MUTATING) {
        if is_second_round && !again.due.contains(&id) {
            continue;
        }
        let caller = format!("{id} {is_second_round}");
        let Some(consent) = consult(write, &webhook, &caller, object, true)? else { continue };
        if !consent.patch.is_empty() {
            let patched = patched(write, &webhook, consent)?;
            if patched != *object {
                *object = patched;
                again.note_change();
            }
        }
        if webhook["reinvocationPolicy"] == "IfNeeded" {
            again.content.insert(id);
        }
    }
    Ok(())
}

/// Upstream calls them side by side, so each is called and gives its warnings, even if another refuses.
pub fn validate(write: &Write<'_>, object: &Value) -> ApiResult<()> {
    let mut outcome = Ok(());
    for (id, webhook) in webhooks(write, "ValidatingAdmissionWebhook", VALIDATING) {
        outcome = outcome.and(consult(write, &webhook, &id, object, false).map(drop));
    }
    outcome
}

/// No webhook sees its own configuration, so a broken one can always be removed.
fn webhooks(write: &Write<'_>, plugin: &str, storage: &str) -> Vec<(String, Value)> {
    if write.resource.group == "admissionregistration.k8s.io" || !write.cx.options.runs(plugin) {
        return Vec::new();
    }
    let mut all = Vec::new();
    for configuration in write.cx.list(storage, "") {
        let id = |webhook: &Value| format!("{}/{}", text(&configuration["metadata"]["name"]), text(&webhook["name"]));
        all.extend(items(&configuration["webhooks"]).iter().map(|webhook| (id(webhook), webhook.clone())));
    }
    all
}

/// `None` if the webhook does not apply.
fn consult(
    write: &Write<'_>,
    webhook: &Value,
    caller: &str,
    object: &Value,
    mutates: bool,
) -> ApiResult<Option<Consent>> {
    let version = matching::version(write, &webhook["matchPolicy"], items(&webhook["rules"]), object);
    let Some(version) = version.filter(|_| matching::selects(write, webhook, object)) else {
        return Ok(None);
    };
    let (name, may_fail) = (text(&webhook["name"]), webhook["failurePolicy"] == "Ignore");
    let request = matching::request(write, &version, object)?;
    match policy::conditions_hold(write, &request, &webhook["matchConditions"]) {
        Ok(true) => {}
        Err(why) if !may_fail => return Err(ApiError::forbidden(write.resource, text(&request["name"]), why)),
        _ => return Ok(None),
    }
    if write.cx.dry_run && matches!(text(&webhook["sideEffects"]), "Some" | "Unknown") {
        return Err(ApiError::bad_request(format!("admission webhook {name:?} does not support dry run")));
    }
    let spoken = spoken_version(&webhook["admissionReviewVersions"]);
    let timeout = webhook["timeoutSeconds"].as_u64().unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    let endpoint = Endpoint::new(&webhook["clientConfig"], timeout);
    if !may_fail && simulated::consents(write.cx, webhook, &endpoint) {
        return Ok(None);
    }
    let sent = request["object"].clone();
    let review =
        json!({"kind": "AdmissionReview", "apiVersion": format!("admission.k8s.io/{spoken}"), "request": request});
    let reply = write.cx.calls.review(&endpoint, caller, review)?;
    let reply = reply.map_err(|why| format!("failed to call webhook: {why}"));
    let patch = match reply.and_then(|reply| verdict::read(name, &reply, spoken, mutates)) {
        Ok(verdict) => {
            verdict.warnings.into_iter().for_each(|warning| write.cx.warn(warning));
            verdict.outcome?
        }
        Err(_) if may_fail => Vec::new(),
        Err(why) => return Err(ApiError::internal(format!("failed calling webhook {name:?}: {why}"))),
    };
    Ok(Some(Consent { version, sent, patch }))
}

fn patched(write: &Write<'_>, webhook: &Value, consent: Consent) -> ApiResult<Value> {
    let Consent { version, sent: mut object, patch } = consent;
    let failed = |why: &str| ApiError::internal(format!("admission webhook {} {why}", webhook["name"]));
    if object.is_null() {
        return Err(failed("attempted to modify the object, which is not supported for this operation"));
    }
    patch::json(&mut object, patch.into()).map_err(|_| failed("sent a patch that does not apply"))?;
    let mut object = convert(write, &version, write.resource, object)?;
    renormalise(write, &mut object, &Value::Null)?;
    Ok(object)
}
