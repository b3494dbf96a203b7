//! The admission chain: built-in plugins and policies, then the hooks of the installed systems, then users' webhooks.

mod hooks;
mod matching;
mod pod_security;
mod policy;
mod webhooks;

use towtank_machinery::hooks::Operation;
use towtank_machinery::json::Value;

pub use self::hooks::Hooks;
use crate::error::{ApiError, ApiResult};
use crate::kinds;
use crate::resource::Resource;
use crate::strategy::Write;

pub fn mutate(write: &Write<'_>, object: &mut Value) -> ApiResult<()> {
    kinds::admit(write, object)?;
    if let Some(before) = hooks::mutate(write, object)? {
        write.inherits_labels.set(false);
        renormalise(write, object, &before)?;
    }
    // When a webhook changes the object, the built-in plugins and the webhooks that ask for it get a second look.
    let again = webhooks::mutate(write, object, None)?;
    if let Some(again) = again {
        kinds::admit(write, object)?;
        webhooks::mutate(write, object, Some(&again))?;
    }
    Ok(())
}

/// For a deletion, `object` is the stored one.
pub fn validate(write: &Write<'_>, object: &Value) -> ApiResult<()> {
    let is_deletion = write.operation == Operation::Delete;
    if !is_deletion {
        pod_security::validate(write, object)?;
    }
    kinds::admit_validated(write, object)?;
    if is_deletion {
        webhooks::mutate(write, &mut Value::Null, None)?;
    }
    let sent = if is_deletion { &Value::Null } else { object };
    policy::validate(write, sent)?;
    hooks::validate(write, object)?;
    webhooks::validate(write, sent)
}

/// Policies, hooks and webhooks alone, for a body that is not stored: a Scale, a Binding, an Eviction.
pub fn extensions(write: &Write<'_>, body: &mut Value) -> ApiResult<()> {
    hooks::mutate(write, body)?;
    webhooks::mutate(write, body, None)?;
    policy::validate(write, body)?;
    hooks::validate(write, body)?;
    webhooks::validate(write, body)
}

fn has_foreign_body(write: &Write<'_>) -> bool {
    write.resource.subresource(write.subresource).is_some_and(|subresource| subresource.kind.is_some())
}

fn renormalise(write: &Write<'_>, object: &mut Value, settled: &Value) -> ApiResult<()> {
    if !has_foreign_body(write) {
        crate::write::normalise_changes(write.resource, object, settled).map_err(ApiError::internal)?;
    }
    Ok(())
}

/// Between two versions of one resource.
fn convert(write: &Write<'_>, from: &Resource, to: &Resource, object: Value) -> ApiResult<Value> {
    if object.is_null() || has_foreign_body(write) || (&from.group, &from.version) == (&to.group, &to.version) {
        return Ok(object);
    }
    match &to.definition {
        Some(kind) => Ok(kind.convert(write.cx.calls, vec![object])?.remove(0)),
        None => Ok(to.strategy.to_served(from.strategy.to_stored(object))),
    }
}

fn denied(webhook: &str, code: u16, message: &str) -> ApiError {
    let why = if message.is_empty() { " without explanation".into() } else { format!(": {message}") };
    ApiError::with_code(code.max(400), format!("admission webhook {webhook:?} denied the request{why}"))
}
