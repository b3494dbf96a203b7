//! ResourceClaims and their templates.

use std::collections::BTreeMap;

use towtank_machinery::json::Value;
use towtank_machinery::quantity::{Format, Quantity};

use super::{MOST, configuration, driver_name, drop_gated, list, pool_name, qualified_name, selectors, set};
use crate::kinds::cells::{age, commas, or, row};
use crate::kinds::check::At;
use crate::kinds::pod::node_selector;
use crate::kinds::rules::{PLAIN, Rules};
use crate::kinds::values::{
    Amounts, fill, fill_text, items, items_at, items_mut, lookup, lookup_mut, name, take, text,
};
use crate::names;
use crate::strategy::Write;

const MOST_ALTERNATIVES: usize = 8;
const MOST_CONSUMERS: usize = 256;
const ADMIN_LABEL: &str = "resource.kubernetes.io/admin-access";

pub const CLAIM: Rules = Rules {
    returns_deleted: true,
    defaults: |claim| default_spec(&mut claim["spec"]),
    prepare: |write, claim| {
        drop_disabled(write, &mut claim["spec"]);
        drop_stale_status(write, claim);
        Ok(())
    },
    validate: |write, claim| validate_spec(write, claim, "spec"),
    validate_status,
    cells: Some(|claim, now| {
        let parts = [
            ("metadata.deletionTimestamp", "deleted"),
            ("status.allocation", "allocated"),
            ("status.reservedFor", "reserved"),
        ];
        let states = parts.into_iter().filter(|(path, _)| !lookup(claim, path).is_null()).map(|(_, state)| state);
        row![name(claim), or(commas(states), "pending"), age(claim, now)]
    }),
    ..PLAIN
};

pub const TEMPLATE: Rules = Rules {
    returns_deleted: true,
    defaults: |template| default_spec(&mut template["spec"]["spec"]),
    prepare: |write, template| {
        drop_disabled(write, &mut template["spec"]["spec"]);
        Ok(())
    },
    validate: |write, template| {
        template.at("spec.metadata.labels").labels();
        template.at("spec.metadata.annotations").annotations();
        validate_spec(write, template, "spec.spec");
    },
    cells: Some(|template, now| row![name(template), age(template, now)]),
    ..PLAIN
};

fn for_each_way(spec: &mut Value, mut change: impl FnMut(&mut Value)) {
    for request in lookup_mut(spec, "devices").map(|devices| items_mut(devices, "requests")).unwrap_or_default() {
        lookup_mut(request, "exactly").into_iter().for_each(&mut change);
        items_mut(request, "firstAvailable").iter_mut().for_each(&mut change);
    }
}

fn default_spec(spec: &mut Value) {
    for_each_way(spec, |way| {
        fill_text(way, "allocationMode", "ExactCount");
        if way["allocationMode"] == "ExactCount" {
            fill(way, "count", 1);
        }
    });
}

/// `tolerations` and `distinctAttribute` are alpha too, but 1.34 keeps them.
fn drop_disabled(write: &Write<'_>, spec: &mut Value) {
    for_each_way(spec, |way| drop_gated(write, way, "DRAConsumableCapacity", &["capacity"]));
}

/// What a driver said of the devices goes with the allocation.
fn drop_stale_status(write: &Write<'_>, claim: &mut Value) {
    let is_allocated = |claim: &Value| !lookup(claim, "status.allocation").is_null();
    if write.old.is_some_and(is_allocated) && !is_allocated(claim) {
        take(&mut claim["status"], "devices");
    }
}

fn validate_spec(write: &Write<'_>, object: At<'_>, path: &str) {
    if let Some(old) = write.old {
        return object.immutable("spec", old);
    }
    let spec = object.at(path);
    let (devices, requests) = (spec.at("devices"), spec.at("devices.requests"));
    if let Some(index) = items(requests.value).iter().position(|request| request["exactly"]["adminAccess"] == true) {
        let at = format!("spec.devices.requests[{index}].adminAccess");
        require_admin_namespace(write, object.at(&at));
    }
    set(requests, MOST, "name", request);
    let references = |names: At<'_>| set(names, MOST, "", |name| reference(name, requests.value));
    list(devices.at("constraints"), MOST, |constraint| {
        references(constraint.at("requests"));
        let Some(attribute) = constraint.present("matchAttribute").or(constraint.present("distinctAttribute")) else {
            return constraint.at("matchAttribute").required("");
        };
        qualified_name(attribute, attribute.text());
        if !attribute.text().is_empty() && !attribute.text().contains('/') {
            attribute.invalid("must include a domain");
        }
    });
    list(devices.at("config"), MOST, |config| {
        references(config.at("requests"));
        configuration(config);
    });
}

fn require_admin_namespace(write: &Write<'_>, at: At<'_>) {
    let namespace = write.cx.get("namespaces", "", write.namespace).unwrap_or_default();
    if namespace["metadata"]["labels"][ADMIN_LABEL] != "true" {
        at.forbidden(format_args!(
            "admin access to devices requires the `{ADMIN_LABEL}: true` label on the containing namespace"
        ));
    }
}

