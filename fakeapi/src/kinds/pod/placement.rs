//! Validates what says where a pod may run: tolerations, affinity and spread.

use std::collections::BTreeSet;

use crate::kinds::check::At;
use crate::kinds::values::{items, text};
use crate::names;

pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub fn tolerations(tolerations: At<'_>) {
    for toleration in tolerations.items() {
        let (key, operator, effect) = (toleration.at("key"), toleration.at("operator"), toleration.at("effect"));
        key.check_optional(names::qualified_name);
        if !key.exists() && operator.text() != "Exists" {
            operator
                .invalid("operator must be Exists when `key` is empty, which means \"match all values and all keys\"");
        }
        if effect.text() != "NoExecute" && toleration.has("tolerationSeconds") {
            effect.invalid("effect must be 'NoExecute' when `tolerationSeconds` is set");
        }
        let value = toleration.text_at("value");
        match operator.text() {
            "" | "Equal" => match names::label_value(value).join(";").as_str() {
                "" => {}
                problems => operator.invalid_as(value, problems),
            },
            "Exists" if value.is_empty() => {}
            "Exists" => operator.invalid_as(value, "value must be empty when `operator` is 'Exists'"),
            _ => operator.unsupported(&["Equal", "Exists"]),
        }
        effect.optional_one_of(&["NoSchedule", "PreferNoSchedule", "NoExecute"]);
    }
}

pub fn affinity(affinity: At<'_>) {
    if !affinity.exists() {
        return;
    }
    let nodes = affinity.at("nodeAffinity");
    if let Some(selector) = nodes.present(REQUIRED) {
        node_selector(selector);
    }
    for preferred in nodes.at(PREFERRED).items() {
        weight(preferred);
        node_term(preferred.at("preference"), false);
    }
    for pods in [affinity.at("podAffinity"), affinity.at("podAntiAffinity")] {
        pods.at(REQUIRED).items().for_each(pod_term);
        for preferred in pods.at(PREFERRED).items() {
            weight(preferred);
            pod_term(preferred.at("podAffinityTerm"));
        }
    }
}

fn weight(preferred: At<'_>) {
    if !(1..=100).contains(&preferred.at("weight").int()) {
        preferred.at("weight").invalid("must be in the range 1-100");
    }
}

pub fn node_selector(selector: At<'_>) {
    let terms = selector.at("nodeSelectorTerms");
    if terms.count() == 0 {
        terms.required("must have at least one node selector term");
    }
    terms.items().for_each(|term| node_term(term, true));
}

fn node_term(term: At<'_>, check_values: bool) {
    for requirement in term.at("matchExpressions").items() {
        let values = requirement.at("values");
        match requirement.text_at("operator") {
            "Gt" | "Lt" if values.count() == 1 => {}
            "Gt" | "Lt" => values.required("must be specified single value when `operator` is 'Lt' or 'Gt'"),
            _ => requirement.operator_and_values(),
        }
        requirement.at("key").check(names::qualified_name);
        if check_values {
            values.items().for_each(|value| value.check(names::label_value));
        }
    }
    for requirement in term.at("matchFields").items() {
        let values = requirement.at("values");
        match requirement.text_at("operator") {
            "In" | "NotIn" if values.count() == 1 => {}
            "In" | "NotIn" => {
                values.required("must be only one value when `operator` is 'In' or 'NotIn' for node field selector")
            }
            _ => requirement.at("operator").invalid("not a valid selector operator"),
        }
        match requirement.text_at("key") {
            "metadata.name" => values.items().for_each(|value| value.check(names::subdomain)),
            _ => requirement.at("key").invalid("not a valid field selector key"),
        }
    }
}

fn pod_term(term: At<'_>) {
    term.at("labelSelector").label_selector();
    term.at("namespaceSelector").label_selector();
    for namespace in items(&term.value["namespaces"]) {
        term.shown_as("namespace", namespace).check(names::dns_label);
    }
    label_keys(term, "matchLabelKeys");
    label_keys(term, "mismatchLabelKeys");
    let mismatched: BTreeSet<&str> = items(&term.value["mismatchLabelKeys"]).iter().map(text).collect();
    for key in term.at("matchLabelKeys").items().filter(|key| mismatched.contains(key.text())) {
        key.invalid("exists in both matchLabelKeys and mismatchLabelKeys");
    }
    let key = term.at("topologyKey");
    if key.text().is_empty() {
        key.required("can not be empty");
    }
    key.check(names::qualified_name);
}

fn label_keys(term: At<'_>, field: &str) {
    let Some(keys) = term.present(field) else { return };
    if !term.has("labelSelector") {
        return keys.forbidden("must not be specified when labelSelector is not set");
    }
    keys.items().for_each(|key| key.check(names::qualified_name));
}

pub fn spread_constraints(constraints: At<'_>) {
    let mut seen = BTreeSet::new();
    // Of two alike, upstream names the earlier.
    let pair = |constraint: &towtank_machinery::json::Value| {
        format!("{{{}, {}}}", text(&constraint["topologyKey"]), text(&constraint["whenUnsatisfiable"]))
    };
    let repeated: Vec<bool> =
        items(constraints.value).iter().rev().map(|constraint| !seen.insert(pair(constraint))).collect();
    for (constraint, repeated) in constraints.items().zip(repeated.into_iter().rev()) {
        if constraint.at("maxSkew").int() <= 0 {
            constraint.at("maxSkew").invalid("must be greater than zero");
        }
        if constraint.text_at("topologyKey").is_empty() {
            constraint.at("topologyKey").required("can not be empty");
        }
        let action = constraint.at("whenUnsatisfiable");
        action.one_of(&["DoNotSchedule", "ScheduleAnyway"]);
        if repeated {
            let field = constraint.at("{topologyKey, whenUnsatisfiable}");
            field.report(crate::error::FieldError::duplicate(field, pair(constraint.value)));
        }
        if let Some(domains) = constraint.present("minDomains") {
            if domains.int() <= 0 {
                domains.invalid("must be greater than zero");
            }
            if action.text() != "DoNotSchedule" {
                domains.invalid(format_args!(
                    "can only use minDomains if whenUnsatisfiable=DoNotSchedule, not {}",
                    action.text()
                ));
            }
        }
        constraint.at("nodeAffinityPolicy").optional_one_of(&["Honor", "Ignore"]);
        constraint.at("nodeTaintsPolicy").optional_one_of(&["Honor", "Ignore"]);
        label_keys(constraint, "matchLabelKeys");
        constraint.at("labelSelector").label_selector();
    }
}
