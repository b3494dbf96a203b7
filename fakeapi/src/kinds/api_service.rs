//! APIServices. One that names a Service gets its condition from a controller.
//!
//! Upstream: `ValidateAPIService` in `pkg/apis/apiregistration/validation` of `k8s.io/kube-aggregator`.

use jiff::Timestamp;
use towtank_machinery::json::{Value, json};

use super::cells::{age, or, row};
use super::check::At;
use super::rules::{PLAIN, Rules};
use super::values::{condition, fill, lookup_mut, name, set_condition, text};
use crate::names;
use crate::resource::NameRule;
use crate::strategy::Write;

pub const API_SERVICE: Rules = Rules {
    name_rule: NameRule::PathSegment,
    unconditional_update: false,
    defaults: |api| lookup_mut(api, "spec.service").into_iter().for_each(|service| fill(service, "port", 443)),
    prepare: |write, api| {
        if write.subresource.is_empty() && api["spec"]["service"].is_null() {
            let message = "Local APIServices are always available";
            let local = json!({"type": "Available", "status": "True", "reason": "Local", "message": message});
            set_condition(api, local, &write.cx.timestamp());
        }
        Ok(())
    },
    validate,
    cells: Some(cells),
    ..PLAIN
};

fn validate(_: &Write<'_>, api: At<'_>) {
    let spec = api.at("spec");
    let expected = format!("{}.{}", spec.text_at("version"), spec.text_at("group"));
    if name(api.value) != expected {
        api.at("metadata.name").invalid(format_args!("must be `spec.version+\".\"+spec.group`: {expected:?}"));
    }
    if spec.text_at("group").is_empty() && spec.text_at("version") != "v1" {
        spec.at("group").required("only v1 may have an empty group and it better be legacy kube");
    }
    spec.at("group").check_optional(names::subdomain);
    spec.at("version").check(names::letter_label);
    for (field, limit) in [("groupPriorityMinimum", 20_000), ("versionPriority", 1000)] {
        let priority = spec.at(field);
        if !(1..=limit).contains(&priority.int()) {
            priority.invalid_as(priority.int(), format_args!("must be positive and less than {limit}"));
        }
    }
    let (bundle, skips) = (spec.at("caBundle"), spec.present("insecureSkipTLSVerify"));
    let Some(service) = spec.present("service") else {
        if bundle.exists() {
            bundle.invalid_as(
                format!("{} bytes", bundle.text().trim_end_matches('=').len() * 3 / 4),
                "local APIServices may not have a caBundle",
            );
        }
        skips.inspect(|skips| skips.invalid("local APIServices may not have insecureSkipTLSVerify"));
        return;
    };
    for part in ["namespace", "name"] {
        service.at(part).require();
    }
    if !(1..=65_535).contains(&service.at("port").int()) {
        service.at("port").invalid("port is not valid: must be between 1 and 65535, inclusive");
    }
    skips.filter(|_| bundle.exists()).inspect(|skips| skips.invalid("may not be true if caBundle is present"));
}

fn cells(api: &Value, now: Timestamp) -> Vec<Value> {
    let service = api["spec"].get("service").map(|it| format!("{}/{}", text(&it["namespace"]), text(&it["name"])));
    let available = condition(api, "Available");
    let state = match (text(&available["status"]), text(&available["reason"])) {
        (status, "") | (status @ "True", _) => or(status, "Unknown"),
        (status, reason) => format!("{status} ({reason})"),
    };
    row![name(api), service.unwrap_or_else(|| "Local".into()), state, age(api, now)]
}
