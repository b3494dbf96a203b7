//! What webhooks and policies share: which requests concern them, and how they see one.
//!
//! Upstream: `pkg/admission/plugin/webhook/predicates` in `k8s.io/apiserver`.

use std::sync::Arc;

use towtank_machinery::hooks::Operation;
use towtank_machinery::json::{self, Value, items, json, text};
use towtank_machinery::labels::{LabelSelector, Labels};

use super::convert;
use crate::context::Asked;
use crate::error::{ApiResult, aggregate};
use crate::kinds::values::entries;
use crate::resource::Resource;
use crate::strategy::Write;

/// The version of the resource that a rule names: the one asked for, or else an equivalent.
pub fn version(write: &Write<'_>, match_policy: &Value, rules: &[Value], object: &Value) -> Option<Arc<Resource>> {
    let (registry, requested) = (write.cx.state.registry.borrow(), write.requested);
    let exact = registry.find(&requested.group, &requested.version, &requested.plural);
    let equivalent = |other: &&Arc<Resource>| other.storage == requested.storage && *match_policy != "Exact";
    let mut candidates = exact.iter().chain(registry.named(&requested.plural).filter(equivalent));
    let name = &write.old.unwrap_or(object)["metadata"]["name"];
    let is_named = |rule: &Value| rule.get("resourceNames").is_none_or(|names| items(names).contains(name));
    candidates.find(|resource| rules.iter().any(|rule| covers(rule, write, resource) && is_named(rule))).cloned()
}

/// One false condition settles it, even if another fails.
pub fn conditions_hold(
    conditions: &Value,
    mut holds: impl FnMut(&str) -> Result<bool, String>,
) -> Result<bool, String> {
    let mut failures = Vec::new();
    for expression in items(conditions).iter().map(|condition| text(&condition["expression"])) {
        match holds(expression) {
            Ok(true) => {}
            Ok(false) => return Ok(false),
            Err(why) => failures.push(failed(expression, &why)),
        }
    }
    if failures.is_empty() { Ok(true) } else { Err(aggregate(&failures)) }
}

pub fn failed(expression: &str, why: &str) -> String {
    format!("expression '{expression}' resulted in error: {why}")
}

fn covers(rule: &Value, write: &Write<'_>, resource: &Resource) -> bool {
    let fits = |pattern: &str, value: &str| pattern == "*" || pattern == value;
    let lists = |key: &str, value: &str| items(&rule[key]).iter().any(|pattern| fits(text(pattern), value));
    let names = |pattern: &str| {
        let (plural, subresource) = pattern.split_once('/').unwrap_or((pattern, ""));
        fits(plural, &resource.plural) && fits(subresource, write.subresource)
    };
    lists("operations", operation(write).0)
        && lists("apiGroups", &resource.group)
        && lists("apiVersions", &resource.version)
        && items(&rule["resources"]).iter().map(text).any(names)
        && fits(rule["scope"].as_str().unwrap_or("*"), if resource.namespaced { "Namespaced" } else { "Cluster" })
}

pub fn selects(write: &Write<'_>, selectors: &Value, object: &Value) -> bool {
    let matches = |selector: &str, object: &Value| {
        let selector: LabelSelector = json::from_value(&selectors[selector]).unwrap_or_default();
        selector.matches(&json::from_value::<Labels>(&object["metadata"]["labels"]).unwrap_or_default())
    };
    let mut versions = [Some(object).filter(|object| !object.is_null()), write.old].into_iter().flatten();
    let in_namespace = match write.cx.get("namespaces", "", write.namespace) {
        Some(namespace) => matches("namespaceSelector", &namespace),
        None if write.resource.storage == "namespaces" => {
            versions.clone().next().is_some_and(|namespace| matches("namespaceSelector", namespace))
        }
        None => true,
    };
    in_namespace && versions.any(|object| matches("objectSelector", object))
}

fn operation(write: &Write<'_>) -> (&'static str, &'static str) {
    match write.operation {
        Operation::Create => ("CREATE", "CreateOptions"),
        Operation::Update => ("UPDATE", "UpdateOptions"),
        Operation::Delete => ("DELETE", "DeleteOptions"),
    }
}

/// A patch has those of the update or create that it turns into.
fn options(write: &Write<'_>) -> Value {
    let mut options = json!({"kind": operation(write).1, "apiVersion": "meta.k8s.io/v1"});
    match write.cx.asked {
        Asked::Nothing => {}
        Asked::InQuery(query) => {
            let given = ["fieldManager", "fieldValidation"].into_iter().filter(|key| !query.text(key).is_empty());
            given.for_each(|key| options[key] = query.text(key).into());
        }
        Asked::Deletion { options: sent, .. } => {
            let given = entries(sent).filter(|(key, _)| !matches!(key.as_str(), "kind" | "apiVersion"));
            given.for_each(|(key, value)| options[key.as_str()] = value.clone());
        }
    }
    if write.cx.dry_run {
        options["dryRun"] = json!(["All"]);
    }
    options
}

pub fn request(write: &Write<'_>, version: &Resource, object: &Value) -> ApiResult<Value> {
    let kind = |resource: &Resource| {
        let (api_version, kind) = resource.body_type(write.subresource);
        let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
        json!({"group": group, "version": version, "kind": kind})
    };
    let plural = |resource: &Resource| json!({"group": resource.group, "version": resource.version, "resource": resource.plural});
    let old = write.old.unwrap_or(&Value::Null);
    let mut request = json!({
        "kind": kind(version),
        "resource": plural(version),
        "requestKind": kind(write.requested),
        "requestResource": plural(write.requested),
        "operation": operation(write).0,
        "userInfo": write.cx.user.info(),
        "object": convert(write, write.resource, version, object.clone())?,
        "oldObject": convert(write, write.resource, version, old.clone())?,
        "dryRun": write.cx.dry_run,
        "options": options(write),
    });
    let name = text(&write.old.unwrap_or(object)["metadata"]["name"]);
    let namespace = if version.storage == "namespaces" { name } else { write.namespace };
    let name = if matches!(write.cx.asked, Asked::Deletion { of_collection: true, .. }) { "" } else { name };
    let subresource = write.subresource;
    for (key, text) in
        [("name", name), ("namespace", namespace), ("subResource", subresource), ("requestSubResource", subresource)]
    {
        if !text.is_empty() {
            request[key] = text.into();
        }
    }
    Ok(request)
}
