//! Those of kube-apiserver's flags that the server follows.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use towtank_machinery::json::Value;

use crate::context::User;

#[derive(Clone)]
pub struct Flags {
    /// The addresses that Services can have. The first is that of `kubernetes`.
    pub service_cluster_ips: RangeInclusive<Ipv4Addr>,
    pub service_node_ports: RangeInclusive<u32>,
    pub secure_port: u16,
    /// Those that are turned on or off by name.
    pub admission_plugins: BTreeMap<String, bool>,
    /// Those that are turned on by name.
    pub feature_gates: BTreeSet<String>,
    /// The authorization mode `AlwaysAllow`.
    pub always_allow: bool,
    pub anonymous_auth: bool,
    pub service_account_issuer: String,
    /// Without any, the issuer is the audience.
    pub api_audiences: Vec<String>,
    /// Users by their static tokens.
    pub tokens: BTreeMap<String, User>,
    /// UIDs are random, as upstream's are.
    pub random_uids: bool,
    /// Objects of built-in kinds in which the server publishes its flags. They are stored unchecked.
    pub own_objects: Vec<Value>,
}

impl Default for Flags {
    fn default() -> Self {
        Self {
            service_cluster_ips: Ipv4Addr::new(10, 96, 0, 1)..=Ipv4Addr::new(10, 96, 255, 254),
            service_node_ports: 30000..=32767,
            secure_port: 6443,
            admission_plugins: BTreeMap::new(),
            feature_gates: BTreeSet::new(),
            always_allow: false,
            anonymous_auth: true,
            service_account_issuer: "https://kubernetes.default.svc".into(),
            api_audiences: Vec::new(),
            tokens: BTreeMap::new(),
            random_uids: false,
            own_objects: Vec::new(),
        }
    }
}

impl Flags {
    /// The gates that are off by default and can be turned on. Their fields are then stored, without checks.
    pub const FEATURE_GATES: [&str; 5] = [
        "DRAConsumableCapacity",
        "DRADeviceBindingConditions",
        "DRADeviceTaints",
        "DRAExtendedResource",
        "DRAPartitionableDevices",
    ];

    /// The admission plugins that can be turned on and off.
    pub const ADMISSION_PLUGINS: [&str; 17] = [
        "DefaultIngressClass",
        "DefaultStorageClass",
        "DefaultTolerationSeconds",
        "LimitRanger",
        "MutatingAdmissionWebhook",
        "NamespaceLifecycle",
        "OwnerReferencesPermissionEnforcement",
        "PersistentVolumeClaimResize",
        "PodSecurity",
        "Priority",
        "ResourceQuota",
        "RuntimeClass",
        "ServiceAccount",
        "StorageObjectInUseProtection",
        "TaintNodesByCondition",
        "ValidatingAdmissionPolicy",
        "ValidatingAdmissionWebhook",
    ];

    pub(crate) fn audiences(&self) -> Vec<&str> {
        match &self.api_audiences[..] {
            [] => vec![&self.service_account_issuer],
            listed => listed.iter().map(String::as_str).collect(),
        }
    }
}
