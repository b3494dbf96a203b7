//! From the bytes of a request to an object of the right kind, in canonical form and with its defaults.

use serde_json::Value;
use towtank_machinery::hooks::Operation;
use towtank_machinery::json::text;

use super::parse::{self, Parsed};
use super::{Target, metadata_mut, options};
use crate::context::Context;
use crate::error::{ApiError, ApiResult};
use crate::request::Request;
use crate::resource::Resource;
use crate::schema::{self, Schema};
use crate::{admission, protobuf};

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// Prunes or decodes an object of the resource's own kind, and defaults it. Gives the paths of the fields that it dropped.
pub fn normalise(resource: &Resource, object: &mut Value) -> Result<Vec<String>, String> {
    if let Some(kind) = &resource.definition {
        return kind.normalise(object);
    }
    let unknown = decode_builtin(&resource.api_version(), &resource.kind, object)?;
    resource.strategy.default(object);
    Ok(unknown)
}

/// Does the same for the body of `target`, which for some subresources is of another kind.
pub fn normalise_body(target: Target<'_>, object: &mut Value) -> Result<Vec<String>, String> {
    match target.resource.subresource(target.subresource).and_then(|subresource| subresource.kind) {
        Some(_) => {
            let (api_version, kind) = target.resource.body_type(target.subresource);
            decode_builtin(&api_version, kind, object)
        }
        None => normalise(target.resource, object),
    }
}

fn decode_builtin(api_version: &str, kind: &str, object: &mut Value) -> Result<Vec<String>, String> {
    if !object.is_object() {
        return Err(format!("json: cannot unmarshal {} into Go value of type {kind}", type_name(object)));
    }
    let schema = Schema::builtin(api_version, kind).unwrap_or(Schema::any());
    let unknown = schema::decode(schema, object).map_err(|error| error.0)?;
    for (key, value) in [("apiVersion", api_version), ("kind", kind)] {
        if object[key] != value {
            object[key] = value.into();
        }
    }
    metadata_mut(object);
    Ok(unknown)
}

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "bool",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// Reads the body in whichever encoding it has.
pub fn parse(request: &Request<'_>, accepts_protobuf: bool) -> ApiResult<Parsed> {
    let parsed = match request.content_type() {
        "" | "application/json" => {
            parse::json(request.body).map_err(|why| format!("couldn't get version/kind; json parse error: {why}"))
        }
        "application/yaml" => parse::yaml(request.body),
        PROTOBUF if accepts_protobuf => {
            protobuf::decode(request.body).map(|value| Parsed { value, problems: Vec::new() })
        }
        _ => {
            let known = ["application/json", "application/yaml", PROTOBUF];
            return Err(unsupported_media_type(&known[..if accepts_protobuf { 3 } else { 2 }]));
        }
    };
    parsed.map_err(ApiError::bad_request)
}

pub fn unsupported_media_type(accepted: &[&str]) -> ApiError {
    let message = "the body of the request was in an unknown format - accepted media types include";
    ApiError::new(415, "UnsupportedMediaType", format!("{message}: {}", accepted.join(", ")))
}

/// The object in a POST or PUT.
pub fn object(cx: &Context<'_>, request: &Request<'_>, target: Target<'_>) -> ApiResult<Value> {
    options::validate(request)?;
    let is_custom = target.resource.custom && target.subresource != "scale";
    let Parsed { value: mut object, problems } = parse(request, !is_custom)?;
    let (api_version, kind) = target.resource.body_type(target.subresource);
    if let Some(error) = wrong_type(&object, &api_version, kind, is_custom) {
        return Err(ApiError::bad_request(error));
    }
    let refuse = |why: String| {
        let version = api_version.rsplit('/').next().unwrap_or_default();
        ApiError::bad_request(format!("{kind} in version {version:?} cannot be handled as a {kind}: {why}"))
    };
    let unknown = normalise_body(target, &mut object).map_err(refuse)?;
    report(cx, request, problems, &unknown).map_err(refuse)?;
    Ok(object)
}

/// A built-in kind may leave its type to the URL.
pub fn wrong_type(object: &Value, api_version: &str, kind: &str, is_custom: bool) -> Option<String> {
    let (sent_version, sent_kind) = (text(&object["apiVersion"]), text(&object["kind"]));
    let old_eviction = kind == "Eviction" && sent_version == "policy/v1beta1";
    if is_custom && sent_kind.is_empty() {
        Some(format!("Object 'Kind' is missing in '{object}'"))
    } else if sent_version != api_version && (is_custom || !sent_version.is_empty()) && !old_eviction {
        Some(format!(
            "the API version in the data ({sent_version}) does not match the expected API version ({api_version})"
        ))
    } else if !is_custom && !sent_kind.is_empty() && sent_kind != kind {
        let version = api_version.rsplit('/').next().unwrap_or_default();
        Some(format!("{sent_kind} in version {version:?} cannot be handled as a {kind}: unknown conversion"))
    } else {
        None
    }
}

/// Warns of repeated and unknown fields, or refuses them, as `fieldValidation` asks.
pub fn report(
    cx: &Context<'_>,
    request: &Request<'_>,
    mut problems: Vec<String>,
    unknown: &[String],
) -> Result<(), String> {
    problems.extend(unknown.iter().map(|path| format!("unknown field {path:?}")));
    match request.query.text("fieldValidation") {
        "Strict" if !problems.is_empty() => return Err(format!("strict decoding error: {}", problems.join(", "))),
        "Ignore" => {}
        _ => problems.into_iter().for_each(|problem| cx.warn(problem)),
    }
    Ok(())
}

/// Puts the object in the namespace of the URL, and checks that it has any name that the URL gives.
pub fn place(target: Target<'_>, object: &mut Value) -> ApiResult<()> {
    let metadata = metadata_mut(object);
    let field = |key| metadata.get(key).map_or("", text);
    let (name, namespace) = (field("name"), field("namespace"));
    if !target.name.is_empty() && name != target.name {
        let url = target.name;
        return Err(ApiError::bad_request(if name.is_empty() {
            format!("the name of the object ({url} based on URL) was undeterminable: name must be provided")
        } else {
            format!("the name of the object ({name}) does not match the name on the URL ({url})")
        }));
    }
    if target.namespace.is_empty() {
        metadata.remove("namespace");
    } else if namespace.is_empty() {
        metadata.insert("namespace".into(), target.namespace.into());
    } else if namespace != target.namespace {
        let message = "the namespace of the provided object does not match the namespace sent on the request";
        return Err(ApiError::bad_request(message));
    }
    Ok(())
}

/// The admitted body of a POST that stores no object of its own: a Binding, an Eviction, a review.
pub fn call_body(cx: &Context<'_>, request: &Request<'_>, target: Target<'_>) -> ApiResult<Value> {
    let mut body = object(cx, request, target)?;
    place(Target { name: "", ..target }, &mut body)?;
    let write = target.write(cx, target.resource, Operation::Create, None);
    admission::extensions(&write, &mut body)?;
    Ok(body)
}
