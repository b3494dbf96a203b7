//! Node pools: groups of like machines, as the cluster file describes them.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;
use towtank_objects::{INSTANCE_TYPE_LABEL, Taint, ZONE_LABEL};
use towtank_runtime::{GPU, Labels, ObjectRef, Resource, ResourceList};

use crate::{
    CapacityType, DeviceGroup, InstanceType, Invalid, Launch, Profile, Span, catalogue::Catalogue,
    config::unknown_size, grammar,
};

/// Names a node's pool, on every cloud.
pub const POOL_LABEL: &str = "agentpool";
/// Four times the size of the largest cluster that Kubernetes supports.
const MOST_NODES: u32 = 20_000;
/// Leaves room for a node's number within the 63 characters of a label's value.
const LONGEST_NAME: usize = 55;

/// A group of like nodes.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct NodePool {
    /// The value of its nodes' label `agentpool`.
    pub name: String,
    /// A size from the catalogue. Without it and `allocatable`, Standard_D4s_v3.
    pub instance_type: Option<String>,
    /// What pods can use of each node. Beside `instanceType` it replaces the amounts that it names.
    #[serde(default)]
    pub allocatable: ResourceList,
    /// What each node publishes for ResourceClaims, in place of what its `instanceType` does.
    pub devices: Option<Vec<DeviceGroup>>,
    /// `on-demand` or `spot`.
    #[serde(default)]
    pub capacity_type: CapacityType,
    /// The hourly price of one node, in place of the catalogue's.
    pub price: Option<f64>,
    /// How many nodes are Ready at the start: `minCount`, or else 1.
    pub count: Option<u32>,
    /// The autoscaler removes no node below this.
    pub min_count: Option<u32>,
    /// Makes the pool autoscaled.
    pub max_count: Option<u32>,
    /// Nodes are dealt over these in turn.
    #[serde(default)]
    pub zones: Vec<String>,
    #[serde(default)]
    pub labels: Labels,
    #[serde(default)]
    pub annotations: Labels,
    #[serde(default)]
    pub taints: Vec<Taint>,
    /// From launch to Ready: a duration, or `{min, max}`.
    #[serde(default = "two_minutes")]
    pub boot_time: Span,
}

fn two_minutes() -> Span {
    Span::of(Duration::from_secs(120))
}

/// A pool is no API object, but the journal has things to say about it.
pub fn pool_reference(name: &str) -> ObjectRef {
    ObjectRef { uid: format!("pool/{name}").into(), ..Resource::new("towtank/v1", "Pool", "pools").named("", name) }
}

impl NodePool {
    /// The sizes between which the autoscaler keeps it, if it is autoscaled.
    pub fn limits(&self) -> Option<RangeInclusive<u32>> {
        Some(self.min_count.unwrap_or(0)..=self.max_count?)
    }

    pub(crate) fn initial_count(&self) -> u32 {
        self.count.or(self.min_count).unwrap_or(1).min(self.max_count.unwrap_or(u32::MAX))
    }

    /// What every launch in the pool has in common.
    pub(crate) fn prototype(&self, catalogue: &Catalogue) -> Launch {
        let instance_type = self.size(catalogue).unwrap_or_default();
        let mut labels = instance_type.labels.clone();
        labels.retain(|key, _| !key.starts_with("karpenter."));
        let Profile { gpu_label, spot_label, .. } = catalogue.profile;
        let mut add = |key: &str, value: &str| labels.insert(key, value);
        add(POOL_LABEL, &self.name);
        add("kubernetes.io/os", "linux");
        if !instance_type.name.is_empty() {
            add(INSTANCE_TYPE_LABEL, &instance_type.name);
            add("kubernetes.io/arch", &instance_type.arch);
            if instance_type.allocatable.get(GPU).is_some_and(|gpus| !gpus.is_zero()) {
                add(gpu_label.0, gpu_label.1);
            }
        }
        if self.capacity_type == CapacityType::Spot {
            add(spot_label.0, spot_label.1);
        }
        labels.extend(&self.labels);
        Launch {
            node: String::new(),
            pool: self.name.clone(),
            instance_type,
            zone: labels.get(ZONE_LABEL).unwrap_or_default().to_owned(),
            capacity_type: self.capacity_type,
            labels,
            annotations: self.annotations.clone(),
            taints: self.taints.clone(),
            boot_time: self.boot_time,
        }
    }

    /// Nothing if the catalogue lacks it.
    fn size(&self, catalogue: &Catalogue) -> Option<InstanceType> {
        let default = self.allocatable.is_empty().then_some(catalogue.profile.default_size);
        let mut size = match self.instance_type.as_deref().or(default) {
            Some(name) => catalogue.find(name)?,
            None => InstanceType { prices: BTreeMap::from([(self.capacity_type, 0.0)]), ..InstanceType::default() },
        };
        for (name, amount) in &self.allocatable {
            size.allocatable.insert(name.clone(), *amount);
            size.capacity.entry(name.clone()).and_modify(|capacity| *capacity = (*capacity).max(*amount));
        }
        size.devices = self.devices.clone().unwrap_or(size.devices);
        size.prices.extend(self.price.map(|price| (self.capacity_type, price)));
        Some(size.completed())
    }

    pub(crate) fn check(&self, catalogue: &Catalogue) -> Result<(), Invalid> {
        let invalid = |path: &str, cause: &str| Err((path.to_owned(), cause.to_owned()));
        let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        let name = self.name.as_str();
        if name.is_empty() || name.len() > LONGEST_NAME || !name.chars().all(allowed) || name.trim_matches('-') != name
        {
            return invalid("name", &format!("write up to {LONGEST_NAME} lower-case letters, digits and inner dashes"));
        }
        let Some(size) = self.size(catalogue) else {
            return invalid(
                "instanceType",
                &unknown_size(self.instance_type.as_deref().unwrap_or_default(), catalogue),
            );
        };
        size.check_resources()?;
        match size.prices.get(&self.capacity_type) {
            None => return invalid("capacityType", &format!("{} has no {} price", size.name, self.capacity_type)),
            Some(price) if *price < 0.0 => return invalid("price", "a price cannot be negative"),
            Some(_) => {}
        }
        if let Some(index) = self.zones.iter().position(|zone| !size.is_offered_in(zone)) {
            return invalid(&format!("zones[{index}]"), &format!("{} is not offered in this zone", size.name));
        }
        grammar::check_zones(&self.zones)?;
        grammar::check_labels(&self.labels, "labels")?;
        grammar::check_annotations(&self.annotations)?;
        grammar::check_taints(&self.taints)?;
        grammar::check_resource_names(&self.allocatable, "allocatable")?;
        self.check_counts()
    }

    fn check_counts(&self) -> Result<(), Invalid> {
        if self.min_count.is_some() && self.max_count.is_none() {
            return Err(("minCount".into(), "it needs a maxCount; a pool of fixed size has a count".into()));
        }
        for (key, count) in [("maxCount", self.max_count), ("minCount", self.min_count), ("count", self.count)] {
            let cause = match (count, self.max_count) {
                (Some(count), _) if count > MOST_NODES => format!("a pool can have at most {MOST_NODES} nodes"),
                (Some(count), Some(most)) if count > most => format!("{count} is above maxCount, {most}"),
                _ => continue,
            };
            return Err((key.into(), cause));
        }
        Ok(())
    }
}
