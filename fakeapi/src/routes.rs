//! Takes a request to the code that serves it.

use std::sync::Arc;

use http::Response;
use towtank_machinery::hooks::ApiRead;
use towtank_machinery::json::Value;

use crate::context::{Asked, Attributes, Context};
use crate::error::{ApiError, ApiResult};
use crate::incoming::Incoming;
use crate::read::{self, Presenter};
use crate::request::{Query, Request, decode_path};
use crate::resource::Resource;
use crate::strategy::{Call, Payload};
use crate::write::{self, Target};
use crate::{Body, MAX_BODY_BYTES, auth, discovery, names, openapi};

pub fn serve(cx: &Context<'_>, incoming: &Incoming<'_>) -> ApiResult<Response<Body>> {
    let (path, query) = (decode_path(incoming.path), Query::parse(incoming.query));
    let request = Request::new(incoming, &path, &query);
    let mut cx = Context { manager: request.field_manager(), asked: Asked::InQuery(&query), ..cx.clone() };
    if let Some(credentials) = incoming.credentials {
        cx.user = auth::authenticate(&cx, credentials)?;
        auth::authorize(&cx, &request.attributes)?;
    }
    if request.body.len() > MAX_BODY_BYTES {
        return Err(ApiError::body_too_large());
    }
    let Attributes { verb, group, version, resource, .. } = request.attributes;
    if resource.is_empty() {
        return serve_path(&cx, &request).map(|reply| read::reply(&request, reply));
    }
    if group == auth::rbac::GROUP {
        crate::kinds::bootstrap_roles(&cx);
    }
    let found = cx.state.registry.borrow().find(group, version, resource);
    let Some(resource) = found else {
        return serve_aggregated(&cx, &request).map(|reply| read::reply(&request, reply));
    };
    // A deletion has it in its options, which ignore the query if there is a body.
    cx.dry_run = matches!(verb, "create" | "update" | "patch") && query.get("dryRun").is_some();
    serve_resource(&cx, &request, &resource)
}

fn serve_path(cx: &Context<'_>, request: &Request<'_>) -> ApiResult<Payload> {
    let path = request.attributes.path;
    let reply = if path.starts_with("/openapi/") {
        openapi::serve(cx, path, request.accept())?
    } else {
        discovery::serve(cx, request)
    };
    let found = !matches!(reply, Payload::Raw { code: 404, .. } | Payload::Json(404, _));
    if found && !matches!(request.attributes.verb, "get" | "head") {
        return Err(ApiError::method_not_allowed());
    }
    if found { Ok(reply) } else { crate::services::unavailable(cx, path).map_or(Ok(reply), Err) }
}

fn serve_aggregated(cx: &Context<'_>, request: &Request<'_>) -> ApiResult<Payload> {
    let Attributes { verb, group, version, resource, subresource, namespace, name, .. } = request.attributes;
    let registry = cx.state.registry.borrow();
    let Some(api) = registry.aggregated.iter().find(|api| api.group == group && api.version == version) else {
        let path = request.attributes.path;
        return crate::services::unavailable(cx, path).map_or_else(|| Ok(discovery::not_found(path)), Err);
    };
    if !matches!(verb, "get" | "list") {
        return Err(ApiError::method_not_allowed());
    }
    let name = if request.names_object { name } else { "" };
    let read = ApiRead { namespace, resource, name, subresource, query: &request.query.0 };
    let body = (api.read)(&read).map_err(|denial| ApiError::with_code(denial.code, denial.message))?;
    Ok(Payload::Json(200, body))
}

fn serve_resource(cx: &Context<'_>, request: &Request<'_>, resource: &Arc<Resource>) -> ApiResult<Response<Body>> {
    let Some(target) = target(request, resource)? else {
        return Ok(read::reply(request, discovery::not_found(request.attributes.path)));
    };
    let verb = request.attributes.verb;
    let verbs = resource.subresource(target.subresource).map_or(resource.verbs, |subresource| subresource.verbs);
    let misplaced = match verb {
        "create" => target.subresource.is_empty() && request.names_object,
        "update" | "patch" => !request.names_object,
        _ => false,
    };
    let across_namespaces = resource.namespaced && target.namespace.is_empty();
    if !verbs.contains(&verb) || misplaced || across_namespaces && !matches!(verb, "list" | "watch") {
        return Err(ApiError::method_not_allowed());
    }
    if let Some(warning) = resource.definition.as_ref().and_then(|kind| kind.deprecation()) {
        cx.warn(warning);
    }
    cx.state.store.borrow_mut().expire_events(&resource.storage, cx.now);
    let stores = verbs.contains(if target.subresource.is_empty() { &"watch" } else { &"update" });
    if !stores {
        return call(cx, request, target).map(|reply| read::reply(request, reply));
    }
    let presenter = Presenter::negotiate(cx, request, resource)?;
    if target.subresource == "scale" {
        return write::scale(cx, request, target).map(|scale| presenter.scale(&scale));
    }
    let (code, stored) = match verb {
        "list" => return read::list(cx, request, target, &presenter),
        "watch" => return read::watch(cx, request, target, presenter),
        "delete" => return write::serve_delete(cx, request, target, &presenter),
        "deletecollection" => return write::serve_delete_collection(cx, request, target, &presenter),
        "create" => (201, write::post(cx, request, target)?),
        "update" => write::put(cx, request, target)?,
        "patch" => write::patch(cx, request, target)?,
        _ => (200, read::get(cx, request, target)?),
    };
    presenter.object(cx.calls, code, &stored)
}

/// `None` where the resource has no such path.
fn target<'a>(request: &Request<'a>, resource: &'a Arc<Resource>) -> ApiResult<Option<Target<'a>>> {
    let Attributes { namespace, name, subresource, .. } = request.attributes;
    // For authorisation, a Namespace lies within itself.
    let namespace = if resource.storage == "namespaces" { "" } else { namespace };
    let name = if request.names_object { name } else { "" };
    let in_scope = if resource.namespaced { !namespace.is_empty() || name.is_empty() } else { namespace.is_empty() };
    if !in_scope {
        return Ok(None);
    }
    if let Some(problem) = names::path_segment(name).first() {
        return Err(ApiError::bad_request(format!("Name parameter invalid: {name:?}: {problem}")));
    }
    if !subresource.is_empty() && resource.subresource(subresource).is_none() {
        return if resource.custom { Err(ApiError::not_found(resource, name)) } else { Ok(None) };
    }
    Ok(Some(Target { resource, namespace, name, subresource }))
}

fn call(cx: &Context<'_>, request: &Request<'_>, target: Target<'_>) -> ApiResult<Payload> {
    let Target { resource, namespace, name, subresource } = target;
    let verb = request.attributes.verb;
    // These open a connection, and their POST has no body.
    let connects = matches!(subresource, "attach" | "exec" | "portforward" | "proxy");
    let body = if verb == "create" && !connects { write::call_body(cx, request, target)? } else { Value::Null };
    resource.strategy.call(cx, Call { resource, verb, namespace, name, subresource, query: &request.query.0, body })
}
