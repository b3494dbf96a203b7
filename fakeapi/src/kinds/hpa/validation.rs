//! Validates a HorizontalPodAutoscaler's spec.

use super::{SOURCES, source_field};
use crate::kinds::check::At;
use crate::kinds::pod::resources::validate_container_name;
use crate::names;
use crate::strategy::Write;

pub fn validate(write: &Write<'_>, hpa: At<'_>) {
    let spec = hpa.at("spec");
    let (least, most) = (spec.at("minReplicas"), spec.at("maxReplicas"));
    if least.int() < 1 {
        least.invalid("must be greater than or equal to 1");
    }
    if most.int() < 1 {
        most.invalid("must be greater than 0");
    }
    if most.int() < least.int() {
        most.invalid("must be greater than or equal to `minReplicas`");
    }
    reference(spec.at("scaleTargetRef"));
    let (target, old_target) = (spec.at("scaleTargetRef"), write.old.map(|old| &old["spec"]["scaleTargetRef"]));
    if !target.text_at("apiVersion").contains('/')
        && target.text_at("kind") != "ReplicationController"
        && old_target != Some(target.value)
    {
        target.at("apiVersion").invalid("apiVersion must specify API group");
    }
    let metrics = spec.at("metrics");
    metrics.items().for_each(metric);
    if least.int() == 0 && !metrics.items().any(|metric| matches!(metric.text_at("type"), "Object" | "External")) {
        metrics.forbidden("must specify at least one Object or External metric to support scaling to zero replicas");
    }
    for direction in ["behavior.scaleUp", "behavior.scaleDown"].iter().filter_map(|path| spec.present(path)) {
        scaling_rules(direction);
    }
}

fn reference(reference: At<'_>) {
    reference.at("kind").check_required(names::path_segment);
    reference.at("name").check_required(names::path_segment);
}

fn metric(metric: At<'_>) {
    let kind = metric.at("type");
    if kind.text().is_empty() {
        kind.required("must specify a metric source type");
    }
    kind.one_of(&["ContainerResource", "External", "Object", "Pods", "Resource"]);
    let given: Vec<&str> = SOURCES.iter().map(|(_, field)| *field).filter(|field| metric.has(field)).collect();
    if let Some(first) = given.first() {
        source(first, metric.at(first));
    }
    let expected = source_field(metric.value);
    if !expected.is_empty() && !given.contains(&expected) {
        metric.at(expected).required("must populate information for the given metric source");
    }
    for extra in given.iter().filter(|field| given.len() > 1 && **field != expected) {
        metric.at(extra).forbidden("must populate the given metric source only");
    }
}

fn source(field: &str, source: At<'_>) {
    let is_resource = matches!(field, "resource" | "containerResource");
    let name = source.at(if is_resource { "name" } else { "metric.name" });
    match name.text() {
        "" if is_resource => name.required("must specify a resource name"),
        "" => name.required("must specify a metric name"),
        _ if is_resource => {}
        _ => name.check(names::path_segment),
    }
    match field {
        "object" => reference(source.at("describedObject")),
        "containerResource" if source.text_at("container").is_empty() => {
            source.at("container").required("must specify a container");
        }
        "containerResource" => {
            if !name.text().is_empty() {
                validate_container_name(name, name.text());
            }
            source.at("container").check(names::dns_label);
        }
        _ => {}
    }

    let target = source.at("target");
    amounts(target);
    let (value, average, utilization) =
        (target.at("value"), target.at("averageValue"), target.at("averageUtilization"));
    match (field, average.exists()) {
        (_, false) if is_resource && !utilization.exists() => {
            utilization.required("must set either a target raw value or a target utilization")
        }
        (_, true) if is_resource && utilization.exists() => {
            average.forbidden("may not set both a target raw value and a target utilization")
        }
        ("object", false) if !value.exists() => average.required("must set either a target value or averageValue"),
        ("external", false) if !value.exists() => {
            average.required("must set either a target value for metric or a per-pod target")
        }
        ("external", true) if value.exists() => {
            value.forbidden("may not set both a target value for metric and a per-pod target")
        }
        ("pods", false) => average.required("must specify a positive target averageValue"),
        _ => {}
    }
}

fn amounts(target: At<'_>) {
    let kind = target.at("type");
    if kind.text().is_empty() {
        kind.required("must specify a metric target type");
    }
    if !matches!(kind.text(), "Utilization" | "Value" | "AverageValue") {
        kind.invalid("must be either Utilization, Value, or AverageValue");
    }
    for amount in ["value", "averageValue"].iter().filter_map(|field| target.present(field)) {
        if amount.quantity().is_zero() || amount.quantity().is_negative() {
            amount.invalid("must be positive");
        }
    }
    if let Some(utilization) = target.present("averageUtilization").filter(|utilization| utilization.int() < 1) {
        utilization.invalid("must be greater than 0");
    }
}

fn scaling_rules(rules: At<'_>) {
    let window = rules.at("stabilizationWindowSeconds");
    match window.int() {
        ..0 => window.invalid("must be greater than or equal to zero"),
        3601.. => window.invalid("must be less than or equal to 3600"),
        _ => {}
    }
    rules.at("selectPolicy").optional_one_of(&["Disabled", "Max", "Min"]);
    for policy in rules.at("policies").items() {
        policy.at("type").one_of(&["Percent", "Pods"]);
        for positive in [policy.at("value"), policy.at("periodSeconds")].iter().filter(|field| field.int() <= 0) {
            positive.invalid("must be greater than zero");
        }
        if policy.at("periodSeconds").int() > 1800 {
            policy.at("periodSeconds").invalid("must be less than or equal to 1800");
        }
    }
}
