//! The PATCH verb, in its four encodings.

use std::sync::Arc;

use towtank_machinery::json::{self, Value, text};

use super::options::APPLY;
use super::parse::{self, Parsed};
use super::update::{may_create, update};
use super::{Target, body, create, metadata_mut, options};
use crate::context::Context;
use crate::crd::built_in;
use crate::error::{ApiError, ApiResult, FieldError};
use crate::request::Request;
use crate::store::Stored;
use crate::{apply, patch};

const JSON_PATCH: &str = "application/json-patch+json";
const MERGE: &str = "application/merge-patch+json";
const STRATEGIC: &str = "application/strategic-merge-patch+json";

pub fn patch(cx: &Context<'_>, request: &Request<'_>, target: Target<'_>) -> ApiResult<(u16, Arc<Stored>)> {
    check(request, target)?;
    let mut current = target.current(cx)?;
    let object = match &current {
        _ if request.content_type() == APPLY => {
            if current.is_none() && !target.subresource.is_empty() {
                return Err(target.not_found());
            }
            let configuration = configuration(request, target)?;
            let is_whole_crd = target.subresource.is_empty() && !configuration["spec"]["versions"].is_null();
            current.take_if(|current| is_whole_crd && built_in::gives_way(target.resource, &current.stored));
            applied(cx, request, target, current.as_ref().map(|current| &current.served), configuration)?
        }
        Some(current) => {
            let mut object = patched(cx, request, target, &current.served)?;
            apply::track_update(cx, target, &current.served, &mut object);
            object
        }
        None => return Err(target.not_found()),
    };
    match current {
        Some(current) => Ok((200, update(cx, target, &current, object)?)),
        None => Ok((201, create_applied(cx, request, target, object)?)),
    }
}

pub fn check(request: &Request<'_>, target: Target<'_>) -> ApiResult<()> {
    let all = [JSON_PATCH, MERGE, APPLY, STRATEGIC];
    let accepted = &all[..if target.resource.custom { 3 } else { 4 }];
    if !accepted.contains(&request.content_type()) {
        return Err(body::unsupported_media_type(accepted));
    }
    options::validate(request)
}

/// What a JSON, merge or strategic patch makes of `live`, normalised and placed.
pub fn patched(cx: &Context<'_>, request: &Request<'_>, target: Target<'_>, live: &Value) -> ApiResult<Value> {
    let malformed = |why| ApiError::bad_request(format!("error decoding patch: {why}"));
    let Parsed { value: changes, problems } = parse::json_body(request).map_err(malformed)?;
    let mut object = live.clone();
    match (request.content_type(), changes) {
        (JSON_PATCH, Value::Array(operations)) => patch::json(&mut object, operations)?,
        (MERGE, changes @ Value::Object(_)) => json::merge(&mut object, changes),
        (STRATEGIC, Value::Object(changes)) => {
            patch::strategic(&mut object, changes, target.resource.body_schema(target.subresource))?;
        }
        (JSON_PATCH, _) => return Err(malformed("a JSON patch must be a list of operations".into())),
        _ => return Err(malformed("a merge patch must be an object".into())),
    }
    let refuse = |why: String| {
        let error = FieldError::invalid(
            "patch",
            request.sent().map_or_else(|| String::from_utf8_lossy(request.body).into(), Value::to_string),
            why,
        );
        ApiError::invalid("", "", "", vec![error])
    };
    let (api_version, kind) = target.resource.body_type(target.subresource);
    if let Some(why) = body::wrong_type(&object, &api_version, kind, target.resource.custom) {
        return Err(refuse(why));
    }
    let unknown = body::normalise_body(target, &mut object, live).map_err(refuse)?;
    body::report(cx, request, problems, &unknown).map_err(refuse)?;
    body::place(target, &mut object)?;
    Ok(object)
}

/// The body of an apply.
pub fn configuration(request: &Request<'_>, target: Target<'_>) -> ApiResult<Value> {
    let malformed = |why| ApiError::bad_request(format!("error decoding YAML: {why}"));
    let parsed = if request.sent().is_some() { parse::json_body(request) } else { parse::yaml(request.body) };
    let Parsed { value: configuration, problems } = parsed.map_err(malformed)?;
    if !problems.is_empty() && request.query.text("fieldValidation") == "Strict" {
        return Err(ApiError::bad_request(format!("error strict decoding YAML: {}", problems.join(", "))));
    }
    let (api_version, kind) = target.resource.body_type(target.subresource);
    let (sent_version, sent_kind) = (text(&configuration["apiVersion"]), text(&configuration["kind"]));
    if sent_version != api_version || sent_kind != kind {
        let group = if sent_version.contains('/') { "" } else { "/" };
        return Err(ApiError::bad_request(format!("invalid object type: {group}{sent_version}, Kind={sent_kind}")));
    }
    if !configuration["metadata"]["managedFields"].is_null() {
        return Err(ApiError::bad_request("metadata.managedFields must be nil"));
    }
    Ok(configuration)
}

/// What an apply makes of `live`, normalised and placed. `configuration` has the shape of the object itself.
pub fn applied(
    cx: &Context<'_>,
    request: &Request<'_>,
    target: Target<'_>,
    live: Option<&Value>,
    configuration: Value,
) -> ApiResult<Value> {
    let force = request.query.flag("force") == Some(true);
    let mut object = apply::apply(cx, target, live, configuration, force)?;
    body::normalise(target.resource, &mut object)
        .map_err(|why| ApiError::unclassified(format!("failed to convert new object to proper version: {why}")))?;
    body::place(target, &mut object)?;
    Ok(object)
}

fn create_applied(
    cx: &Context<'_>,
    request: &Request<'_>,
    target: Target<'_>,
    mut object: Value,
) -> ApiResult<Arc<Stored>> {
    if let Some(uid) = object["metadata"]["uid"].as_str() {
        let why = format!("uid mismatch: the provided object specified uid {uid}, and no existing object was found");
        return Err(ApiError::conflict(target.resource, target.name, why));
    }
    may_create(cx, request)?;
    metadata_mut(&mut object).remove("resourceVersion");
    create::insert(cx, target, object)
}
