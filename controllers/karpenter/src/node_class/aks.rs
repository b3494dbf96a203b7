//! AKSNodeClass: the Azure settings of a pool's nodes. Both of its versions have one schema.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towtank_cloud::{AKS, InstanceType, NodeSettings};
use towtank_runtime::{
    EPHEMERAL_STORAGE, Labels, Meta, Object, PODS, Quantity,
    crd::{Crd, Version},
    json::{Value, json},
    object,
    quantity::Format,
};

use super::{NodeClass, NodeClassStatus};
use crate::api::{AGE_PATH, READY_PATH, digest};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct AksNodeClass {
    pub metadata: Meta,
    pub spec: NodeClassSpec,
    pub status: NodeClassStatus,
}

object!(AksNodeClass, "karpenter.azure.com/v1beta1", "AKSNodeClass", "aksnodeclasses");

impl NodeClass for AksNodeClass {
    fn metadata(&self) -> &Meta {
        &self.metadata
    }

    fn status(&self) -> &NodeClassStatus {
        &self.status
    }

    /// Azure updates tags in place.
    fn hash(&self) -> String {
        digest(&json!(NodeClassSpec { tags: Labels::new(), ..self.spec.clone() }))
    }

    fn node_settings(&self) -> NodeSettings {
        NodeSettings {
            disk_gb: self.spec.os_disk_size_gb.map_or(AKS.node_defaults.disk_gb, i32::unsigned_abs),
            max_pods: self.spec.max_pods.map_or(AKS.node_defaults.max_pods, i32::unsigned_abs),
        }
    }

    fn sizing(&self) -> String {
        format!("{:?}", (self.node_settings(), self.spec.max_pods, self.labels()))
    }

    /// A built-in size was read with the settings. One of the user's takes those that differ from the defaults.
    fn shape(&self, mut size: InstanceType) -> Option<InstanceType> {
        let disk = Some(self.node_settings().disk_gb).filter(|gb| *gb != AKS.node_defaults.disk_gb);
        let amounts = [
            (EPHEMERAL_STORAGE, disk.map(|gb| i64::from(gb) * 1_000_000_000)),
            (PODS, self.spec.max_pods.map(i64::from)),
        ];
        for (name, amount) in amounts {
            let Some(amount) = amount.filter(|_| size.nominal.is_none()) else { continue };
            size.capacity.insert(name.to_owned(), Quantity::from_value(amount, Format::Decimal));
            size.allocatable.insert(name.to_owned(), Quantity::from_value(amount, Format::Decimal));
        }
        Some(size)
    }

    fn labels(&self) -> Vec<(&'static str, Option<&'static str>)> {
        let os = if self.spec.image_family == "AzureLinux" { "AzureLinux" } else { "Ubuntu" };
        vec![
            ("kubernetes.azure.com/cluster", Some("towtank")),
            ("kubernetes.azure.com/role", Some("agent")),
            ("kubernetes.azure.com/os-sku", Some(os)),
            ("kubernetes.azure.com/fips_enabled", (self.spec.fips_mode.as_deref() == Some("FIPS")).then_some("true")),
        ]
    }

    fn unmodelled(&self) -> Vec<&'static str> {
        let sections = [
            ("spec.artifactStreaming", &self.spec.artifact_streaming),
            ("spec.gpu", &self.spec.gpu),
            ("spec.localDNS", &self.spec.local_dns),
            ("spec.security", &self.spec.security),
        ];
        sections.into_iter().filter(|(_, section)| section.is_some()).map(|(name, _)| name).collect()
    }
}

/// Settings that are stored as they are.
type Section = Option<BTreeMap<String, Value>>;

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeClassSpec {
    #[schemars(extend("enum" = ["Ubuntu", "Ubuntu2204", "Ubuntu2404", "AzureLinux"], "x-default" = "Ubuntu"))]
    pub image_family: String,
    #[serde(rename = "osDiskSizeGB")]
    #[schemars(range(min = 30, max = 2048), extend("x-default" = 128))]
    pub os_disk_size_gb: Option<i32>,
    #[schemars(range(min = 10, max = 250))]
    pub max_pods: Option<i32>,
    #[schemars(extend("enum" = ["FIPS", "Disabled"]))]
    pub fips_mode: Option<String>,
    #[serde(rename = "vnetSubnetID")]
    pub vnet_subnet_id: Option<String>,
    pub tags: Labels,
    pub artifact_streaming: Section,
    pub gpu: Section,
    pub kubelet: Section,
    #[serde(rename = "linuxOSConfig")]
    pub linux_os_config: Section,
    #[serde(rename = "localDNS")]
    pub local_dns: Section,
    pub security: Section,
}

pub fn crd() -> Crd {
    let version = |name| {
        Version::new::<NodeClassSpec>(name)
            .status::<NodeClassStatus>()
            .column("Ready", "string", READY_PATH)
            .column("Age", "date", AGE_PATH)
            .wide_column("ImageFamily", "string", ".spec.imageFamily")
    };
    Crd::cluster_scoped(&AksNodeClass::RESOURCE)
        .short_names(&["aksnc", "aksncs"])
        .categories(&["karpenter", "nap"])
        .version(version("v1beta1"))
        .version(version("v1alpha2").deprecated("use v1beta1.AKSNodeClass instead"))
}
