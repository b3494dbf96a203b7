//! Mutating and validating webhook configurations.

use std::collections::BTreeSet;

use towtank_machinery::json::{Value, items, json};

use super::admission_policy::{match_conditions, rule};
use super::cells::{age, row};
use super::check::At;
use super::rules::{PLAIN, Rules};
use super::values::{equal_except, fill, items_mut, lookup_mut, name};
use crate::calls::validate_client_config;
use crate::strategy::Write;

pub const CONFIGURATION: Rules = Rules {
    has_generation: true,
    unconditional_update: false,
    defaults,
    raises_generation: |new, old| !equal_except(new, old, &["metadata"]),
    validate,
    cells: Some(|object, now| row![name(object), items(&object["webhooks"]).len(), age(object, now)]),
    ..PLAIN
};

fn defaults(configuration: &mut Value) {
    let mutating = configuration["kind"] == "MutatingWebhookConfiguration";
    for hook in items_mut(configuration, "webhooks") {
        fill(hook, "failurePolicy", "Fail");
        fill(hook, "matchPolicy", "Equivalent");
        fill(hook, "namespaceSelector", json!({}));
        fill(hook, "objectSelector", json!({}));
        fill(hook, "timeoutSeconds", 10);
        if mutating {
            fill(hook, "reinvocationPolicy", "Never");
        }
        items_mut(hook, "rules").iter_mut().for_each(|rule| fill(rule, "scope", "*"));
        if let Some(service) = lookup_mut(hook, "clientConfig.service") {
            fill(service, "port", 443);
        }
    }
}

fn validate(write: &Write<'_>, configuration: At<'_>) {
    let mut names = BTreeSet::new();
    for hook in configuration.at("webhooks").items() {
        if hook.at("name").require() && hook.text_at("name").split('.').count() < 3 {
            hook.at("name").invalid("should be a domain with at least three segments separated by dots");
        }
        hook.at("rules").items().for_each(rule);
        hook.at("failurePolicy").one_of(&["Fail", "Ignore"]);
        hook.at("matchPolicy").one_of(&["Equivalent", "Exact"]);
        match hook.present("sideEffects") {
            Some(effects) => effects.one_of(&["None", "NoneOnDryRun"]),
            None => hook.at("sideEffects").required("must specify one of None, NoneOnDryRun"),
        }
        if !(1..=30).contains(&hook.at("timeoutSeconds").int()) {
            hook.at("timeoutSeconds").invalid("the timeout value must be between 1 and 30 seconds");
        }
        hook.at("namespaceSelector").label_selector();
        hook.at("objectSelector").label_selector();
        hook.at("reinvocationPolicy").optional_one_of(&["IfNeeded", "Never"]);
        let client = hook.at("clientConfig");
        validate_client_config(client.value, &client.to_string()).into_iter().for_each(|error| client.report(error));
        match_conditions(write, hook.at("matchConditions"), false);
        let versions = hook.at("admissionReviewVersions");
        if versions.count() == 0 {
            versions.required("must specify one of v1, v1beta1");
        } else if !versions.items().any(|version| matches!(version.text(), "v1" | "v1beta1")) {
            versions.invalid("must include at least one of v1, v1beta1");
        }
        hook.at("name").unique(&mut names);
    }
}
