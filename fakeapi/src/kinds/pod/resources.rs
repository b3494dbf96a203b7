//! What a pod asks for, and the rules for the names and amounts of resources.

use towtank_machinery::json::Value;
use towtank_machinery::quantity::Quantity;

use super::all_containers;
use crate::kinds::check::{At, NON_NEGATIVE};
use crate::kinds::values::{Amounts, amounts, entries, items, quantity};
use crate::names;

const COUNTED: [&str; 9] = [
    "pods",
    "resourcequotas",
    "services",
    "replicationcontrollers",
    "secrets",
    "configmaps",
    "persistentvolumeclaims",
    "services.nodeports",
    "services.loadbalancers",
];

/// The `requests` or `limits` of the containers at their peak: sidecars run beside all that start after them.
pub fn of_containers(spec: &Value, side: &str) -> Amounts {
    let add = |total: &mut Amounts, container: &Value| {
        for (name, amount) in entries(&container["resources"][side]) {
            *total.entry(name.to_string()).or_default() += quantity(amount);
        }
    };
    let (mut running, mut peak) = (Amounts::new(), Amounts::new());
    let mut raise_peak = |during: Amounts| {
        for (name, amount) in during {
            let highest = peak.entry(name).or_insert(amount);
            *highest = amount.max(*highest);
        }
    };
    for container in items(&spec["initContainers"]) {
        let mut during = running.clone();
        add(&mut during, container);
        if container["restartPolicy"] == "Always" {
            running.clone_from(&during);
        }
        raise_peak(during);
    }
    items(&spec["containers"]).iter().for_each(|container| add(&mut running, container));
    raise_peak(running);
    peak
}

/// As `of_containers`, but the pod's own figures win.
pub fn of_pod(spec: &Value, side: &str) -> Amounts {
    let mut total = of_containers(spec, side);
    total.extend(amounts(&spec["resources"][side]));
    total
}

pub fn qos_class(spec: &Value) -> &'static str {
    let pod_level = spec.get("resources").is_some();
    let holders = pod_level.then_some(spec).into_iter().chain(all_containers(spec).filter(|_| !pod_level));
    let (mut any, mut guaranteed) = (false, true);
    for resources in holders.map(|holder| &holder["resources"]) {
        for name in ["cpu", "memory"] {
            let [request, limit] = ["requests", "limits"].map(|side| quantity(&resources[side][name]));
            any |= !request.is_zero() || !limit.is_zero();
            guaranteed &= !limit.is_zero() && request == limit;
        }
    }
    match (any, guaranteed) {
        (false, _) => "BestEffort",
        (true, true) => "Guaranteed",
        (true, false) => "Burstable",
    }
}

pub fn is_extended(name: &str) -> bool {
    !is_native(name) && !name.starts_with("requests.")
}

fn is_native(name: &str) -> bool {
    !name.contains('/') || name.contains("kubernetes.io/")
}

pub fn may_overcommit(name: &str) -> bool {
    is_native(name) && !name.starts_with("hugepages-")
}

pub fn is_for_containers(name: &str) -> bool {
    matches!(name, "cpu" | "memory" | "ephemeral-storage") || name.starts_with("hugepages-")
}

pub fn is_for_quota(name: &str) -> bool {
    is_for_containers(name.strip_prefix("requests.").unwrap_or(name))
        || matches!(name, "limits.cpu" | "limits.memory" | "limits.ephemeral-storage" | "requests.storage")
        || COUNTED.contains(&name)
}

pub fn validate_name(at: At<'_>, name: &str) {
    let before = at.error_count();
    at.check_text(name, names::qualified_name);
    if at.error_count() == before && !name.contains('/') && !is_for_quota(name) && name != "storage" {
        at.invalid_as(name, "must be a standard resource type or fully qualified");
    }
}

pub fn validate_container_name(at: At<'_>, name: &str) {
    if matches!(name, "cpu" | "memory") {
        return;
    }
    validate_name(at, name);
    if !name.contains('/') && !is_for_containers(name) {
        at.invalid_as(name, "must be a standard resource for containers");
    } else if !is_native(name) && (!is_extended(name) || !names::qualified_name(name).is_empty()) {
        at.invalid_as(name, "doesn't follow extended resource name standard");
    }
}

pub fn validate_amount(amount: At<'_>, name: &str) -> Quantity {
    let quantity = amount.quantity();
    if quantity.is_negative() {
        amount.invalid(NON_NEGATIVE);
    }
    if !quantity.is_whole() && (is_extended(name) || COUNTED.contains(&name)) {
        amount.invalid("must be an integer");
    }
    quantity
}

pub fn validate_requirements(resources: At<'_>, validate_name: fn(At<'_>, &str)) {
    let (limits, requests) = (resources.at("limits"), resources.at("requests"));
    let (mut huge_pages, mut cpu_or_memory) = (false, false);
    let mut validate = |amount: At<'_>, name: &str| {
        validate_name(amount, name);
        let quantity = validate_amount(amount, name);
        cpu_or_memory |= matches!(name, "cpu" | "memory");
        if let Some(size) = name.strip_prefix("hugepages-") {
            huge_pages = true;
            if !size.parse().is_ok_and(|size: Quantity| size.value() > 0 && quantity.value() % size.value() == 0) {
                amount.invalid(format_args!("{quantity} is not positive integer multiple of {name}"));
            }
        }
        quantity
    };
    for (name, amount) in limits.entries() {
        validate(amount, name);
    }
    for (name, amount) in requests.entries() {
        let request = validate(amount, name);
        match limits.value.get(name).map(quantity) {
            Some(limit) if request != limit && !may_overcommit(name) => {
                requests.invalid_as(request, format_args!("must be equal to {name} limit of {limit}"));
            }
            Some(limit) if request > limit => {
                requests.invalid_as(request, format_args!("must be less than or equal to {name} limit of {limit}"));
            }
            None if !may_overcommit(name) => limits.required("Limit must be set for non overcommitable resources"),
            _ => {}
        }
    }
    if huge_pages && !cpu_or_memory {
        resources.forbidden("HugePages require cpu or memory");
    }
}

/// An overhead follows the rules for a container's limits.
pub fn validate_overhead(parent: At<'_>, path: &str, overhead: &Value) {
    let resources = towtank_machinery::json::json!({"limits": overhead});
    validate_requirements(parent.shown_as(path, &resources), validate_container_name);
}

pub fn validate_pod_level(spec: At<'_>) {
    let Some(resources) = spec.present("resources") else { return };
    if resources.has("claims") {
        resources.at("claims").forbidden("claims may not be set for Resources at pod-level");
    }
    validate_requirements(resources, |at, name| {
        if !matches!(name, "cpu" | "memory") && !name.starts_with("hugepages-") {
            at.report(crate::error::FieldError::unsupported(at, name, &["cpu", "hugepages-", "memory"]));
        }
    });
    for (name, needed) in of_containers(spec.value, "requests") {
        let requests = resources.at("requests");
        let request = requests.key(&name);
        if request.exists() && request.quantity() < needed {
            request.invalid(format_args!("must be greater than or equal to aggregate container requests of {needed}"));
        }
    }
    for (index, container) in items(&spec.value["containers"]).iter().enumerate() {
        for (name, limit) in entries(&container["resources"]["limits"]) {
            if let Some(most) = resources.value["limits"].get(name).map(quantity).filter(|most| quantity(limit) > *most)
            {
                let path = format!("containers[{index}][{name}].limits");
                resources
                    .shown_as(&path, limit)
                    .invalid(format_args!("must be less than or equal to pod limits of {most}"));
            }
        }
    }
}
