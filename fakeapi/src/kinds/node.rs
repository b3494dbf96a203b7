//! Nodes.

use std::collections::BTreeSet;

use jiff::Timestamp;
use towtank_machinery::json::{Value, json};

use super::cells::{age, commas, or, or_none, row};
use super::check::At;
use super::pod::resources::validate_amount;
use super::rules::{PLAIN, Rules, field_or};
use super::values::{condition, entries, items, items_at, name, put, text, text_at};
use crate::error::{ApiError, FieldError};
use crate::names;
use crate::strategy::Write;

pub const NODE: Rules = Rules {
    fields: &["spec.unschedulable"],
    field: |node, name| field_or(node, name, "false"),
    keeps_status_on_create: true,
    defaults,
    validate: |write, node| {
        validate_spec(write, node);
        if write.old.is_none() {
            validate_status(write, node);
        }
    },
    validate_status,
    cells: Some(cells),
    call: |_, _| Err(ApiError::bad_request("a simulated node has no kubelet to reach")),
    ..PLAIN
};

fn defaults(node: &mut Value) {
    let spec = &mut node["spec"];
    match (spec.get("podCIDR"), items(&spec["podCIDRs"]).first()) {
        (Some(range), first) if Some(range) != first => spec["podCIDRs"] = json!([range]),
        (None, Some(first)) => spec["podCIDR"] = first.clone(),
        _ => {}
    }
    let status = &mut node["status"];
    if status.get("allocatable").is_none() {
        put(status, "allocatable", status["capacity"].clone());
    }
}

fn validate_spec(write: &Write<'_>, node: At<'_>) {
    let spec = node.at("spec");
    let mut seen = BTreeSet::new();
    for taint in node.shown_as("metadata.taints", &spec.value["taints"]).items() {
        taint.at("key").check(names::qualified_name);
        taint.at("value").check(names::label_value);
        taint.at("effect").required_one_of(&["NoSchedule", "PreferNoSchedule", "NoExecute"]);
        if !seen.insert((taint.text_at("key"), taint.text_at("effect"))) {
            let mut error = FieldError::duplicate(taint, taint.value);
            error.message += ": taints must be unique by key and effect pair";
            taint.report(error);
        }
    }
    spec.at("podCIDRs").items().for_each(super::network::cidr);
    let Some(old) = write.old.map(|old| &old["spec"]) else { return };
    for (field, noun) in [("podCIDRs", "podCIDR"), ("providerID", "providerID")] {
        if old.get(field).is_some_and(|old| *old != spec.value[field]) {
            spec.at(field).forbidden(format_args!("node updates may not change {noun} except from \"\" to valid"));
        }
    }
}

fn validate_status(_: &Write<'_>, node: At<'_>) {
    for list in ["status.capacity", "status.allocatable"] {
        for (name, amount) in entries(node.at(list).value) {
            validate_amount(node.at(list).shown_as(name, amount), name);
        }
    }
}

fn cells(node: &Value, now: Timestamp) -> Vec<Value> {
    let readiness = match condition(node, "Ready") {
        Value::Null => "Unknown",
        ready if ready["status"] == "True" => "Ready",
        _ => "NotReady",
    };
    let cordon = node["spec"].get("unschedulable").map(|_| "SchedulingDisabled");
    let roles = entries(&node["metadata"]["labels"]).filter_map(|(key, value)| match key.as_str() {
        "kubernetes.io/role" => value.as_str(),
        key => key.strip_prefix("node-role.kubernetes.io/"),
    });
    let address = |kind| {
        let found = items_at(node, "status.addresses").iter().find(|address| address["type"] == kind);
        or_none(found.map_or("", |address| text(&address["address"])))
    };
    let info = |field| or(text(&node["status"]["nodeInfo"][field]), "<unknown>");
    row![
        name(node),
        commas([readiness].into_iter().chain(cordon)),
        or_none(commas(roles.filter(|role| !role.is_empty()).collect::<BTreeSet<_>>())),
        age(node, now),
        text_at(node, "status.nodeInfo.kubeletVersion"),
        address("InternalIP"),
        address("ExternalIP"),
        info("osImage"),
        info("kernelVersion"),
        info("containerRuntimeVersion"),
    ]
}
