//! Azure Kubernetes Service.
//!
//! Capacity and allocatable follow the estimate of Azure's provider for Karpenter, in
//! `pkg/providers/instancetype/instancetype.go`. A refusal is remembered as in its `pkg/cache/unavailableofferings.go`.

use std::{collections::BTreeMap, time::Duration};

use towtank_runtime::{CPU, EPHEMERAL_STORAGE, GPU, Labels, MEMORY, PODS, Quantity, ResourceList, quantity::Format};

use super::{
    AutoscalerDefaults, AutoscalerProfile, KarpenterProfile, LaunchFailure, NodeSettings, Profile, ProviderLabels,
    reserved,
};
use crate::{CapacityType, InstanceType};

pub static AKS: Profile = Profile {
    vendor: "Azure",
    sizes: include_str!("../../data/azure-sizes.csv"),
    read_size,
    default_size: "Standard_D4s_v3",
    node_defaults: NodeSettings { disk_gb: 128, max_pods: 250 },
    default_zones: &["swedencentral-1", "swedencentral-2", "swedencentral-3"],
    pool_label: "kubernetes.azure.com/agentpool",
    spot_label: ("kubernetes.azure.com/scalesetpriority", "spot"),
    gpu_label: ("accelerator", "nvidia"),
    autoscaler: AutoscalerProfile {
        gpu_labels: &["accelerator", "kubernetes.azure.com/accelerator"],
        // `CreateAzureNodeInfoComparator`, in the autoscaler's `processors/nodegroupset/azure_nodegroups.go`.
        balancing_ignored_labels: &[
            "agentpool",
            "kubernetes.azure.com/agentpool",
            "kubernetes.azure.com/node-image-version",
            "kubernetes.azure.com/consolidated-additional-properties",
            "topology.disk.csi.azure.com/zone",
            "aksEngineVersion",
            "creationSource",
            "poolName",
            "resourceNameSuffix",
        ],
        defaults: AutoscalerDefaults {
            expander: "random",
            enforce_node_group_min_size: true,
            skip_nodes_with_local_storage: false,
            scans_after_delete: 1,
        },
    },
    karpenter: KarpenterProfile {
        node_class_group: "karpenter.azure.com",
        node_class_kind: "AKSNodeClass",
        node_class_hash_annotation: "karpenter.azure.com/aksnodeclass-hash",
        node_name_prefix: "aks-",
        labels: ProviderLabels {
            domains: &["karpenter.azure.com", "kubernetes.azure.com"],
            restricted_domains: &["karpenter.azure.com"],
            capacity_type: &[
                ("kubernetes.azure.com/scalesetpriority", "regular", "spot"),
                ("kubernetes.azure.com/priority", "regular", "spot"),
            ],
            without_data: &[
                "karpenter.azure.com/sku-networking-accelerated",
                "karpenter.azure.com/sku-storage-premium-capable",
                "karpenter.azure.com/sku-storage-ephemeralos-maxsize",
                "karpenter.azure.com/sku-storage-ultra-ssd",
                "karpenter.azure.com/sku-hyperv-generation",
                "karpenter.azure.com/placement-scope",
                "kubernetes.azure.com/cluster",
                "kubernetes.azure.com/mode",
                "kubernetes.azure.com/os-sku",
                "kubernetes.azure.com/fips_enabled",
            ],
            region_of: |zone| Some(zone.rsplit_once('-').map_or(zone, |(region, _)| region)),
        },
        out_of_stock: LaunchFailure { reason: "AllocationFailure", unavailable_for: Duration::from_secs(3_600) },
        over_quota: LaunchFailure { reason: "SubscriptionQuotaReached", unavailable_for: Duration::from_secs(600) },
        series_label: Some("karpenter.azure.com/sku-series"),
    },
};

const MIB: i64 = 1 << 20;
const EVICTION_THRESHOLD_MIB: i64 = 750;
/// Each bracket's upper end, and the percentage of it that AKS keeps for itself.
const RESERVED_MILLICORES: [(i64, i64); 4] = [(1_000, 6), (2_000, 4), (4_000, 2), (i64::MAX, 1)];
const RESERVED_MIB: [(i64, i64); 5] = [(4 << 10, 25), (8 << 10, 20), (16 << 10, 10), (128 << 10, 6), (i64::MAX, 2)];

fn read_size(row: &str, settings: NodeSettings) -> Option<InstanceType> {
    let columns: Vec<&str> = row.split(',').collect();
    let [name, family, series, version, cores, memory_mib, arch, gpus, gpu_name, price] = columns[..] else {
        return None;
    };
    let mut labels: Labels = [
        ("name", name),
        ("family", family),
        ("series", series),
        ("version", version),
        ("cpu", cores),
        ("memory", memory_mib),
        ("gpu-count", gpus),
        ("gpu-name", gpu_name),
        ("gpu-manufacturer", if gpu_name.is_empty() { "" } else { "nvidia" }),
    ]
    .into_iter()
    .filter(|(_, value)| !value.is_empty())
    .map(|(key, value)| (format!("karpenter.azure.com/sku-{key}"), value.to_owned()))
    .collect();
    labels.insert("kubernetes.azure.com/sku-cpu", cores);
    labels.insert("kubernetes.azure.com/sku-memory", memory_mib);

    let (capacity, allocatable) = resources(cores.parse().ok()?, memory_mib.parse().ok()?);
    let counted = [
        (PODS, i64::from(settings.max_pods)),
        (EPHEMERAL_STORAGE, i64::from(settings.disk_gb) * 1_000_000_000),
        (GPU, gpus.parse().ok()?),
    ];
    let counted = counted.into_iter().filter(|(_, amount)| *amount > 0);
    let counted = counted.map(|(name, amount)| (name.to_owned(), Quantity::from_value(amount, Format::Decimal)));
    Some(InstanceType {
        name: name.to_owned(),
        arch: arch.to_owned(),
        capacity: capacity.into_iter().chain(counted).collect(),
        allocatable,
        labels,
        prices: BTreeMap::from([(CapacityType::OnDemand, price.parse().ok()?)]),
        ..InstanceType::default()
    })
}

/// The capacity and allocatable of a nominal size.
fn resources(cores: i64, memory_mib: i64) -> (ResourceList, ResourceList) {
    let list = |millicores, bytes| {
        let (cpu, memory) = (Quantity::from_milli(millicores), Quantity::from_value(bytes, Format::Binary));
        ResourceList::from([(CPU.to_owned(), cpu), (MEMORY.to_owned(), memory)])
    };
    let (millicores, whole_gib) = (cores * 1_000, memory_mib / 1_024 * 1_024);
    // The hypervisor keeps 7.5%.
    let bytes = whole_gib * MIB * 925 / 1_000;
    let kept_bytes = (reserved(whole_gib, &RESERVED_MIB) + EVICTION_THRESHOLD_MIB) * MIB;
    (list(millicores, bytes), list(millicores - reserved(millicores, &RESERVED_MILLICORES), bytes - kept_bytes))
}
