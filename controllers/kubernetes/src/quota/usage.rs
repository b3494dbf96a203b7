//! What one object takes of a ResourceQuota.

use serde::Deserialize;
use towtank_objects::*;
use towtank_runtime::{json::Value, labels::Requirement, quantity::Format, *};

pub const ONE: Quantity = Quantity::from_value(1, Format::Decimal);
/// It follows the name of a DeviceClass.
pub const DEVICES: &str = ".deviceclass.resource.k8s.io/devices";

/// One of a quota's scopes.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Scope {
    pub scope_name: String,
    pub operator: labels::Operator,
    #[serde(default)]
    pub values: Vec<String>,
}

impl Scope {
    pub fn covers(&self, pod: &Pod) -> bool {
        let spec = &pod.spec;
        match self.scope_name.as_str() {
            "Terminating" => spec.active_deadline_seconds.is_some(),
            "NotTerminating" => spec.active_deadline_seconds.is_none(),
            "BestEffort" => is_best_effort(spec),
            "NotBestEffort" => !is_best_effort(spec),
            "PriorityClass" => self.admits(&spec.priority_class_name),
            "CrossNamespacePodAffinity" => [&spec.affinity.pod_affinity, &spec.affinity.pod_anti_affinity]
                .into_iter()
                .flat_map(|terms| terms.required.iter().chain(terms.preferred.iter().map(|it| &it.pod_affinity_term)))
                .any(|term| !term.namespaces.is_empty() || term.namespace_selector.is_some()),
            _ => false,
        }
    }

    pub fn covers_claim(&self, claim: &Value) -> bool {
        self.scope_name == "VolumeAttributesClass"
            && self.admits(json::text(&claim["spec"]["volumeAttributesClassName"]))
    }

    fn admits(&self, class: &str) -> bool {
        let requirement = Requirement { key: String::new(), operator: self.operator, values: self.values.clone() };
        requirement.admits(Some(class).filter(|class| !class.is_empty()))
    }
}

fn is_best_effort(spec: &PodSpec) -> bool {
    let all = spec.containers.iter().chain(&spec.init_containers).map(|it| &it.resources).chain([&spec.resources]);
    all.flat_map(|it| it.requests.iter().chain(&it.limits))
        .all(|(name, amount)| amount.is_zero() || (name != CPU && name != MEMORY))
}

pub fn add(total: &mut ResourceList, amounts: &ResourceList) {
    amounts.iter().for_each(|(name, amount)| *total.entry(name.clone()).or_default() += *amount);
}

/// A finished pod is counted as an object, and takes nothing else.
pub fn of_pod(pod: &Pod) -> ResourceList {
    let mut usage = ResourceList::from([("count/pods".into(), ONE)]);
    if pod.is_finished() {
        return usage;
    }
    let (mut requests, mut limits) = (peak(&pod.spec, |it| &it.requests), peak(&pod.spec, |it| &it.limits));
    add(&mut requests, &pod.spec.overhead);
    limits.iter_mut().for_each(|(name, limit)| *limit += pod.spec.overhead.get(name).copied().unwrap_or_default());
    usage.insert(PODS.into(), ONE);
    usage.extend(requests.iter().map(|(name, amount)| (format!("requests.{name}"), *amount)));
    usage.extend(requests.into_iter().filter(|(name, _)| !name.contains('/')));
    usage.extend(
        limits
            .into_iter()
            .filter(|(name, _)| !name.contains('/'))
            .map(|(name, amount)| (format!("limits.{name}"), amount)),
    );
    usage
}

/// In quantities, since a quota's status keeps the suffixes that the pods use.
fn peak(spec: &PodSpec, side: fn(&ResourceRequirements) -> &ResourceList) -> ResourceList {
    let (mut lasting, mut stages) = (ResourceList::new(), Vec::new());
    for container in &spec.init_containers {
        let mut during = lasting.clone();
        add(&mut during, side(&container.resources));
        if container.is_sidecar() { lasting = during } else { stages.push(during) }
    }
    spec.containers.iter().for_each(|container| add(&mut lasting, side(&container.resources)));
    for (name, amount) in stages.into_iter().flatten() {
        let most = lasting.entry(name).or_default();
        *most = amount.max(*most);
    }
    lasting.extend(side(&spec.resources).clone());
    lasting
}

pub fn of_service(service: &Value) -> ResourceList {
    let spec = &service["spec"];
    let node_ports = json::items(&spec["ports"]).iter().filter(|port| port.get("nodePort").is_some()).count();
    let balancers = i64::from(spec["type"] == "LoadBalancer");
    [
        ("services.nodeports".into(), ONE.times(node_ports as i64)),
        ("services.loadbalancers".into(), ONE.times(balancers)),
    ]
    .into()
}

pub fn of_claim(claim: &Value) -> ResourceList {
    let size = Quantity::deserialize(&claim["spec"]["resources"]["requests"]["storage"]).unwrap_or_default();
    let mut usage = ResourceList::from([("requests.storage".into(), size)]);
    if let Some(class) = claim["spec"]["storageClassName"].as_str() {
        usage.insert(format!("{class}.storageclass.storage.k8s.io/requests.storage"), size);
        usage.insert(format!("{class}.storageclass.storage.k8s.io/persistentvolumeclaims"), ONE);
    }
    usage
}

/// Each request counts for the most that it could get of each class.
pub fn of_resource_claim(claim: &Value) -> ResourceList {
    let mut usage = ResourceList::new();
    for request in ResourceClaimSpec::deserialize(&claim["spec"]).unwrap_or_default().devices.requests {
        let mut most = ResourceList::new();
        for way in request.alternatives() {
            let count = most.entry(format!("{}{DEVICES}", way.device_class_name)).or_default();
            *count = ONE.times(if way.wants_all() { MAX_DEVICES_PER_CLAIM } else { way.count }).max(*count);
        }
        add(&mut usage, &most);
    }
    usage
}

#[cfg(test)]
mod tests {
    use towtank_runtime::json::json;

    use super::*;
    use crate::testing::view;

    #[test]
    fn a_pod_takes_its_peak_until_it_finishes() {
        let spec = json!({
            "initContainers": [{"resources": {"requests": {"cpu": "2"}}}],
            "containers": [{"resources": {"requests": {"cpu": "1", "nvidia.com/gpu": "1"}, "limits": {"memory": "1G"}}}],
        });
        let usage = |phase: &str| json!(of_pod(&view(json!({"spec": spec, "status": {"phase": phase}}))));
        let pending = json!({
            "count/pods": "1", "pods": "1", "cpu": "2", "requests.cpu": "2", "requests.nvidia.com/gpu": "1", "limits.memory": "1G",
        });
        assert_eq!([usage("Pending"), usage("Failed")], [pending, json!({"count/pods": "1"})]);
    }
}
