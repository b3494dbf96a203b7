//! GKE's node pools and clusters, from `gcloud` or from Terraform's `google`.

use towtank_cloud::{GKE, Provider, custom_gke_room};
use towtank_runtime::{GPU, Quantity, quantity::Format};

use super::{
    Found, Settings,
    field::Field,
    pool::{self, Pool, step_after},
};

const IDLE: &str = "id etag project version status statusMessage conditions operation timeouts namePrefix management \
    upgradeSettings updateInfo networkConfig podIpv4CidrSize managedInstanceGroupUrls diskType bootDisk bootDiskKmsKey \
    metadata oauthScopes serviceAccount tags resourceLabels resourceManagerTags shieldedInstanceConfig loggingConfig \
    loggingVariant workloadMetadataConfig gvnic effectiveTaints effectiveCgroupMode gpuDriverInstallationConfig \
    insecureKubeletReadonlyPortEnabled maxParallelImagePulls locationPolicy=BALANCED \
    consumeReservationType=NO_RESERVATION consumeReservationType=ANY_RESERVATION";

pub(super) fn read_cluster(cluster: &Field<'_>, found: &mut Found) {
    let name = cluster.get("name").text();
    let is_removed = cluster.get("remove_default_node_pool").is_on();
    let (listed, autopilot) = (cluster.get("nodePools|node_pool").items(), cluster.get("enable_autopilot"));
    let mut pools: Vec<Pool> = listed.iter().map(|it| read_pool(&it.as_top(), None, Some(cluster))).collect();
    // A plan has the default pool's settings in the cluster itself.
    if listed.is_empty() && !is_removed && !autopilot.is_on() && cluster.get("initialNodeCount").is_set() {
        let mut pool = Pool { name: "default-pool".into(), ..read_settings(cluster, None, None) };
        pool.notes.extend(cluster.get("nodeConfig").unread(IDLE));
        pools.push(pool);
    }
    pools.retain(|pool| !(is_removed && pool.name == "default-pool"));
    found.pools.extend(pools.into_iter().map(|pool| Pool { cluster: name.clone(), ..pool }));
    let scaling = cluster.get("autoscaling|cluster_autoscaling");
    let profile = Some(scaling.get("autoscalingProfile")).filter(|profile| !profile.is("BALANCED"));
    let others = [autopilot, cluster.get("autopilot.enabled"), scaling.get("enableNodeAutoprovisioning|enabled")];
    let notes = others.iter().chain(&profile).filter_map(|it| it.note_if_set("not carried over")).collect();
    found.clusters.push(Settings { cluster: name, notes, ..Settings::default() });
}

pub(super) fn read_pool(from: &Field<'_>, otherwise: Option<&str>, cluster: Option<&Field<'_>>) -> Pool {
    let mut pool = read_settings(from, otherwise, cluster);
    pool.notes.extend(from.unread(IDLE));
    pool
}

fn read_settings(from: &Field<'_>, otherwise: Option<&str>, cluster: Option<&Field<'_>>) -> Pool {
    let config = from.get("config|nodeConfig");
    let mut pool = Pool::new(Provider::Gke, &from.get("name"), otherwise, &config.get("machineType"));
    pool.size.get_or_insert_with(|| "e2-medium".into());
    let owner = from.get("cluster").text().and_then(|id| Some(id.rsplit('/').next()?.to_owned()));
    pool.cluster = from.get("selfLink").text().and_then(|link| step_after(&link, "clusters")).or(owner);
    read_zones(&mut pool, from, cluster);
    read_counts(&mut pool, from);
    let limits = [from.get("maxPodsConstraint.maxPodsPerNode"), from.get("maxPodsPerNode")];
    let inherited = cluster.unwrap_or(from).get("default_max_pods_per_node");
    pool.max_pods = limits.iter().chain([&inherited]).find_map(Field::positive);
    pool.disk_gb = config.get("diskSizeGb").positive();
    pool.is_spot = config.get("spot").is_on();
    if config.get("preemptible").is_on() {
        pool.is_spot = true;
        pool.without.push(GKE.spot_label.0.into());
        pool.set_label("cloud.google.com/gke-preemptible", "true");
        pool.set_label("cloud.google.com/gke-provisioning", "preemptible");
    }
    match config.get("imageType").text().unwrap_or_default().to_lowercase() {
        image if image.starts_with("windows") => pool.runs_windows(),
        image if image.starts_with("ubuntu") => pool.set_label("cloud.google.com/gke-os-distribution", "ubuntu"),
        _ => {}
    }
    pool.is_queued = from.get("queuedProvisioning.enabled").is_on();
    pool.tpu_topology = pool::label_value(&from.get("placementPolicy.tpuTopology"));
    read_custom_size(&mut pool);
    config.get("accelerators|guest_accelerator").items().iter().for_each(|gpus| read_gpus(&mut pool, gpus));
    pool.read_labels(&config.get("labels"));
    pool.read_taints(&config.get("taints|taint"));
    pool
}

