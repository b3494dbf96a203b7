//! What a waiting Workload asks for, once defaults, exclusions and transformations are applied.
//!
//! Follows `AdjustResources`, `ValidateResources` and `ValidateLimitRange` in `pkg/workload/resources.go`, and
//! `totalRequestsFromPodSets` in `workload.go` beside it.

use std::{collections::BTreeMap, sync::Arc};

use towtank_objects::{
    Container, LimitRange, LimitRangeItem, NodeSelectorTerm, PodSpec, ResourceRequirements, Taint, Toleration,
};
use towtank_runtime::{
    CPU, FieldError, Labels, MEMORY, Quantity, ResourceList, Resources, field, fingerprint,
    json::{Value, items, json},
};

use crate::{
    api::{PodSet, ResourceFlavor, TopologyRequest, Workload},
    config::{Config, TransformationStrategy},
    dra::Charge,
    quota::{Amount, amount_of, quantity_of},
    release::{FeatureGate, rules::admission as rules},
};

/// By resource. Unlike in [`Resources`], a request for 0 is kept, since it is given a flavor.
pub type Amounts = BTreeMap<String, Amount>;

pub fn spell(amounts: &Amounts) -> ResourceList {
    amounts.iter().map(|(name, amount)| (name.clone(), quantity_of(name, *amount))).collect()
}

#[derive(Debug, PartialEq, Eq)]
pub struct Demand {
    pub pod_sets: Vec<PodSetResources>,
    /// Why no quota may be given for it.
    pub defect: Option<String>,
    /// All of upstream's scheduling hash but the priority, if `SchedulingEquivalenceHashing` is on.
    pub shape: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodSetResources {
    pub name: String,
    /// Less the pods that are no longer needed.
    pub count: i32,
    pub full_count: i32,
    pub min_count: i32,
    /// What each pod is charged.
    pub per_pod: Amounts,
    /// What each pod takes of a node.
    pub on_node: Resources,
    pub node_selector: Labels,
    /// The alternatives of its required node affinity.
    pub node_terms: Vec<NodeSelectorTerm>,
    pub tolerations: Vec<Toleration>,
    pub topology: Option<TopologyRequest>,
}

/// What the cluster adds to a pod template.
pub struct Surroundings<'a> {
    pub limit_ranges: &'a [Arc<LimitRange>],
    pub overhead_of: &'a dyn Fn(&str) -> Option<ResourceList>,
    /// For each pod set, if any has devices.
    pub devices: &'a [Charge],
}

impl Demand {
    pub fn of(workload: &Workload, config: &Config, surroundings: &Surroundings) -> Self {
        let ranges: Vec<_> = surroundings.limit_ranges.iter().flat_map(|range| &range.spec.limits).collect();
        let (mut above_limits, mut out_of_range) = (Vec::new(), Vec::new());
        let (mut pod_sets, mut shape) =
            (Vec::new(), config.enabled(FeatureGate::SchedulingEquivalenceHashing).then_some(0));
        for (index, pod_set) in workload.spec.pod_sets.iter().enumerate() {
            let mut spec = completed(pod_set.template.spec(), &ranges, surroundings);
            let has_own_resources = spec.resources != ResourceRequirements::default();
            let defaults_them = has_own_resources && config.follows(rules::POD_LEVEL_RESOURCES_ARE_DEFAULTED);
            if defaults_them {
                spec.resources = with_defaults(&spec.resources, &ranges, "Pod");
            }
            let (path, requests) = (format!("spec.podSets[{index}].template.spec"), pod_requests(&spec));
            for (list, containers) in [("initContainers", &spec.init_containers), ("containers", &spec.containers)] {
                for (index, Container { resources, .. }) in containers.iter().enumerate() {
                    let path = || format!("{path}.{list}[{index}]");
                    let excess = above(&resources.requests, &resources.limits);
                    above_limits.extend(invalid(path, excess, "requests must not exceed its limits"));
                    out_of_range.extend(outside(&ranges, "Container", &[&resources.requests, &resources.limits], path));
                }
            }
            if defaults_them {
                let excess = above(&spec.resources.requests, &spec.resources.limits);
                above_limits.extend(invalid(
                    || format!("{path}.resources"),
                    excess,
                    "requests must not exceed its limits",
                ));
            }
            out_of_range.extend(outside(&ranges, "Pod", &[&requests], || path.clone()));
            let reclaimable = workload.reclaimable(&pod_set.name, config);
            let mut resources = PodSetResources::new(pod_set, reclaimable, &requests, config);
            let devices = surroundings.devices.get(index).inspect(|charge| charge.apply(&mut resources.per_pod));
            shape = shape.map(|earlier| fingerprint((earlier, shape_of(pod_set, &spec, &resources), devices)));
            pod_sets.push(resources);
        }
        let faults = [
            ("resources validation failed", above_limits),
            ("resources didn't satisfy LimitRange constraints", out_of_range),
        ];
        let fault = faults.iter().find(|(_, errors)| !errors.is_empty());
        Self { pod_sets, shape, defect: fault.map(|(what, errors)| format!("{what}: {}", field::aggregate(errors))) }
    }
}

