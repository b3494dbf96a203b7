//! The admission chain: built-in plugins and policies, then the hooks of the installed systems, then users' webhooks.

mod hooks;
mod matching;
mod pod_security;
mod policy;
mod simulated;
mod verdict;
mod webhooks;

use towtank_machinery::hooks::Operation;
use towtank_machinery::json::Value;

pub use self::hooks::Hooks;
use self::webhooks::Reinvocation;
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
    mutate_by_webhooks(write, object, kinds::admit)
}

/// When a webhook changes the object, the built-in `plugins` and the webhooks that ask for it get a second look.
fn mutate_by_webhooks(
    write: &Write<'_>,
    object: &mut Value,
    plugins: fn(&Write<'_>, &mut Value) -> ApiResult<()>,
) -> ApiResult<()> {
    let mut again = Reinvocation::default();
    webhooks::mutate(write, object, &mut again)?;
    if !again.is_needed {
        return Ok(());
    }
    let before = object.clone();
    plugins(write, object)?;
    if *object != before {
        again.note_change();
    }
    webhooks::mutate(write, object, &mut again)
}

/// For a deletion, `object` is the stored one.
pub fn validate(write: &Write<'_>, object: &Value) -> ApiResult<()> {
    let is_deletion = write.operation == Operation::Delete;
    if !is_deletion && write.cx.options.runs("PodSecurity") {
        pod_security::validate(write, object)?;
    }
    kinds::admit_validated(write, object)?;
    if is_deletion {
        webhooks::mutate(write, &mut Value::Null, &mut Reinvocation::default())?;
    }
    let sent = if is_deletion { &Value::Null } else { object };
    policy::validate(write, sent)?;
    hooks::validate(write, object)?;
    webhooks::validate(write, sent)
}

/// Policies, hooks and webhooks alone, for a body that is not stored: a Scale, a Binding, an Eviction.
pub fn extensions(write: &Write<'_>, body: &mut Value) -> ApiResult<()> {
    hooks::mutate(write, body)?;
    mutate_by_webhooks(write, body, |_, _| Ok(()))?;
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
