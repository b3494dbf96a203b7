//! What a pool's machines become: the provider's labels and taints under the pool's own.

use towtank_objects::{INSTANCE_TYPE_LABEL, Taint, ZONE_LABEL};
use towtank_runtime::{Labels, suggest};

use crate::{
    CapacityType, Config, InstanceType, Invalid, Launch, NodePool, POOL_LABEL, Profile, Provider, profile::PoolNode,
};

const REGION_LABEL: &str = "topology.kubernetes.io/region";

/// What every launch has in common, for each of the pool's zones. There is at least one.
pub(crate) fn prototypes(
    pool: &NodePool,
    profile: &'static Profile,
    size: &InstanceType,
    config: &Config,
) -> Vec<Launch> {
    let region = config.region.as_deref().unwrap_or(profile.default_region);
    let mut zones = match pool.labels.get(ZONE_LABEL) {
        _ if !pool.zones.is_empty() => pool.zones.clone(),
        Some(zone) => vec![zone.to_owned()],
        None => profile
            .zones_in(region)
            .into_iter()
            .take(profile.default_zone_count)
            .filter(|zone| size.is_offered_in(zone))
            .collect(),
    };
    zones.resize(zones.len().max(1), String::new());
    let launch = |zone: String| {
        let (mut labels, mut taints) = providers_own(pool, profile, size, &zone, region);
        labels.retain(|key, _| pool.without.iter().all(|unwanted| unwanted != key));
        let is_own =
            |taint: &Taint| pool.taints.iter().any(|own| (&own.key, &own.effect) == (&taint.key, &taint.effect));
        taints.retain(|taint| !pool.without.contains(&taint.key) && !is_own(taint));
        labels.insert(POOL_LABEL, &pool.name);
        labels.insert("kubernetes.io/os", "linux");
        if !size.name.is_empty() {
            labels.insert(INSTANCE_TYPE_LABEL, &size.name);
            labels.insert("kubernetes.io/arch", &size.arch);
        }
        labels.extend(&pool.labels);
        labels.extend(&pool.late_labels);
        if !zone.is_empty() {
            labels.insert(ZONE_LABEL, &zone);
        }
        Launch {
            pool: pool.name.clone(),
            instance_type: size.clone(),
            zone,
            capacity_type: pool.capacity_type,
            labels,
            annotations: pool.annotations.clone(),
            taints: pool.taints.iter().cloned().chain(taints).collect(),
            boot_time: pool.boot_time,
            spot_notice: config.spot_notice.map_or(profile.spot_notice, |notice| notice.0),
            ..Launch::default()
        }
    };
    zones.into_iter().map(launch).collect()
}

fn providers_own(
    pool: &NodePool,
    profile: &Profile,
    size: &InstanceType,
    zone: &str,
    region: &str,
) -> (Labels, Vec<Taint>) {
    let (mut labels, mut taints) = (size.labels.clone(), Vec::new());
    labels.retain(|key, _| !key.starts_with("karpenter."));
    if profile.provider != Provider::Plain {
        labels.insert(profile.pool_label, &pool.name);
        labels.insert(REGION_LABEL, (profile.region_of)(zone).unwrap_or(region));
        labels.insert("kubernetes.io/arch", "amd64");
        labels.insert("beta.kubernetes.io/os", "linux");
        labels.insert("beta.kubernetes.io/arch", if size.arch.is_empty() { "amd64" } else { &size.arch });
        if !size.name.is_empty() {
            labels.insert("beta.kubernetes.io/instance-type", &size.name);
        }
    }
    if pool.capacity_type == CapacityType::Spot {
        labels.insert(profile.spot_label.0, profile.spot_label.1);
    }
    (profile.dress)(
        &PoolNode { pool: &pool.name, size, capacity_type: pool.capacity_type, zone },
        &mut labels,
        &mut taints,
    );
    pool.dress_for_gke(size, &mut labels, &mut taints);
    (labels, taints)
}

/// A key that leaves nothing out is a slip.
pub(crate) fn check_without(pool: &NodePool, profile: &Profile, size: &InstanceType) -> Result<(), Invalid> {
    for (index, unwanted) in pool.without.iter().enumerate() {
        let (labels, taints) = providers_own(pool, profile, size, "", "");
        let keys: Vec<&str> = labels.keys().chain(taints.iter().map(|taint| taint.key.as_str())).collect();
        if !keys.contains(&unwanted.as_str()) {
            let advice =
                suggest::closest(unwanted, keys).map(|meant| format!("; did you mean {meant:?}?")).unwrap_or_default();
            return Err((
                format!("without[{index}]"),
                format!("the provider gives this pool no label or taint {unwanted:?}{advice}"),
            ));
        }
    }
    Ok(())
}
