//! The devices that a size of machine has, and the ResourceSlices that their driver would write for a node.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use towtank_objects::{Device, DeviceAttribute, DeviceCapacity, Node, ResourceSlice};
use towtank_runtime::{
    Addressed, ApiError, Context, Object, ResourceList, View,
    json::{Value, json},
    names,
};

use crate::Invalid;

const DEVICES_PER_SLICE: usize = 128;
const MOST_DEVICES: u32 = 1024;
const MOST_TRAITS: usize = 32;

/// Like devices that each node publishes in a ResourceSlice.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeviceGroup {
    /// Such as `gpu.nvidia.com`. Its devices are numbered after its first word: `gpu-0`, `gpu-1`.
    pub driver: String,
    /// How many each node has.
    #[serde(default = "one")]
    pub count: u32,
    /// Each is a string, an integer, a boolean or `{version: 1.2.3}`.
    #[serde(default)]
    attributes: BTreeMap<String, Attribute>,
    /// Of each device, such as `memory: 80Gi`.
    #[serde(default)]
    capacity: ResourceList,
}

fn one() -> u32 {
    1
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "write a string, an integer, a boolean or {version: 1.2.3}")]
enum Attribute {
    Bool(bool),
    Int(i64),
    String(String),
    Typed(Typed),
}

/// As a ResourceSlice has it.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Typed {
    Bool(bool),
    Int(i64),
    String(String),
    Version(String),
}

impl Attribute {
    fn published(&self) -> DeviceAttribute {
        let mut published = DeviceAttribute::default();
        match self.clone() {
            Self::Bool(flag) | Self::Typed(Typed::Bool(flag)) => published.bool = Some(flag),
            Self::Int(number) | Self::Typed(Typed::Int(number)) => published.int = Some(number),
            Self::String(text) | Self::Typed(Typed::String(text)) => published.string = Some(text),
            Self::Typed(Typed::Version(version)) => published.version = Some(version),
        }
        published
    }
}

/// What the API server would refuse of the slices.
pub(crate) fn check(groups: &[DeviceGroup]) -> Result<(), Invalid> {
    let is_domain = |name: &str| name.len() <= 63 && names::subdomain(name).is_empty();
    let mut total = 0u32;
    for (index, group) in groups.iter().enumerate() {
        let invalid = |field: &str, cause: &str| Err((format!("devices[{index}].{field}"), cause.to_owned()));
        if !is_domain(&group.driver) {
            return invalid("driver", "write a domain in lower case, of up to 63 characters, such as gpu.nvidia.com");
        }
        total = total.saturating_add(group.count);
        if total > MOST_DEVICES {
            return invalid("count", &format!("a node can have at most {MOST_DEVICES} devices"));
        }
        if group.attributes.len() + group.capacity.len() > MOST_TRAITS {
            return invalid(
                "attributes",
                &format!("a device can have at most {MOST_TRAITS} attributes and capacities"),
            );
        }
        let attributes = group.attributes.keys().map(|name| ("attributes", name));
        for (field, name) in attributes.chain(group.capacity.keys().map(|name| ("capacity", name))) {
            let (domain, own) = name.split_once('/').unwrap_or((&group.driver, name));
            if !is_domain(domain) || own.len() > 32 || !names::is_identifier(own) {
                let cause = "write up to 32 letters, digits and underscores, perhaps after a domain and a slash";
                return invalid(&format!("{field}.{name}"), cause);
            }
        }
        for (name, attribute) in &group.attributes {
            let DeviceAttribute { string, version, .. } = attribute.published();
            if version.as_ref().is_some_and(|version| !names::is_semver(version)) {
                return invalid(&format!("attributes.{name}"), "write a semantic version, such as 1.2.3");
            }
            if string.or(version).is_some_and(|text| text.len() > 64) {
                return invalid(&format!("attributes.{name}"), "a value can have at most 64 characters");
            }
        }
    }
    Ok(())
}

/// Each driver has one pool, which is named after the node.
fn manifests(groups: &[DeviceGroup], node: &str) -> Vec<Value> {
    let mut pools: BTreeMap<&str, Vec<Device>> = BTreeMap::new();
    for group in groups {
        let word = group.driver.split('.').next().unwrap_or_default();
        let attributes: BTreeMap<_, _> =
            group.attributes.iter().map(|(name, it)| (name.clone(), it.published())).collect();
        let capacity: BTreeMap<_, _> =
            group.capacity.iter().map(|(name, value)| (name.clone(), DeviceCapacity { value: *value })).collect();
        let pool = pools.entry(&group.driver).or_default();
        for _ in 0..group.count {
            let name = format!("{word:.58}-{}", pool.len());
            pool.push(Device { name, attributes: attributes.clone(), capacity: capacity.clone() });
        }
    }
    let mut slices = Vec::new();
    for (driver, devices) in pools {
        let pool =
            json!({"name": node, "generation": 1, "resourceSliceCount": devices.len().div_ceil(DEVICES_PER_SLICE)});
        slices.extend(devices.chunks(DEVICES_PER_SLICE).enumerate().map(|(number, devices)| {
            json!({
                "metadata": {"name": format!("{node}-{driver}-{number}")},
                "spec": {"driver": driver, "nodeName": node, "pool": pool, "devices": devices},
            })
        }));
    }
    slices
}

pub(crate) fn imagined(groups: &[DeviceGroup], node: &str) -> Vec<ResourceSlice> {
    manifests(groups, node).iter().filter_map(|slice| ResourceSlice::read(slice).ok()).collect()
}

/// The Node owns them, so they go with it.
pub(crate) async fn publish(cx: &Context, groups: &[DeviceGroup], node: &Node) -> Result<(), ApiError> {
    for mut slice in manifests(groups, node.name()) {
        slice["metadata"]["ownerReferences"] = json!([node.as_controller()]);
        match cx.create(&ResourceSlice::RESOURCE, slice).await {
            Err(error) if !error.is_already_exists() => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