fn read_zones(pool: &mut Pool, from: &Field<'_>, cluster: Option<&Field<'_>>) {
    let listed = |of: &Field<'_>| pool::zones(&of.get("locations|node_locations"));
    let groups = from.get("instanceGroupUrls").texts();
    let mut of_groups: Vec<String> = groups.iter().filter_map(|url| step_after(url, "zones")).collect();
    of_groups.sort();
    of_groups.dedup();
    let known = [listed(from), of_groups].into_iter().find(|zones| !zones.is_empty());
    let link = from.get("selfLink").text().unwrap_or_default();
    let location = (from.get("location").text())
        .or_else(|| cluster?.get("location").text())
        .or_else(|| step_after(&link, "zones").or_else(|| step_after(&link, "locations")));
    let zone = location.clone().filter(|location| location.matches('-').count() > 1);
    pool.zones = known.unwrap_or_else(|| {
        // Terraform leaves a zonal cluster's own zone out of its `node_locations`.
        let mut zones: Vec<String> = zone.into_iter().chain(cluster.map(listed).unwrap_or_default()).collect();
        zones.sort();
        zones.dedup();
        zones
    });
    if pool.zones.is_empty() {
        pool.zones = location.map(|region| GKE.zones_in(&region)).unwrap_or_default();
        let text = format!("the pool's zones are not told, so its counts are for {}", pool.zones.len().max(1));
        pool.notes.push(from.get("node_locations|locations").note(text));
    }
}

/// All are for each zone, except the totals.
fn read_counts(pool: &mut Pool, from: &Field<'_>) {
    let zones = u32::try_from(pool.zones.len().max(1)).unwrap_or(u32::MAX);
    let in_all = |field: &Field<'_>| field.number().map(|count| count.saturating_mul(zones));
    let (present, initial) = (in_all(&from.get("nodeCount")), from.get("initialNodeCount"));
    pool.count = present.or(in_all(&initial)).or(Some(0));
    let scaling = from.get("autoscaling");
    let [least, most] = ["minNodeCount", "maxNodeCount"].map(|key| in_all(&scaling.get(key)).unwrap_or(0));
    let totals = ["totalMinNodeCount", "totalMaxNodeCount"].map(|key| scaling.get(key).number().unwrap_or(0));
    let [least, most] = if totals[1] > 0 { totals } else { [least, most] };
    // Terraform has no `enabled`, and gcloud leaves out one that is false.
    let is_on = scaling.get("enabled").is_on() || (!from.has("config") && most > 0);
    if is_on {
        pool.limit(least, most, &scaling);
        pool.count = pool.count.map(|count| count.max(least).min(most));
    }
    if present.is_none() && from.has("config") {
        let text = "GKE tells only the size at which the pool was made; import its nodes too for the present count";
        pool.stale_count = Some(initial.note(text));
    }
}

/// As in `n2-custom-8-32768`, with the vCPUs and the MiB.
fn read_custom_size(pool: &mut Pool) {
    let Some(size) = pool.size.clone() else { return };
    let Some((family, shape)) = size.split_once("custom-") else { return };
    let mut numbers = shape.split('-').map(|number| number.parse().ok());
    let (Some(Some(cores)), Some(Some(mib))) = (numbers.next(), numbers.next()) else { return };
    pool.allocatable = custom_gke_room(cores, mib, pool.disk_gb, pool.max_pods).unwrap_or_default();
    let family = family.strip_suffix('-').unwrap_or("n1");
    pool.set_label("cloud.google.com/machine-family", family);
    pool.set_label("kubernetes.io/arch", "amd64");
}

fn read_gpus(pool: &mut Pool, from: &Field<'_>) {
    let (count, model) = (from.get("acceleratorCount|count"), from.get("acceleratorType|type"));
    let Some(gpus) = count.positive() else { return };
    pool.label("cloud.google.com/gke-accelerator", &model);
    let sharing = from.get("gpuSharingConfig");
    let clients = sharing.get("maxSharedClientsPerGpu").positive();
    if let (Some(clients), Some(strategy)) = (clients, pool::label_value(&sharing.get("gpuSharingStrategy"))) {
        pool.set_label("cloud.google.com/gke-gpu-sharing-strategy", &strategy.to_lowercase().replace('_', "-"));
        pool.set_label("cloud.google.com/gke-max-shared-clients-per-gpu", &clients.to_string());
    }
    let offered = gpus.saturating_mul(clients.unwrap_or(1));
    pool.allocatable.insert(GPU.to_owned(), Quantity::from_value(offered.into(), Format::Decimal));
    // Every other family with GPUs is sold with them.
    if pool.size.as_ref().is_some_and(|size| size.starts_with("n1-")) {
        pool.notes.push(count.note("the catalogue's price is without attached GPUs; set `price`"));
    }
}
