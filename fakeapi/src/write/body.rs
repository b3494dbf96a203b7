//! From the bytes of a request to an object of the right kind, in canonical form and with its defaults.

use towtank_machinery::hooks::Operation;
use towtank_machinery::json::{Value, json, text};

use super::parse::{self, Parsed};
use super::{Target, metadata_mut, options};
use crate::context::Context;
use crate::error::{ApiError, ApiResult};
use crate::request::Request;
use crate::resource::Resource;
use crate::schema::{self, Schema};
use crate::{admission, protobuf};

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const MAX_ORDERED_FIELDS: usize = 100;

/// Prunes or decodes an object of the resource's own kind, and defaults it. Gives the paths of the fields that it dropped.
pub fn normalise(resource: &Resource, object: &mut Value) -> Result<Vec<String>, String> {
    normalise_changes(resource, object, &Value::Null)
}

/// Skips what the object shares with an earlier state that was `settled`: normalised already.
pub fn normalise_changes(resource: &Resource, object: &mut Value, settled: &Value) -> Result<Vec<String>, String> {
    if let Some(kind) = &resource.definition {
        return kind.normalise(object, settled);
    }
    let unknown = decode_builtin(resource, "", object, settled)?;
    let spec = &settled["spec"];
    if spec.is_null() || !object["spec"].is_copy_of(spec) {
        resource.strategy.default(object);
        // Defaulting copies what it visits, and every cache would read the copy afresh whenever the replicas change.
        if let Some(template) = spec.get("template").filter(|template| **template == object["spec"]["template"]) {
            object["spec"]["template"] = template.clone();
        }
    } else {
        resource.strategy.default_besides_spec(object);
    }
    Ok(unknown)
}

/// Does the same for the body of `target`, which for some subresources is of another kind.
pub fn normalise_body(target: Target<'_>, object: &mut Value, settled: &Value) -> Result<Vec<String>, String> {
    // Decoding would drop the empty list, which like a list of one empty entry clears the managers.
    if !target.name.is_empty() && object["metadata"]["managedFields"].as_array().is_some_and(Vec::is_empty) {
        object["metadata"]["managedFields"] = json!([{}]);
    }
    match target.resource.subresource(target.subresource).and_then(|subresource| subresource.kind) {
        Some(_) => decode_builtin(target.resource, target.subresource, object, &Value::Null),
        None => normalise_changes(target.resource, object, settled),
    }
}

fn decode_builtin(
    resource: &Resource,
    subresource: &str,
    object: &mut Value,
    settled: &Value,
) -> Result<Vec<String>, String> {
    if object.is_null() {
        metadata_mut(object);
    } else if !object.is_object() {
        return Err("the body is not an object".into());
    }
    let unknown =
        schema::decode_changes(resource.body_schema(subresource), object, settled).map_err(|error| error.0)?;
    let (api_version, kind) = resource.body_type(subresource);
    for (key, value) in [("apiVersion", api_version.as_str()), ("kind", kind)] {
        if object[key] != value {
            object[key] = value.into();
        }
    }
    metadata_mut(object);
    Ok(unknown)
}

/// Reads the body in whichever encoding it has.
pub fn parse(request: &Request<'_>, accepts_protobuf: bool) -> ApiResult<Parsed> {
    let parsed = match request.content_type() {
        "" | "application/json" => {
            parse::json_body(request).map_err(|why| format!("couldn't get version/kind; json parse error: {why}"))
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
    let mut unknown = normalise_body(target, &mut object, &Value::Null).map_err(refuse)?;
    if !is_custom && unknown.len() <= MAX_ORDERED_FIELDS {
        unknown.sort_by_cached_key(|path| position(request.body, path));
    }
    report(cx, request, problems, &unknown).map_err(refuse)?;
    Ok(object)
}

/// Near enough where a field is written to report fields in the body's order, as Go's decoder does.
fn position(body: &[u8], path: &str) -> usize {
    let keys = path.split('.').filter_map(|step| step.split('[').next());
    keys.fold(0, |from, key| from + memchr::memmem::find(&body[from..], format!("{key:?}").as_bytes()).unwrap_or(0))
}

/// A built-in kind may leave its type to the URL. A custom kind's wrong `kind` is left to validation.
pub fn wrong_type(object: &Value, api_version: &str, kind: &str, is_custom: bool) -> Option<String> {
    let (sent_version, sent_kind) = (text(&object["apiVersion"]), text(&object["kind"]));
    if is_custom && sent_kind.is_empty() {
        return Some(format!("the object provided is unrecognized (must be of type {kind}): Object 'Kind' is missing"));
    }
    if is_custom {
        let why = "does not match the expected API version";
        return (sent_version != api_version)
            .then(|| format!("the API version in the data ({sent_version}) {why} ({api_version})"));
    }
    let sent_version = if sent_version.is_empty() { api_version } else { sent_version };
    let sent_kind = if sent_kind.is_empty() { kind } else { sent_kind };
    if sent_kind == kind && (sent_version == api_version || (sent_version, kind) == ("policy/v1beta1", "Eviction")) {
        return None;
    }
    let version = sent_version.rsplit('/').next().unwrap_or_default();
    let why = match Schema::builtin(sent_version, sent_kind) {
        Some(_) => {
            let package = api_version.split_once('/').map_or("core", |(group, _)| group);
            format!("converting ({version}.{sent_kind}) to ({package}.{kind}): unknown conversion")
        }
        None => format!("no kind {sent_kind:?} is registered for version {sent_version:?}"),
    };
    Some(format!("{sent_kind} in version {version:?} cannot be handled as a {kind}: {why}"))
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
