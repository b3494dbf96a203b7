//! eksctl's ClusterConfig, with the defaults of its `pkg/apis/eksctl.io/v1alpha5`.

use towtank_cloud::{EKS, Provider};

use super::{
    Found, Settings, eks,
    field::Field,
    pool::{self, Pool},
};

const IDLE: &str = "ami ssh iam securityGroups privateNetworking instancePrefix instanceName ebsOptimized volumeType \
    volumeName volumeEncrypted volumeKmsKeyID volumeIOPS volumeThroughput disableIMDSv1 disablePodIMDS updateConfig \
    enableDetailedMonitoring asgMetricsCollection classicLoadBalancerNames targetGroupARNs clusterDNS containerRuntime \
    releaseVersion cpuCredits";
const DEFAULT_DISK_GB: u32 = 80;

pub(super) fn read(config: &Field<'_>, found: &mut Found) {
    let cluster = config.get("metadata.name").text();
    let zones = pool::zones(&config.get("availabilityZones"));
    for (key, is_managed) in [("managedNodeGroups", true), ("nodeGroups", false)] {
        for group in config.get(key).items() {
            found.pools.push(Pool { cluster: cluster.clone(), ..read_group(&group.as_top(), is_managed, &zones) });
        }
    }
    let others = ["fargateProfiles", "karpenter", "autoModeConfig", "remoteNetworkConfig"];
    let notes = others.into_iter().filter_map(|key| config.get(key).note_if_set("not carried over")).collect();
    found.clusters.push(Settings { cluster, region: config.get("metadata.region").text(), notes, flags: Vec::new() });
}

fn read_group(from: &Field<'_>, is_managed: bool, cluster_zones: &[String]) -> Pool {
    let mut pool = Pool::new(Provider::Eks, &from.get("name"), Some("nodes"), &from.get("instanceType"));
    let distribution = from.get("instancesDistribution");
    eks::choose_size(&mut pool, &from.get("instanceTypes"));
    eks::choose_size(&mut pool, &distribution.get("instanceTypes"));
    let has_template = from.has("launchTemplate");
    if !has_template && !from.has("instanceSelector") {
        pool.size.get_or_insert_with(|| "m5.large".into());
    }
    eks::read_counts(&mut pool, from);
    pool.is_spot = from.get("spot").is_on();
    read_shares(&mut pool, &distribution);
    pool.zones = pool::zones(&from.get("availabilityZones"));
    if pool.zones.is_empty() {
        pool.zones = cluster_zones.to_vec();
    }
    pool.max_pods = from.get("maxPodsPerNode").positive();
    pool.disk_gb = from.get("volumeSize").positive().or((!has_template).then_some(DEFAULT_DISK_GB));
    pool.read_labels(&from.get("labels"));
    read_taints(&mut pool, &from.get("taints"));
    let told = eks::read_template_tags(&mut pool, &from.get("tags"));
    let tells_all = from.get("propagateASGTags").is_on();
    if !is_managed {
        pool.without.extend([EKS.pool_label, EKS.spot_label.0].map(str::to_owned));
    }
    // Of a managed group the autoscaler asks EKS, and of any other it knows only the tags.
    if !is_managed && !tells_all && pool.limits.is_some() {
        let is_told = |sort: &str, key: &str| told.contains(&format!("{sort}/{key}"));
        (pool.labels, pool.late_labels) =
            std::mem::take(&mut pool.labels).into_iter().partition(|(key, _)| is_told("label", key));
        if pool.limits.is_some_and(|(least, _)| least == 0) && pool.taints.iter().any(|it| !is_told("taint", &it.key)) {
            let text = "no tag tells the real autoscaler of these while the group is empty, but ours knows them";
            pool.notes.push(from.get("taints").note(text));
        }
    }
    if from.get("amiFamily").text().is_some_and(|family| family.starts_with("Windows")) {
        pool.runs_windows();
    }
    pool.notes.extend(from.unread(IDLE));
    pool
}

/// A pool has one capacity type, so it takes that of most of its nodes when it is full.
fn read_shares(pool: &mut Pool, distribution: &Field<'_>) {
    let share = distribution.get("onDemandPercentageAboveBaseCapacity");
    let most = f64::from(pool.limits.map(|(_, most)| most).or(pool.count).unwrap_or(0).max(1));
    let base = f64::from(distribution.get("onDemandBaseCapacity").number().unwrap_or(0)).min(most);
    let on_demand = base + (most - base) * f64::from(share.number().unwrap_or(100)) / 100.0;
    pool.is_spot |= on_demand < most / 2.0;
    if on_demand > 0.0 && on_demand < most {
        let taken = if pool.is_spot { "spot" } else { "on demand" };
        pool.notes.push(share.note(format!("a pool cannot mix spot and on demand, so all of it is {taken}")));
    }
}

/// An unmanaged group may also have a map of `key: value:Effect`.
fn read_taints(pool: &mut Pool, taints: &Field<'_>) {
    if taints.is_list() {
        return pool.read_taints(taints);
    }
    for (key, field) in taints.entries() {
        let text = field.text().unwrap_or_default();
        let (value, effect) = text.rsplit_once(':').unwrap_or(("", &text));
        pool.taint(key, value, effect, &field);
    }
}
