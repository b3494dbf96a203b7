//! ResourceQuota: charges a new object to the status of each quota that covers it. A controller gives the room back.

use towtank_machinery::json::{Value, json};
use towtank_machinery::quantity::{Format, Quantity};

use super::Verdict;
use crate::error::ApiResult;
use crate::kinds::cells::commas;
use crate::kinds::pod::{all_containers, resources};
use crate::kinds::values::{Amounts, admits, amounts, entries, items, items_at, lookup, name, quantity, text};
use crate::strategy::Write;

const ONE: Quantity = Quantity::from_value(1, Format::Decimal);

pub fn charge(write: &Write<'_>, object: &Value) -> ApiResult<()> {
    let quotas = write.cx.list("resourcequotas", write.namespace);
    if quotas.is_empty() {
        return Ok(());
    }
    let storage = write.resource.storage.as_str();
    let usage = usage(storage, object);
    let mut charged = Vec::new();
    for quota in quotas.iter().filter(|quota| in_scope(quota, storage, object)) {
        let hard = &quota["status"]["hard"];
        let wanted: Amounts = usage
            .iter()
            .filter(|(name, amount)| !amount.is_zero() && hard.get(name).is_some())
            .map(|(name, amount)| (name.clone(), *amount))
            .collect();
        let verdict = if storage == "pods" { specifies_enough(quota, &object["spec"]) } else { Ok(()) };
        verdict.and_then(|()| has_room(quota, &wanted)).map_err(|why| super::forbidden(write, object, why))?;
        if !wanted.is_empty() {
            let mut quota = Value::clone(quota);
            for (name, amount) in wanted {
                let used = &mut quota["status"]["used"][name];
                *used = (quantity(used) + amount).to_string().into();
            }
            charged.push(quota);
        }
    }
    charged.into_iter().try_for_each(|quota| write.cx.replace("resourcequotas", quota).map(drop))
}

fn usage(storage: &str, object: &Value) -> Amounts {
    let mut usage = Amounts::from([(format!("count/{storage}"), ONE)]);
    if resources::is_for_quota(storage) {
        usage.insert(storage.to_owned(), ONE);
    }
    let spec = &object["spec"];
    match storage {
        "pods" => add_compute(spec, &mut usage),
        "services" if matches!(text(&spec["type"]), "NodePort" | "LoadBalancer") => {
            let ports = items(&spec["ports"]).iter().filter(|port| port.get("nodePort").is_some()).count();
            usage.insert("services.nodeports".into(), ONE.times(ports as i64));
            usage.insert("services.loadbalancers".into(), ONE.times((spec["type"] == "LoadBalancer").into()));
        }
        "resourceclaims.resource.k8s.io" => crate::kinds::devices::add_usage(spec, &mut usage),
        "persistentvolumeclaims" => {
            let size = quantity(lookup(spec, "resources.requests.storage"));
            usage.insert("requests.storage".into(), size);
            if let Some(class) = spec["storageClassName"].as_str() {
                usage.insert(format!("{class}.storageclass.storage.k8s.io/requests.storage"), size);
                usage.insert(format!("{class}.storageclass.storage.k8s.io/persistentvolumeclaims"), ONE);
            }
        }
        _ => {}
    }
    usage
}

fn add_compute(spec: &Value, usage: &mut Amounts) {
    let (mut requests, mut limits) = (resources::of_pod(spec, "requests"), resources::of_pod(spec, "limits"));
    for (name, overhead) in amounts(&spec["overhead"]) {
        limits.entry(name.clone()).and_modify(|limit| *limit += overhead);
        *requests.entry(name).or_default() += overhead;
    }
    for (name, amount) in requests {
        usage.insert(format!("requests.{name}"), amount);
        if resources::is_for_containers(&name) {
            usage.insert(name, amount);
        }
    }
    let native = limits.into_iter().filter(|(name, _)| resources::is_for_containers(name));
    usage.extend(native.map(|(name, amount)| (format!("limits.{name}"), amount)));
}

fn in_scope(quota: &Value, storage: &str, object: &Value) -> bool {
    let plain = items_at(quota, "spec.scopes").iter().map(|scope| json!({"scopeName": scope, "operator": "Exists"}));
    let mut scopes = plain.chain(items_at(quota, "spec.scopeSelector.matchExpressions").iter().cloned());
    let spec = &object["spec"];
    scopes.all(|scope| match (storage, text(&scope["scopeName"])) {
        ("pods", "Terminating") => spec.get("activeDeadlineSeconds").is_some(),
        ("pods", "NotTerminating") => spec.get("activeDeadlineSeconds").is_none(),
        ("pods", "BestEffort") => object["status"]["qosClass"] == "BestEffort",
        ("pods", "NotBestEffort") => object["status"]["qosClass"] != "BestEffort",
        ("pods", "PriorityClass") => admits(&scope, &spec["priorityClassName"]),
        ("pods", "CrossNamespacePodAffinity") => names_other_namespaces(&spec["affinity"]),
        ("persistentvolumeclaims", "VolumeAttributesClass") => admits(&scope, &spec["volumeAttributesClassName"]),
        _ => false,
    })
}

fn names_other_namespaces(affinity: &Value) -> bool {
    let lists = entries(&affinity["podAffinity"]).chain(entries(&affinity["podAntiAffinity"]));
    let mut terms = lists.flat_map(|(_, list)| items(list)).map(|term| term.get("podAffinityTerm").unwrap_or(term));
    terms.any(|term| term.get("namespaces").is_some() || term.get("namespaceSelector").is_some())
}

/// Where a quota limits CPU or memory, every container must say how much it takes.
fn specifies_enough(quota: &Value, spec: &Value) -> Verdict {
    if entries(&spec["resources"]).next().is_some() {
        return Ok(());
    }
    let missing = entries(&quota["status"]["hard"]).filter_map(|(limited, _)| {
        let (side, resource) = limited.split_once('.').unwrap_or(("requests", limited));
        let silent = all_containers(spec).filter(|container| container["resources"][side].get(resource).is_none());
        let mut names: Vec<&str> = silent.map(|container| text(&container["name"])).collect();
        names.sort_unstable();
        (matches!(resource, "cpu" | "memory") && !names.is_empty())
            .then(|| format!("{limited} for: {}", names.join(",")))
    });
    match missing.collect::<Vec<_>>().join("; ").as_str() {
        "" => Ok(()),
        missing => Err(format!("failed quota: {}: must specify {missing}", name(quota))),
    }
}

fn has_room(quota: &Value, wanted: &Amounts) -> Verdict {
    let (name, hard, used) = (name(quota), amounts(&quota["status"]["hard"]), amounts(&quota["status"]["used"]));
    if wanted.keys().any(|resource| !used.contains_key(resource)) {
        return Err(format!("status unknown for quota: {name}, resources: {}", commas(wanted.keys())));
    }
    let exceeded: Vec<&String> =
        wanted.keys().filter(|resource| used[*resource] + wanted[*resource] > hard[*resource]).collect();
    if exceeded.is_empty() {
        return Ok(());
    }
    let [requested, used, limited] = [wanted, &used, &hard]
        .map(|list| commas(exceeded.iter().map(|resource| format!("{resource}={}", list[*resource]))));
    Err(format!("exceeded quota: {name}, requested: {requested}, used: {used}, limited: {limited}"))
}