impl PodSetResources {
    fn new(pod_set: &PodSet, reclaimable: i32, requests: &ResourceList, config: &Config) -> Self {
        let spec = pod_set.template.spec();
        let mut on_node = Resources::from(requests);
        on_node.pods = 1;
        Self {
            name: pod_set.name.clone(),
            count: pod_set.count.saturating_sub(reclaimable).max(0),
            full_count: pod_set.count,
            min_count: pod_set.min_count.unwrap_or(pod_set.count).min(pod_set.count),
            per_pod: charged(requests, config),
            on_node,
            node_selector: spec.node_selector.clone(),
            node_terms: spec.affinity.node_affinity.required.clone().unwrap_or_default().node_selector_terms,
            tolerations: spec.tolerations.to_vec(),
            topology: pod_set.topology_request.clone(),
        }
    }

    pub fn total(&self, count: i32) -> Amounts {
        self.per_pod.iter().map(|(name, amount)| (name.clone(), amount * Amount::from(count))).collect()
    }

    /// Pod sets of one group get their flavors, and their places, together.
    pub fn group(&self) -> Option<&str> {
        self.topology.as_ref()?.pod_set_group_name.as_deref()
    }

    pub fn explicit_topology(&self) -> Option<&TopologyRequest> {
        self.topology.as_ref().filter(|request| request.is_explicit())
    }

    /// The first taint that keeps the pods off, though they are given the flavor's tolerations.
    pub fn untolerated<'a>(&self, taints: &'a [Taint], flavor: &ResourceFlavor) -> Option<&'a Taint> {
        let tolerated =
            |taint: &Taint| taint.is_tolerated_by(&self.tolerations) || taint.is_tolerated_by(&flavor.spec.tolerations);
        taints.iter().find(|taint| taint.repels() && !tolerated(taint))
    }
}

/// The parts of a pod's spec that ask for resources, as they will be once the API server has admitted the pod.
fn completed(template: &PodSpec, ranges: &[&LimitRangeItem], surroundings: &Surroundings) -> PodSpec {
    let complete = |container: &Container| {
        let resources = with_defaults(&container.resources, ranges, "Container");
        Container { resources, restart_policy: container.restart_policy.clone(), ..Container::default() }
    };
    let class = template.runtime_class_name.as_deref().filter(|_| template.overhead.is_empty());
    PodSpec {
        init_containers: template.init_containers.iter().map(complete).collect(),
        containers: Vec::from_iter(template.containers.iter().map(complete)).into(),
        resources: template.resources.clone(),
        overhead: class.and_then(surroundings.overhead_of).unwrap_or_else(|| template.overhead.clone()),
        ..PodSpec::default()
    }
}

fn with_defaults(resources: &ResourceRequirements, ranges: &[&LimitRangeItem], kind: &str) -> ResourceRequirements {
    let fill = |list: &mut ResourceList, from: &ResourceList| {
        from.iter().for_each(|(name, amount)| _ = list.entry(name.clone()).or_insert(*amount));
    };
    let ResourceRequirements { mut requests, mut limits, claims } = resources.clone();
    for range in ranges.iter().filter(|range| range.kind == kind) {
        fill(&mut limits, &range.default);
        fill(&mut requests, &range.default_request);
    }
    fill(&mut requests, &limits);
    ResourceRequirements { requests, limits, claims }
}

