//! The fields of an EC2NodeClass.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towtank_runtime::{Labels, Quantity, json::Value};

/// Settings that are stored as they are.
type Section = Option<BTreeMap<String, Value>>;

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub subnet_selector_terms: Vec<SubnetTerm>,
    pub security_group_selector_terms: Vec<SecurityGroupTerm>,
    pub capacity_reservation_selector_terms: Vec<ReservationTerm>,
    pub ami_selector_terms: Vec<AmiTerm>,
    pub ami_family: Option<Family>,
    pub role: Option<String>,
    pub instance_profile: Option<String>,
    pub user_data: Option<String>,
    pub tags: Labels,
    pub kubelet: Kubelet,
    #[schemars(length(max = 50))]
    pub block_device_mappings: Vec<BlockDeviceMapping>,
    #[schemars(extend("enum" = ["RAID0"]))]
    pub instance_store_policy: Option<String>,
    #[schemars(length(max = 150))]
    pub network_interfaces: Vec<NetworkInterface>,
    #[serde(rename = "associatePublicIPAddress")]
    pub associate_public_ip_address: Option<bool>,
    pub ip_prefix_count: Option<i32>,
    pub detailed_monitoring: Option<bool>,
    pub context: Option<String>,
    pub metadata_options: Section,
    pub connection_tracking: Section,
    pub cpu_options: Section,
    pub placement_group_selector: Section,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub enum Family {
    #[serde(rename = "AL2")]
    Al2,
    #[serde(rename = "AL2023")]
    Al2023,
    Bottlerocket,
    Custom,
    Windows2019,
    Windows2022,
    Windows2025,
}

/// Each family that an alias can name, with its name there and in `amiFamily`.
pub const ALIASES: [(Family, &str, &str); 6] = [
    (Family::Al2, "al2", "AL2"),
    (Family::Al2023, "al2023", "AL2023"),
    (Family::Bottlerocket, "bottlerocket", "Bottlerocket"),
    (Family::Windows2019, "windows2019", "Windows2019"),
    (Family::Windows2022, "windows2022", "Windows2022"),
    (Family::Windows2025, "windows2025", "Windows2025"),
];

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct SubnetTerm {
    pub tags: Labels,
    #[schemars(regex(pattern = "subnet-[0-9a-z]+"))]
    pub id: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct SecurityGroupTerm {
    pub tags: Labels,
    #[schemars(regex(pattern = "sg-[0-9a-z]+"))]
    pub id: Option<String>,
    pub name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ReservationTerm {
    pub tags: Labels,
    #[schemars(regex(pattern = "^cr-[0-9a-z]+$"))]
    pub id: Option<String>,
    #[serde(rename = "ownerID")]
    #[schemars(regex(pattern = "^[0-9]{12}$"))]
    pub owner_id: Option<String>,
    #[schemars(extend("enum" = ["open", "targeted"]))]
    pub instance_match_criteria: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AmiTerm {
    #[schemars(length(max = 30))]
    pub alias: Option<String>,
    pub tags: Labels,
    #[schemars(regex(pattern = "ami-[0-9a-z]+"))]
    pub id: Option<String>,
    pub name: Option<String>,
    pub owner: Option<String>,
    pub ssm_parameter: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Kubelet {
    #[schemars(range(min = 0))]
    pub max_pods: Option<i32>,
    #[schemars(range(min = 0))]
    pub pods_per_core: Option<i32>,
    pub system_reserved: Labels,
    pub kube_reserved: Labels,
    pub eviction_hard: Labels,
    pub eviction_soft: Labels,
    pub eviction_soft_grace_period: Labels,
    pub eviction_max_pod_grace_period: Option<i32>,
    #[serde(rename = "clusterDNS")]
    pub cluster_dns: Vec<String>,
    #[serde(rename = "imageGCHighThresholdPercent")]
    #[schemars(range(min = 0, max = 100))]
    pub image_gc_high_threshold_percent: Option<i32>,
    #[serde(rename = "imageGCLowThresholdPercent")]
    #[schemars(range(min = 0, max = 100))]
    pub image_gc_low_threshold_percent: Option<i32>,
    #[serde(rename = "cpuCFSQuota")]
    pub cpu_cfs_quota: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BlockDeviceMapping {
    pub device_name: String,
    pub ebs: BlockDevice,
    pub root_volume: bool,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BlockDevice {
    #[schemars(with = "Option<String>", extend("pattern" = "^([1-9][0-9]{0,4}Gi?|[1-9][0-9]?Ti?)$"))]
    pub volume_size: Option<Quantity>,
    #[schemars(extend("enum" = ["standard", "io1", "io2", "gp2", "sc1", "st1", "gp3"]))]
    pub volume_type: Option<String>,
    pub delete_on_termination: Option<bool>,
    pub encrypted: Option<bool>,
    pub iops: Option<i64>,
    pub throughput: Option<i64>,
    #[serde(rename = "kmsKeyID")]
    pub kms_key_id: Option<String>,
    #[serde(rename = "snapshotID")]
    pub snapshot_id: Option<String>,
    #[schemars(range(min = 100, max = 300))]
    pub volume_initialization_rate: Option<i32>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NetworkInterface {
    pub network_card_index: i32,
    pub device_index: i32,
    #[schemars(extend("enum" = ["interface", "efa-only"]))]
    pub interface_type: String,
}

impl Spec {
    pub fn family(&self) -> Family {
        let alias = self.ami_selector_terms.iter().find_map(|term| term.alias.as_ref()?.split('@').next());
        let of_alias = ALIASES.into_iter().find(|(_, name, _)| Some(*name) == alias).map(|(family, ..)| family);
        self.ami_family.or(of_alias).unwrap_or(Family::Custom)
    }
}

impl Family {
    pub fn windows_build(self) -> Option<&'static str> {
        match self {
            Self::Windows2019 => Some("10.0.17763"),
            Self::Windows2022 => Some("10.0.20348"),
            Self::Windows2025 => Some("10.0.26100"),
            _ => None,
        }
    }
}

impl NetworkInterface {
    pub fn is_efa(&self) -> bool {
        self.interface_type == "efa-only"
    }
}
