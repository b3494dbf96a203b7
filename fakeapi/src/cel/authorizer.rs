//! The variable `authorizer`: a question that is built call by call, and then put to RBAC.
//!
//! Upstream: `pkg/cel/library/authz.go` in `k8s.io/apiserver`.

use std::sync::Arc;

use kube_cel::cel::objects::{Key, KeyRef, Map};
use towtank_machinery::json::{Value, text};

use super::{CelValue, map};
use crate::context::Attributes;

/// Decides for a ServiceAccount, as `namespace:name`, or else for the caller. Either answer has its reason.
pub type Decide<'a> = &'a dyn Fn(Option<&str>, &Attributes<'_>) -> Result<String, String>;

/// Upstream's lets an expression make two checks.
pub const CHECK_COST: usize = 700_000;
/// Tells a question or its answer from any other map.
const MARK: &str = "@authorizer";

/// `request` is an AdmissionRequest.
pub fn of(request: &Value) -> CelValue {
    let marked = |entries: Vec<(&str, CelValue)>| {
        map(entries.into_iter().chain([(MARK, true.into())]).map(|(key, value)| (key.to_owned(), value)))
    };
    let parts = [
        ("group", &request["resource"]["group"]),
        ("resource", &request["resource"]["resource"]),
        ("subresource", &request["subResource"]),
        ("namespace", &request["namespace"]),
        ("name", &request["name"]),
    ];
    marked(vec![("requestResource", marked(parts.map(|(key, part)| (key, text(part).into())).into()))])
}

/// `None` if this is no method of the authorizer.
pub fn call(decide: Decide<'_>, method: &str, operands: &[CelValue]) -> Option<CelValue> {
    let [CelValue::Map(question), arguments @ ..] = operands else { return None };
    let field = |key: &str| question.get(&KeyRef::String(key));
    field(MARK)?;
    let with = |changes: &[(&str, CelValue)]| {
        let mut entries = (*question.map).clone();
        entries.extend(changes.iter().map(|(key, value)| (Key::String(Arc::new((*key).into())), value.clone())));
        CelValue::Map(Map { map: Arc::new(entries) })
    };
    let part = |key| match field(key) {
        Some(CelValue::String(text)) => text.as_str(),
        _ => "",
    };
    Some(match (method, arguments) {
        ("path" | "group" | "resource" | "subresource" | "namespace" | "name", [value]) => {
            with(&[(method, value.clone())])
        }
        // RBAC does not look at them.
        ("fieldSelector" | "labelSelector", [_]) => with(&[]),
        ("serviceAccount", [CelValue::String(namespace), CelValue::String(name)]) => {
            with(&[("account", format!("{namespace}:{name}").into())])
        }
        ("check", [CelValue::String(verb)]) => {
            let [path, group, resource, subresource, namespace, name] =
                ["path", "group", "resource", "subresource", "namespace", "name"].map(part);
            let attributes = Attributes { verb, path, group, version: "*", resource, subresource, namespace, name };
            let decision = decide(Some(part("account")).filter(|account| !account.is_empty()), &attributes);
            with(&[("allowed", decision.is_ok().into()), ("reason", decision.unwrap_or_else(|note| note).into())])
        }
        ("allowed" | "reason", []) => field(method)?.clone(),
        ("errored", []) => false.into(),
        ("error", []) => "".into(),
        _ => return None,
    })
}
