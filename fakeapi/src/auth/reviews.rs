//! The kinds that ask who someone is, or what they may do.

use towtank_machinery::json::{Value, json};

use super::{rbac, token};
use crate::context::{Attributes, Context, User};
use crate::error::{ApiError, ApiResult, FieldError};
use crate::kinds::values::{fill, items, lookup, put, text, text_at};
use crate::strategy::{Call, Payload};

pub fn answer(cx: &Context<'_>, call: Call<'_>) -> ApiResult<Payload> {
    let mut review = call.body;
    let kind = call.resource.kind.as_str();
    if kind == "LocalSubjectAccessReview" {
        fill(&mut review["spec"]["resourceAttributes"], "namespace", call.namespace);
    }
    if kind == "SelfSubjectReview" {
        review["metadata"]["creationTimestamp"] = cx.timestamp().into();
    }
    let spec = &review["spec"];
    let invalid = |error| ApiError::invalid(&call.resource.group, kind, "", vec![error]);
    review["status"] = match kind {
        "SelfSubjectReview" => json!({"userInfo": cx.user.info()}),
        "TokenReview" => token_status(cx, spec)?,
        "SelfSubjectRulesReview" => rules_status(cx, text(&spec["namespace"]))?,
        "SelfSubjectAccessReview" => access_status(cx, &cx.user, spec).map_err(invalid)?,
        _ if spec.get("user").is_none() && spec.get("groups").is_none() => {
            return Err(invalid(FieldError::invalid(
                "spec.user",
                "",
                "at least one of user or group must be specified",
            )));
        }
        _ if !call.namespace.is_empty() && text_at(spec, "resourceAttributes.namespace") != call.namespace => {
            let namespace = lookup(spec, "resourceAttributes.namespace");
            return Err(invalid(FieldError::invalid(
                "spec.resourceAttributes.namespace",
                namespace,
                "must match metadata.namespace",
            )));
        }
        _ => {
            let groups: Vec<&str> = items(&spec["groups"]).iter().map(text).collect();
            access_status(cx, &super::user(text(&spec["user"]), &groups), spec).map_err(invalid)?
        }
    };
    Ok(Payload::Json(201, review))
}

fn token_status(cx: &Context<'_>, spec: &Value) -> ApiResult<Value> {
    let token = spec["token"]
        .as_str()
        .ok_or_else(|| ApiError::bad_request("token is required for TokenReview in authentication"))?;
    let audiences: Vec<&str> = spec
        .get("audiences")
        .map_or_else(|| cx.options.flags.audiences(), |listed| items(listed).iter().map(text).collect());
    let granted: Vec<&str> =
        audiences.iter().copied().filter(|audience| token::owner_for(cx, token, &[audience]).is_some()).collect();
    Ok(match token::owner_for(cx, token, &audiences) {
        Some(user) => json!({"authenticated": true, "user": user.info(), "audiences": granted}),
        None => json!({"user": {}, "error": "invalid bearer token"}),
    })
}

fn rules_status(cx: &Context<'_>, namespace: &str) -> ApiResult<Value> {
    if namespace.is_empty() {
        return Err(ApiError::bad_request("no namespace on request"));
    }
    let rules = rbac::grants(cx, &cx.user, namespace).into_iter().filter_map(|grant| grant.rules.ok()).flatten();
    let (paths, resources): (Vec<Value>, Vec<Value>) = rules.partition(|rule| rule.get("nonResourceURLs").is_some());
    Ok(json!({"resourceRules": resources, "nonResourceRules": paths, "incomplete": false}))
}

fn access_status(cx: &Context<'_>, user: &User, spec: &Value) -> Result<Value, FieldError> {
    let asked = match (spec.get("resourceAttributes"), spec.get("nonResourceAttributes")) {
        (Some(asked), None) | (None, Some(asked)) => asked,
        (Some(_), Some(both)) => {
            return Err(FieldError::invalid(
                "spec.nonResourceAttributes",
                both,
                "cannot be specified in combination with resourceAttributes",
            ));
        }
        (None, None) => {
            let why = "exactly one of nonResourceAttributes or resourceAttributes must be specified";
            return Err(FieldError::invalid("spec.resourceAttributes", (), why));
        }
    };
    let [verb, path, group, version, resource, subresource, namespace, name] =
        ["verb", "path", "group", "version", "resource", "subresource", "namespace", "name"]
            .map(|field| text(&asked[field]));
    let decision =
        rbac::decide(cx, user, &Attributes { verb, path, group, version, resource, subresource, namespace, name });
    let mut status = json!({"allowed": decision.is_ok()});
    let (Ok(reason) | Err(reason)) = decision;
    put(&mut status, "reason", Some(reason).filter(|reason| !reason.is_empty()).into());
    Ok(status)
}
