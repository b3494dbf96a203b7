//! Replacement, which is also where every patch ends.

use std::sync::Arc;

use towtank_machinery::hooks::Operation;
use towtank_machinery::json::{self, Value, items, text};

use super::{Current, Target, body, commit, copy_field, create, metadata, metadata_mut, remove, unstored, validate};
use crate::context::{Attributes, Context};
use crate::error::{ApiError, ApiResult, FieldError};
use crate::request::Request;
use crate::resource::Resource;
use crate::store::Stored;
use crate::strategy::Write;
use crate::{admission, apply, auth};

pub fn put(cx: &Context<'_>, request: &Request<'_>, target: Target<'_>) -> ApiResult<(u16, Arc<Stored>)> {
    let mut object = body::object(cx, request, target)?;
    body::place(target, &mut object)?;
    let Some(current) = target.current(cx)? else {
        if !target.resource.create_on_update || !target.subresource.is_empty() {
            return Err(target.not_found());
        }
        check_uid(target, &object, &Value::Null)?;
        may_create(cx, request)?;
        metadata_mut(&mut object).remove("resourceVersion");
        return Ok((201, create(cx, target, object)?));
    };
    check_uid(target, &object, &current.served)?;
    apply::track_update(cx, target, &current.served, &mut object);
    Ok((200, update(cx, target, &current, object)?))
}

/// A PUT or an apply that creates needs the right to create, too.
pub fn may_create(cx: &Context<'_>, request: &Request<'_>) -> ApiResult<()> {
    auth::authorize(cx, &Attributes { verb: "create", ..request.attributes })
}

/// In a PUT, a UID is a precondition.
pub fn check_uid(target: Target<'_>, object: &Value, old: &Value) -> ApiResult<()> {
    let (wanted, actual) = (text(&object["metadata"]["uid"]), text(&old["metadata"]["uid"]));
    if wanted.is_empty() || wanted == actual {
        return Ok(());
    }
    let key = crate::store::key(target.namespace, target.name);
    let why = format!(
        "StorageError: invalid object, Code: 4, Key: /registry/{}/{key}, ResourceVersion: 0, AdditionalErrorMsg: \
         Precondition failed: UID in precondition: {wanted}, UID in object meta: {actual}",
        target.resource.plural
    );
    Err(ApiError::conflict(target.resource, target.name, why))
}

/// `object` is normalised and placed, and its `managedFields` are worked out.
pub fn update(cx: &Context<'_>, target: Target<'_>, current: &Current, object: Value) -> ApiResult<Arc<Stored>> {
    check_version(target, &object, &current.stored)?;
    let (rules, old) = (target.rules(cx), current.for_rules(target));
    let mut object = target.resource.strategy.to_stored(object);
    // Admission has seen the Scale, and does not see its owner.
    let admits = target.subresource != "scale";
    let target = if admits { target } else { Target { subresource: "", ..target } };
    let write = target.write(cx, &rules, Operation::Update, Some(&old));
    if admits {
        admission::mutate(&write, &mut object)?;
    }
    metadata::drop_repeated_owners(cx, &mut object);
    prepare(&write, &mut object, &old)?;
    validate(&write, &object)?;
    if admits {
        admission::validate(&write, &object)?;
    }
    if is_released(&rules, &object, &old) {
        if let Some(kind) = &rules.definition {
            object = kind.to_storage(cx.calls, object)?;
        }
        remove(cx, &rules, &current.stored);
        return Ok(unstored(&rules, object, Some(&current.stored)));
    }
    commit(cx, &rules, object, Some(&current.stored))
}

fn check_version(target: Target<'_>, object: &Value, stored: &Stored) -> ApiResult<()> {
    let resource = target.resource;
    let sent = text(&object["metadata"]["resourceVersion"]);
    let malformed = |_| ApiError::unclassified(format!("strconv.ParseUint: parsing {sent:?}: invalid syntax"));
    match if sent.is_empty() { 0 } else { sent.parse().map_err(malformed)? } {
        0 if resource.unconditional_update => Ok(()),
        0 => {
            let error = FieldError::invalid("metadata.resourceVersion", 0, "must be specified for an update");
            Err(ApiError::invalid(&resource.group, &resource.plural, target.name, vec![error]))
        }
        version if version == stored.version => Ok(()),
        _ => {
            let why = "the object has been modified; please apply your changes to the latest version and try again";
            Err(ApiError::conflict(resource, target.name, why))
        }
    }
}

fn prepare(write: &Write<'_>, object: &mut Value, old: &Value) -> ApiResult<()> {
    let old_metadata = &old["metadata"];
    if !object["metadata"].is_copy_of(old_metadata) {
        keep_server_fields(&mut object["metadata"], old_metadata);
    }
    let rules = write.resource;
    match write.subresource {
        "" | "finalize" if rules.has_status() => copy_field(object, old, "status"),
        "status" => copy_field(object, old, "spec"),
        _ => {}
    }
    rules.strategy.prepare(write, object)?;
    if rules.has_generation && write.subresource != "status" && rules.strategy.raises_generation(object, old) {
        object["metadata"]["generation"] = (old_metadata["generation"].as_i64().unwrap_or(0) + 1).into();
    }
    Ok(())
}

fn keep_server_fields(metadata: &mut Value, old_metadata: &Value) {
    let sent = metadata.clone();
    for (key, value) in json::changes(old_metadata, &sent) {
        let is_kept = match key {
            "generation" | "creationTimestamp" | "resourceVersion" | "selfLink" => true,
            "uid" => text(value).is_empty(),
            "deletionTimestamp" => !old_metadata[key].is_null(),
            "deletionGracePeriodSeconds" => value.is_null(),
            _ => false,
        };
        if is_kept {
            copy_field(metadata, old_metadata, key);
        }
    }
}

/// Whether this write takes away the last thing that kept a deleted object.
fn is_released(rules: &Resource, object: &Value, old: &Value) -> bool {
    !old["metadata"]["deletionTimestamp"].is_null()
        && old["metadata"]["deletionGracePeriodSeconds"].as_i64().unwrap_or(0) == 0
        && items(&object["metadata"]["finalizers"]).is_empty()
        && !rules.strategy.holds_deletion(object)
}