fn request(request: At<'_>) {
    const ONE: &str = "exactly one of `exactly` or `firstAvailable` is required";
    request.at("name").check(names::dns_label);
    match (request.present("exactly"), request.present("firstAvailable")) {
        (None, None) => request.required(ONE),
        (Some(_), Some(_)) => request.invalid_as(Value::Null, format_args!("{ONE}, but multiple fields are set")),
        (Some(exactly), None) => way(exactly),
        (None, Some(alternatives)) => set(alternatives, MOST_ALTERNATIVES, "name", |alternative| {
            alternative.at("name").check(names::dns_label);
            way(alternative);
        }),
    }
}

fn way(way: At<'_>) {
    way.at("deviceClassName").check_required(names::subdomain);
    selectors(way.at("selectors"));
    let count = way.at("count");
    match way.text_at("allocationMode") {
        "All" if count.int() != 0 => count.invalid("must not be specified when allocationMode is 'All'"),
        "ExactCount" if count.int() <= 0 => count.invalid("must be greater than zero"),
        _ => way.at("allocationMode").one_of(&["All", "ExactCount"]),
    }
}

/// `request` or `request/alternative`.
fn reference(at: At<'_>, requests: &Value) {
    let named = |list: &'_ Value, name: &str| items(list).iter().find(|item| item["name"] == name).cloned();
    let parts: Vec<&str> = at.text().split('/').collect();
    parts.iter().filter(|_| parts.len() <= 2).for_each(|part| at.check_text(part, names::dns_label));
    let found = match parts[..] {
        [request] => named(requests, request),
        [request, alternative] => named(requests, request).and_then(|it| named(&it["firstAvailable"], alternative)),
        _ => None,
    };
    if found.is_none() {
        at.invalid(
            "must be the name of a request in the claim or the name of a request and a subrequest separated by '/'",
        );
    }
}

fn validate_status(write: &Write<'_>, claim: At<'_>) {
    let (status, old) = (claim.at("status"), write.old.map_or(&Value::Null, |old| &old["status"]));
    let (consumers, allocation) = (status.at("reservedFor"), status.at("allocation"));
    set(consumers, MOST_CONSUMERS, "uid", |consumer| {
        ["resource", "name", "uid"].into_iter().for_each(|field| _ = consumer.at(field).require());
    });
    let results = items_at(allocation.value, "devices.results");
    for device in status.at("devices").items() {
        let id = |of: &Value| ["driver", "pool", "device"].map(|field| text(&of[field])).join("/");
        if results.iter().all(|result| id(result) != id(device.value)) {
            device.invalid_as(id(device.value), "must be an allocated device in the claim");
        }
        device.at("conditions").conditions();
    }
    let has_new_consumer = || items(consumers.value).iter().any(|it| !items(&old["reservedFor"]).contains(it));
    if consumers.count() > 0 && !allocation.exists() {
        consumers.forbidden("may not be specified when `allocated` is not set");
    } else if claim.has("metadata.deletionTimestamp") && has_new_consumer() {
        consumers
            .forbidden("new entries may not be added while `deallocationRequested` or `deletionTimestamp` are set");
    }
    match (allocation.exists(), old["allocation"].is_null()) {
        (true, true) => validate_allocation(write, allocation, lookup(claim.value, "spec.devices.requests")),
        (true, false) => status.immutable("allocation", old),
        (false, _) => {}
    }
}

fn validate_allocation(write: &Write<'_>, allocation: At<'_>, requests: &Value) {
    list(allocation.at("devices.results"), MOST, |result| {
        reference(result.at("request"), requests);
        driver_name(result.at("driver"));
        pool_name(result.at("pool"));
        result.at("device").check(names::dns_label);
        if result.value["adminAccess"] == true {
            require_admin_namespace(write, result.at("adminAccess"));
        }
    });
    list(allocation.at("devices.config"), 2 * MOST, |config| {
        config.at("source").required_one_of(&["FromClaim", "FromClass"]);
        set(config.at("requests"), MOST, "", |name| reference(name, requests));
        configuration(config);
    });
    allocation.present("nodeSelector").into_iter().for_each(node_selector);
}

/// What a claim takes of a ResourceQuota: the most that each request could get of each class.
pub fn add_usage(spec: &Value, usage: &mut Amounts) {
    for request in items_at(spec, "devices.requests") {
        let mut most: BTreeMap<&str, i64> = BTreeMap::new();
        for way in request.get("exactly").into_iter().chain(items(&request["firstAvailable"])) {
            let count = most.entry(text(&way["deviceClassName"])).or_default();
            *count = way["count"].as_i64().unwrap_or(MOST as i64).max(*count);
        }
        for (class, count) in most {
            let name = format!("{class}.deviceclass.resource.k8s.io/devices");
            *usage.entry(name).or_default() += Quantity::from_value(count, Format::Decimal);
        }
    }
}