/// What makes two pod sets equivalent: `SpecShape` in `pkg/util/pod/pod.go`, with the counts.
fn shape_of(pod_set: &PodSet, completed: &PodSpec, resources: &PodSetResources) -> u64 {
    const FIELDS: [&str; 7] = [
        "nodeSelector",
        "affinity",
        "tolerations",
        "runtimeClassName",
        "priority",
        "topologySpreadConstraints",
        "resourceClaims",
    ];
    let template = pod_set.template.to_json();
    let containers = |list: &str, completed: &[Container]| -> Value {
        let both = items(&template["spec"][list]).iter().zip(completed);
        both.map(|(written, completed)| json!([written["ports"], completed.resources.requests])).collect()
    };
    let shape = json!([
        FIELDS.map(|field| &template["spec"][field]),
        containers("initContainers", &completed.init_containers),
        containers("containers", &completed.containers),
        completed.overhead,
        completed.resources.requests,
        pod_set.topology_request,
    ]);
    fingerprint((&pod_set.name, resources.count, pod_set.min_count, shape.to_string()))
}

/// [`PodSpec::requests`], with the zero and negative requests that a Workload can hold and a pod cannot.
fn pod_requests(spec: &PodSpec) -> ResourceList {
    let mut requests = spec.requests().to_list();
    let pod_level = spec.resources.requests.iter().filter(|(name, _)| matches!(name.as_str(), CPU | MEMORY));
    let containers = spec.init_containers.iter().chain(&spec.containers);
    for (name, amount) in containers.flat_map(|container| &container.resources.requests).chain(pod_level) {
        requests.entry(name.clone()).or_insert(*amount);
    }
    requests
}

/// `applyResourceTransformations`, after `dropExcludedResources`.
fn charged(requests: &ResourceList, config: &Config) -> Amounts {
    let (settings, is_exact) = (&config.resources, config.follows(rules::TRANSFORMATIONS_ARE_EXACT));
    let counts = |name: &str| !settings.exclude_resource_prefixes.iter().any(|prefix| name.starts_with(prefix));
    let multiply =
        |amount: Quantity, by: Quantity| if is_exact { amount.product(by) } else { amount.times(by.value()) };
    let (mut retained, mut generated) = (ResourceList::new(), ResourceList::new());
    for (name, amount) in requests.iter().filter(|(name, _)| counts(name)) {
        let Some(rule) = settings.transformations.iter().find(|rule| rule.input == *name) else {
            retained.insert(name.clone(), *amount);
            continue;
        };
        let factor = rule.multiply_by.as_ref().filter(|name| counts(name)).and_then(|name| requests.get(name));
        let multiplied = factor.map_or(*amount, |factor| multiply(*amount, *factor));
        for (output, each) in &rule.outputs {
            *generated.entry(output.clone()).or_default() += multiply(*each, multiplied);
        }
        if rule.strategy == TransformationStrategy::Retain {
            retained.insert(name.clone(), if is_exact { *amount } else { multiplied });
        }
    }
    for (name, amount) in generated {
        *retained.entry(name).or_default() += if is_exact { amount.max(Quantity::default()) } else { amount };
    }
    retained.iter().map(|(name, amount)| (name.clone(), amount_of(name, *amount))).collect()
}

fn above<'a>(amounts: &'a ResourceList, bounds: &ResourceList) -> Vec<&'a String> {
    let exceeds = |(name, amount): &(&String, &Quantity)| bounds.get(*name).is_some_and(|bound| *amount > bound);
    amounts.iter().filter(exceeds).map(|(name, _)| name).collect()
}

fn outside(
    ranges: &[&LimitRangeItem],
    kind: &str,
    lists: &[&ResourceList],
    path: impl Fn() -> String + Copy,
) -> impl Iterator<Item = FieldError> {
    let (mut too_high, mut too_low) = (Vec::new(), Vec::new());
    for range in ranges.iter().filter(|range| range.kind == kind) {
        too_high.extend(lists.iter().flat_map(|list| above(list, &range.max)));
        too_low.extend(lists.iter().flat_map(|list| above(&range.min, list)));
    }
    let too_high = invalid(path, too_high, "requests must not be above the limitRange max");
    too_high.into_iter().chain(invalid(path, too_low, "requests must not be below the limitRange min"))
}

fn invalid(path: impl Fn() -> String, mut resources: Vec<&String>, rule: &str) -> Option<FieldError> {
    resources.sort();
    resources.dedup();
    (!resources.is_empty()).then(|| FieldError::invalid(path(), resources, rule))
}

#[cfg(test)]
mod tests;
