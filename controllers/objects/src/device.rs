//! The kinds of `resource.k8s.io/v1`, with the fields that Kubernetes 1.34 keeps under its default feature gates.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{NodeSelector, Pod, is_default};
use towtank_runtime::{Meta, Quantity, View, json::Value, object};

/// The most devices that one claim can be given, and what quota counts for `allocationMode: All`.
pub const MAX_DEVICES_PER_CLAIM: i64 = 32;
/// The most pods that can share a claim.
pub const MAX_CLAIM_CONSUMERS: usize = 256;
/// The scheduler puts it on a claim that it allocates.
pub const CLAIM_FINALIZER: &str = "resource.kubernetes.io/delete-protection";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DeviceClass {
    pub metadata: Meta,
    pub spec: DeviceClassSpec,
}

object!(DeviceClass, "resource.k8s.io/v1", "DeviceClass", "deviceclasses");

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceClassSpec {
    pub selectors: Vec<DeviceSelector>,
    pub config: Vec<DeviceConfiguration>,
    /// The API server drops it, unless its gate `DRAExtendedResource` is on.
    pub extended_resource_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DeviceSelector {
    pub cel: CelSelector,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct CelSelector {
    pub expression: String,
}

/// Of a class, a claim or an allocation. Only the last has a `source`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct DeviceConfiguration {
    pub source: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<String>,
    pub opaque: Value,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourceSlice {
    pub metadata: Meta,
    pub spec: ResourceSliceSpec,
}

object!(ResourceSlice, "resource.k8s.io/v1", "ResourceSlice", "resourceslices", link = |slice| &slice.spec.node_name);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceSliceSpec {
    pub driver: String,
    pub pool: ResourcePool,
    pub node_name: String,
    pub node_selector: Option<NodeSelector>,
    pub all_nodes: bool,
    pub devices: Vec<Device>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourcePool {
    pub name: String,
    pub generation: i64,
    pub resource_slice_count: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Device {
    pub name: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, DeviceAttribute>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub capacity: BTreeMap<String, DeviceCapacity>,
}

/// Exactly one is set.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct DeviceAttribute {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub int: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bool: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub string: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct DeviceCapacity {
    pub value: Quantity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourceClaim {
    pub metadata: Meta,
    pub spec: ResourceClaimSpec,
    pub status: ResourceClaimStatus,
}

object!(ResourceClaim, "resource.k8s.io/v1", "ResourceClaim", "resourceclaims");

impl ResourceClaim {
    pub fn is_reserved_for(&self, pod: &Pod) -> bool {
        self.status.reserved_for.iter().any(|consumer| consumer.uid == pod.uid())
    }

    /// The devices that it keeps from other claims, which those with admin access are not.
    pub fn held_devices(&self) -> impl Iterator<Item = &DeviceResult> {
        let results = self.status.allocation.iter().flat_map(|allocation| &allocation.devices.results);
        results.filter(|result| !result.admin_access)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ResourceClaimSpec {
    pub devices: DeviceClaim,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DeviceClaim {
    pub requests: Vec<DeviceRequest>,
    pub constraints: Vec<DeviceConstraint>,
    pub config: Vec<DeviceConfiguration>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceRequest {
    pub name: String,
    pub exactly: Option<ExactDeviceRequest>,
    pub first_available: Vec<ExactDeviceRequest>,
}

impl DeviceRequest {
    /// The ways to meet it, best first.
    pub fn alternatives(&self) -> &[ExactDeviceRequest] {
        self.exactly.as_ref().map_or(&self.first_available, std::slice::from_ref)
    }
}

/// Upstream's `DeviceSubRequest` too, which has a name and no admin access.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExactDeviceRequest {
    pub name: String,
    pub device_class_name: String,
    pub selectors: Vec<DeviceSelector>,
    /// `ExactCount` or `All`.
    pub allocation_mode: String,
    pub count: i64,
    pub admin_access: bool,
}

impl ExactDeviceRequest {
    pub fn wants_all(&self) -> bool {
        self.allocation_mode == "All"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceConstraint {
    /// Empty means all.
    pub requests: Vec<String>,
    pub match_attribute: String,
    pub distinct_attribute: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceClaimStatus {
    pub allocation: Option<AllocationResult>,
    pub reserved_for: Vec<ClaimConsumer>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AllocationResult {
    pub devices: AllocatedDevices,
    /// `None` is every node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<NodeSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct AllocatedDevices {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub results: Vec<DeviceResult>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub config: Vec<DeviceConfiguration>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceResult {
    /// `request`, or `request/alternative`.
    pub request: String,
    pub driver: String,
    pub pool: String,
    pub device: String,
    #[serde(skip_serializing_if = "is_default")]
    pub admin_access: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimConsumer {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub api_group: String,
    pub resource: String,
    pub name: String,
    pub uid: String,
}

impl ClaimConsumer {
    pub fn of(pod: &Pod) -> Self {
        Self { api_group: String::new(), resource: "pods".into(), name: pod.name().into(), uid: pod.uid().into() }
    }

    pub fn is_pod(&self) -> bool {
        self.api_group.is_empty() && self.resource == "pods"
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourceClaimTemplate {
    pub metadata: Meta,
    pub spec: ResourceClaimTemplateSpec,
}

object!(ResourceClaimTemplate, "resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Value")]
pub struct ResourceClaimTemplateSpec {
    pub spec: ResourceClaimSpec,
    /// `metadata` and `spec` whole, for making a claim.
    pub json: Value,
}

impl From<Value> for ResourceClaimTemplateSpec {
    fn from(json: Value) -> Self {
        Self { spec: ResourceClaimSpec::deserialize(&json["spec"]).unwrap_or_default(), json }
    }
}

/// An entry of a pod's `spec.resourceClaims`, or of its `status.resourceClaimStatuses`, which names no template.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodResourceClaim {
    pub name: String,
    pub resource_claim_name: Option<String>,
    pub resource_claim_template_name: Option<String>,
}

/// What an entry of a pod's `spec.resourceClaims` stands for. Upstream: `resourceclaim.Name`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClaimName<'a> {
    Named(&'a str),
    /// Made from a template, so the pod must own it.
    Generated(&'a str),
    NotCreatedYet,
    /// The pod's status says that it needs none.
    Unneeded,
}

impl<'a> ClaimName<'a> {
    pub fn name(self) -> Option<&'a str> {
        match self {
            Self::Named(name) | Self::Generated(name) => Some(name),
            Self::NotCreatedYet | Self::Unneeded => None,
        }
    }
}

impl Pod {
    pub fn claim_name<'a>(&'a self, entry: &'a PodResourceClaim) -> ClaimName<'a> {
        if let Some(name) = &entry.resource_claim_name {
            return ClaimName::Named(name);
        }
        match self.status.resource_claim_statuses.iter().find(|status| status.name == entry.name) {
            Some(status) => status.resource_claim_name.as_deref().map_or(ClaimName::Unneeded, ClaimName::Generated),
            None => ClaimName::NotCreatedYet,
        }
    }

    /// The names of its ResourceClaims, as far as they are known.
    pub fn resource_claim_names(&self) -> impl Iterator<Item = &str> {
        self.spec.resource_claims.iter().filter_map(|entry| self.claim_name(entry).name())
    }
}
