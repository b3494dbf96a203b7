//! The `scale` subresource: a small object that stands for the replica count of a larger one.

use towtank_machinery::hooks::Operation;
use towtank_machinery::json::{self, Map, Value, json};
use towtank_machinery::labels::LabelSelector;

use super::options::APPLY;
use super::update::{check_uid, update};
use super::{Target, body, copy_field, patch};
use crate::context::Context;
use crate::error::{ApiError, ApiResult, FieldError};
use crate::request::Request;
use crate::resource::ScalePaths;
use crate::{admission, apply, read};

pub fn scale(cx: &Context<'_>, request: &Request<'_>, target: Target<'_>) -> ApiResult<Value> {
    let paths = target.resource.scale.as_ref().ok_or_else(ApiError::unknown_path)?;
    let current = target.current(cx)?.ok_or_else(|| target.not_found())?;
    let (live, old) = (&current.served, scale_of(&current.served, paths));
    let (mut scale, mut applied) = (old.clone(), None);
    match request.attributes.verb {
        "get" if live.pointer(&paths.spec_replicas).is_none() && target.resource.custom => {
            let path = paths.spec_replicas.replace('/', ".");
            return Err(ApiError::internal(format!("the spec replicas field {path:?} does not exist")));
        }
        "get" => return Ok(old),
        "update" => {
            scale = body::object(cx, request, target)?;
            body::place(target, &mut scale)?;
            check_uid(target, &scale, live)?;
        }
        _ if request.content_type() == APPLY => {
            patch::check(request, target)?;
            let sent = patch::configuration(request, target)?;
            let mut configuration = json!({"apiVersion": live["apiVersion"], "kind": live["kind"], "metadata": {}});
            if let Some(replicas) = sent["spec"].get("replicas") {
                set(&mut configuration, &paths.spec_replicas, replicas.clone());
            }
            let object = patch::applied(cx, request, target, Some(live), configuration)?;
            scale = scale_of(&object, paths);
            if let Some(version) = sent["metadata"].get("resourceVersion") {
                scale["metadata"]["resourceVersion"] = version.clone();
            }
            applied = Some(object);
        }
        _ => {
            patch::check(request, target)?;
            scale = patch::patched(cx, request, target, &scale)?;
        }
    }
    admission::extensions(&target.write(cx, target.resource, Operation::Update, Some(&old)), &mut scale)?;
    let replicas = scale["spec"]["replicas"].as_i64().unwrap_or(0);
    if replicas < 0 && !target.resource.custom {
        let error = FieldError::invalid("spec.replicas", replicas, "must be greater than or equal to 0");
        return Err(ApiError::invalid("autoscaling", "Scale", target.name, vec![error]));
    }
    let is_applied = applied.is_some();
    let mut object = applied.unwrap_or_else(|| live.clone());
    set(&mut object, &paths.spec_replicas, replicas.into());
    if !is_applied {
        apply::track_update(cx, target, live, &mut object);
    }
    if scale["metadata"].get("resourceVersion").is_some() {
        copy_field(&mut object["metadata"], &scale["metadata"], "resourceVersion");
    }
    let stored = update(cx, target, &current, object)?;
    Ok(scale_of(&read::served(cx.calls, target.resource, &stored)?, paths))
}

fn scale_of(object: &Value, paths: &ScalePaths) -> Value {
    let count = |pointer| object.pointer(pointer).and_then(Value::as_i64).unwrap_or(0);
    let is_shown = |key: &str| matches!(key, "name" | "namespace" | "uid" | "resourceVersion" | "creationTimestamp");
    let fields = object["metadata"].as_object().into_iter().flatten().filter(|(key, _)| is_shown(key));
    let metadata: Map = fields.map(|(key, value)| (key.clone(), value.clone())).collect();
    let spec = match count(&paths.spec_replicas) {
        0 => json!({}),
        replicas => json!({"replicas": replicas}),
    };
    let (replicas, selector) =
        (count(&paths.status_replicas), paths.selector.as_ref().and_then(|at| object.pointer(at)));
    let status = match selector.map(selector_text).filter(|selector| !selector.is_empty()) {
        Some(selector) => json!({"replicas": replicas, "selector": selector}),
        None => json!({"replicas": replicas}),
    };
    json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": metadata, "spec": spec, "status": status})
}

fn selector_text(selector: &Value) -> String {
    let selector = match selector {
        Value::String(text) => return text.to_string(),
        Value::Object(plain) if plain.values().all(Value::is_string) => {
            json::from_value(selector).map(LabelSelector::of)
        }
        _ => json::from_value(selector),
    };
    towtank_machinery::selector::format(&selector.unwrap_or_default())
}

fn set(object: &mut Value, pointer: &str, value: Value) {
    let steps: Vec<&str> = pointer.split('/').skip(1).collect();
    if let Some((last, parents)) = steps.split_last() {
        json::object_at(object, parents).insert((*last).into(), value);
    }
}
