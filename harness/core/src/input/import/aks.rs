//! AKS's agent pools and managed clusters, from `az` or from Terraform's `azurerm`.

use towtank_cloud::Provider;
use towtank_objects::NO_SCHEDULE;

use super::{
    Found, Settings,
    field::Field,
    pool::{self, Pool, step_after},
    write::scalar,
};
use crate::input::Cluster;

/// Identity, networks, disks' kinds, upgrades and the usual values decide nothing about pods and nodes.
const IDLE: &str = "type typePropertiesType agentPoolType eTag resourceGroup provisioningState status tags timeouts \
    orchestratorVersion currentOrchestratorVersion nodeImageVersion upgradeSettings upgradeStrategy osDiskType \
    vnetSubnetId podSubnetId podIpAllocationMode networkProfile nodeNetworkProfile enableNodePublicIp nodePublicIpEnabled \
    nodePublicIpPrefixId enableEncryptionAtHost enableHostEncryption hostEncryptionEnabled securityProfile \
    temporaryNameForRotation messageOfTheDay code=Running kubeletDiskType=OS scaleDownMode=Delete spotMaxPrice=-1 \
    scaleSetEvictionPolicy=Delete evictionPolicy=Delete workloadRuntime=OCIContainer driver=Install gpuDriver=Install";

/// The autoscaler's flags, and what else Azure or Terraform call them.
const FLAGS: [(&str, &str); 20] = [
    ("scan-interval", ""),
    ("expander", ""),
    ("balance-similar-node-groups", ""),
    ("new-pod-scale-up-delay", ""),
    ("max-node-provision-time", "maxNodeProvisioningTime"),
    ("max-total-unready-percentage", "maxUnreadyPercentage"),
    ("ok-total-unready-count", "maxUnreadyNodes"),
    ("scale-down-delay-after-add", ""),
    ("scale-down-delay-after-delete", ""),
    ("scale-down-delay-after-failure", ""),
    ("scale-down-unneeded-time", "scaleDownUnneeded"),
    ("scale-down-unready-time", "scaleDownUnready"),
    ("scale-down-utilization-threshold", ""),
    ("max-scale-down-parallelism", "maxEmptyBulkDelete|emptyBulkDeleteMax"),
    ("max-graceful-termination-sec", ""),
    ("skip-nodes-with-local-storage", ""),
    ("skip-nodes-with-system-pods", ""),
    ("ignore-daemonsets-utilization", "ignoreDaemonsetsUtilizationEnabled"),
    ("daemonset-eviction-for-empty-nodes", "daemonsetEvictionForEmptyNodesEnabled"),
    ("daemonset-eviction-for-occupied-nodes", "daemonsetEvictionForOccupiedNodesEnabled"),
];

pub(super) fn read_cluster(cluster: &Field<'_>, found: &mut Found) {
    let name = cluster.get("name").text();
    // Azure also takes "East US".
    let region = cluster.get("location").text().map(|location| location.replace(' ', "").to_lowercase());
    for (key, is_system) in [("default_node_pool", true), ("agentPoolProfiles", false)] {
        for profile in cluster.get(key).items() {
            let mut pool = read_pool(&profile.as_top(), None);
            if is_system {
                pool.set_label("kubernetes.azure.com/mode", "system");
            }
            found.pools.push(Pool { cluster: name.clone(), ..pool });
        }
    }
    let profile = cluster.get("autoScalerProfile");
    let flags = FLAGS.into_iter().filter_map(|(flag, aliases)| Some((flag, read_flag(&profile, flag, aliases)?)));
    let flags = flags.collect();
    let mut notes = profile.unread("");
    let provisioning = cluster.get("nodeProvisioningProfile.mode");
    if provisioning.is("Auto") {
        notes.push(provisioning.note("not carried over; apply Karpenter's NodePools as manifests"));
    }
    found.clusters.push(Settings { cluster: name, region, flags, notes });
}

/// Azure gives numbers and booleans as text.
fn read_flag(profile: &Field<'_>, flag: &str, aliases: &str) -> Option<String> {
    let field = profile.get(format!("{flag}|{aliases}").trim_end_matches('|'));
    let text = field.text()?;
    let is_bare = field.is("true") || field.is("false") || text.parse::<f64>().is_ok_and(f64::is_finite);
    let loads = |value: &String| Cluster::from_yaml(&format!("autoscaler:\n  {flag}: {value}")).is_ok();
    let value = is_bare.then(|| text.to_lowercase()).into_iter().chain([scalar(&text)]).find(loads);
    if value.is_none() {
        field.refuse(format!("this is not a value of the autoscaler's flag {flag}"));
    }
    value
}

pub(super) fn read_pool(from: &Field<'_>, otherwise: Option<&str>) -> Pool {
    let mut pool = Pool::new(Provider::Aks, &from.get("name"), otherwise, &from.get("vmSize"));
    let mut ids = ["id", "kubernetes_cluster_id"].map(|key| from.get(key).text()).into_iter().flatten();
    pool.cluster = ids.find_map(|id| step_after(&id, "managedClusters"));
    pool.is_spot = from.get("scaleSetPriority|priority").is("Spot");
    pool.count = from.get("count|nodeCount").number();
    let (least, most) = (from.get("minCount"), from.get("maxCount"));
    if from.get("enableAutoScaling|autoScalingEnabled").is_on() {
        match most.number() {
            Some(count) => pool.limit(least.number().unwrap_or(0), count, &least),
            None => most.refuse("an autoscaled pool needs it"),
        }
    }
    pool.zones = pool::zones(&from.get("availabilityZones|zones"));
    pool.max_pods = from.get("maxPods").positive();
    pool.disk_gb = from.get("osDiskSizeGb").positive();
    if let Some(mode) = pool::label_value(&from.get("mode")) {
        pool.set_label("kubernetes.azure.com/mode", &mode.to_lowercase());
    }
    if let Some(sku) = pool::label_value(&from.get("osSku")) {
        pool.set_label("kubernetes.azure.com/os-sku", &sku);
    }
    if from.get("osType").is("Windows") {
        pool.runs_windows();
    }
    pool.read_labels(&from.get("nodeLabels"));
    pool.read_taints(&from.get("nodeTaints"));
    let critical = from.get("only_critical_addons_enabled");
    if critical.is_on() {
        pool.taint("CriticalAddonsOnly", "true", NO_SCHEDULE, &critical);
    }
    pool.notes.extend(from.unread(IDLE));
    pool
}
