//! The remaining kinds, which have few rules here or none.

use towtank_machinery::json::{Value, json};

use super::cells::{age, row};
use super::check::At;
use super::rules::{PLAIN, Rules};
use super::values::{equal_except, fill, int_at, items, items_at, items_mut, lookup_mut, name, text, text_at};
use crate::resource::NameRule;
use crate::strategy::{Payload, Write};

const WITH_GENERATION: Rules = Rules { has_generation: true, ..PLAIN };

const WEBHOOKS: Rules = Rules {
    unconditional_update: false,
    defaults: default_webhooks,
    raises_generation: |new, old| !equal_except(new, old, &["metadata"]),
    validate: validate_webhooks,
    cells: Some(|object, now| row![name(object), items(&object["webhooks"]).len(), age(object, now)]),
    ..WITH_GENERATION
};

pub fn rules(kind: &str) -> Rules {
    match kind {
        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => WEBHOOKS,
        "FlowSchema" | "PriorityLevelConfiguration" => WITH_GENERATION,
        "CertificateSigningRequest" => {
            Rules { name_rule: NameRule::PathSegment, fields: &["spec.signerName"], ..PLAIN }
        }
        "IPAddress" => Rules { name_rule: NameRule::PathSegment, ..PLAIN },
        "ControllerRevision" => Rules {
            validate: |write, revision| write.old.into_iter().for_each(|old| revision.immutable("data", old)),
            cells: Some(|revision, now| {
                row![name(revision), controller(revision), int_at(revision, "revision"), age(revision, now)]
            }),
            ..PLAIN
        },
        "ComponentStatus" => Rules {
            call: |_, call| match call.verb {
                "list" => Ok(Payload::Json(
                    200,
                    json!({"apiVersion": "v1", "kind": "ComponentStatusList", "metadata": {}, "items": []}),
                )),
                _ => Err(crate::error::ApiError::not_found(call.resource, call.name)),
            },
            ..PLAIN
        },
        _ => PLAIN,
    }
}

fn controller(object: &Value) -> String {
    let Some(owner) = items_at(object, "metadata.ownerReferences").iter().find(|owner| owner["controller"] == true)
    else {
        return "<none>".into();
    };
    let group = text(&owner["apiVersion"]).split_once('/').map(|(group, _)| format!(".{group}")).unwrap_or_default();
    format!("{}{group}/{}", text(&owner["kind"]).to_lowercase(), text_at(owner, "name"))
}

fn default_webhooks(configuration: &mut Value) {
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

fn validate_webhooks(_: &Write<'_>, configuration: At<'_>) {
    for hook in configuration.at("webhooks").items() {
        if hook.at("name").require() && hook.text_at("name").split('.').count() < 3 {
            hook.at("name").invalid("should be a domain with at least three segments separated by dots");
        }
        hook.at("failurePolicy").one_of(&["Fail", "Ignore"]);
        match hook.present("sideEffects") {
            Some(effects) => effects.one_of(&["None", "NoneOnDryRun"]),
            None => hook.at("sideEffects").required("must specify one of None, NoneOnDryRun"),
        }
        if !(1..=30).contains(&hook.at("timeoutSeconds").int()) {
            hook.at("timeoutSeconds").invalid("the timeout value must be between 1 and 30 seconds");
        }
        hook.at("namespaceSelector").label_selector();
        hook.at("objectSelector").label_selector();
        let client = hook.at("clientConfig");
        if client.has("url") == client.has("service") {
            client.required("exactly one of url or service is required");
        } else if let Some(url) = client.present("url").filter(|url| !url.text().starts_with("https://")) {
            let scheme = url.text().split_once("://").unwrap_or_default().0;
            url.invalid_as(scheme, "'https' is the only allowed URL scheme; desired format: https://host[/path]");
        }
        if !hook.has("admissionReviewVersions") {
            hook.at("admissionReviewVersions").required("must specify one of v1, v1beta1");
        }
    }
}
