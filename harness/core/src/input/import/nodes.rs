//! The nodes of a dump, gathered into pools of fixed size.

use std::collections::BTreeSet;

use towtank_cloud::{PROFILES, Profile, Provider};
use towtank_objects::{INSTANCE_TYPE_LABEL, ZONE_LABEL};
use towtank_runtime::{CPU, MEMORY, PODS};

use super::{field::Field, pool::Pool};

const KARPENTER_POOL_LABEL: &str = "karpenter.sh/nodepool";
const OTHER_POOL_LABELS: [&str; 4] =
    [KARPENTER_POOL_LABEL, "alpha.eksctl.io/nodegroup-name", "agentpool", "kops.k8s.io/instancegroup"];
const OTHER_SPOT_LABELS: [(&str, &str); 3] =
    [("karpenter.sh/capacity-type", "spot"), ("cloud.google.com/gke-preemptible", "true"), ("node-lifecycle", "spot")];
/// The ends of labels that belong to one machine or its zone, or that would make Karpenter take the node for its own.
const NOT_THE_POOLS: [&str; 6] = [
    "kubernetes.io/hostname",
    "/instance-id",
    "/zone-id",
    KARPENTER_POOL_LABEL,
    "karpenter.sh/registered",
    "karpenter.sh/initialized",
];
/// The starts of taints that tell of a node's state.
const PASSING_TAINTS: [&str; 6] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "karpenter.sh/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "cloud.google.com/impending-node-termination",
];

/// As a pool of one.
pub(super) fn read(node: &Field<'_>) -> Pool {
    let (labels, room) = (node.get("metadata.labels"), node.get("status.allocatable"));
    let entries = labels.entries();
    let label = |key: &str| entries.iter().find(|(written, _)| *written == key).map(|(_, value)| value.clone());
    let text = |key: &str| label(key)?.text();
    let mut pool_labels = PROFILES.into_iter().map(|it| it.pool_label).chain(OTHER_POOL_LABELS);
    let name = pool_labels.find_map(label).unwrap_or_else(|| labels.get("agentpool"));
    let size = label(INSTANCE_TYPE_LABEL).or_else(|| label("beta.kubernetes.io/instance-type"));
    let provider = entries.iter().find_map(|(key, _)| Profile::of_label(key)).map_or(Provider::Plain, |it| it.provider);
    let otherwise = if label("node-role.kubernetes.io/control-plane").is_some() { "control-plane" } else { "nodes" };
    let mut pool = Pool::new(provider, &name, Some(otherwise), &size.unwrap_or_else(|| labels.get("instance-type")));
    (pool.count, pool.is_observed) = (Some(1), true);
    pool.region = text("topology.kubernetes.io/region");
    // A node of AKS that is in no zone has the number of its fault domain there.
    pool.zones.extend(text(ZONE_LABEL).filter(|zone| provider != Provider::Aks || zone.parse::<u8>().is_err()));
    let mut spot_labels = PROFILES.into_iter().map(|it| it.spot_label).chain(OTHER_SPOT_LABELS);
    pool.is_spot = spot_labels.any(|(key, value)| text(key).as_deref() == Some(value));
    let profile = provider.profile();
    let absent = [profile.pool_label, profile.spot_label.0].into_iter().filter(|key| label(key).is_none());
    pool.without.extend(absent.filter(|_| provider != Provider::Plain).map(str::to_owned));
    for (key, value) in entries.iter().filter(|(key, _)| !NOT_THE_POOLS.iter().any(|end| key.ends_with(end))) {
        // The disk drivers repeat the zone.
        let is_zone = key.ends_with("/zone") && value.text().is_none_or(|zone| Some(zone) == text(ZONE_LABEL));
        if !is_zone {
            pool.label(key, value);
        }
    }
    pool.read_taints(&node.get("spec.taints"));
    pool.taints.retain(|taint| !PASSING_TAINTS.iter().any(|start| taint.key.starts_with(start)));
    pool.taints.sort_by(|one, other| (&one.key, &one.effect).cmp(&(&other.key, &other.effect)));
    room.entries().iter().for_each(|(resource, amount)| pool.read_amount(resource, amount));
    pool.allocatable.retain(|name, amount| !amount.is_zero() && !name.starts_with("attachable-volumes-"));
    if ![CPU, MEMORY].into_iter().all(|name| pool.allocatable.contains_key(name)) && pool.size.is_none() {
        room.refuse("a node needs an amount of cpu and of memory");
    }
    pool.max_pods = pool.allocatable.remove(PODS).and_then(|pods| pods.value().try_into().ok());
    let text = "Karpenter's nodes become a pool of fixed size; to let it buy them, apply its NodePool instead";
    pool.notes.extend(label(KARPENTER_POOL_LABEL).map(|at| at.note(text)));
    pool
}

/// Nodes of one name make several pools if they differ in what a pool has only one of.
pub(super) fn gather(nodes: Vec<Pool>) -> Vec<Pool> {
    let mut pools: Vec<(Pool, BTreeSet<String>)> = Vec::new();
    for node in nodes {
        let Some((pool, uneven)) = pools.iter_mut().find(|(pool, _)| are_alike(pool, &node)) else {
            pools.push((node, BTreeSet::new()));
            continue;
        };
        pool.count = pool.count.map(|count| count + 1);
        let differs = |key: &&String| pool.labels.get(*key) != node.labels.get(*key);
        uneven.extend(pool.labels.keys().chain(node.labels.keys()).filter(differs).cloned());
        for (name, amount) in node.allocatable {
            pool.allocatable.entry(name).and_modify(|least| *least = (*least).min(amount));
        }
        pool.zones.extend(node.zones);
        pool.zones.sort();
        pool.zones.dedup();
    }
    let finish = |(mut pool, uneven): (Pool, BTreeSet<String>)| {
        pool.labels.retain(|key, _| !uneven.contains(key));
        if !uneven.is_empty() {
            let keys = Vec::from_iter(uneven).join(", ");
            pool.notes.push(pool.name_at.saying(format!("not carried over, as its nodes differ in them: {keys}")));
        }
        pool
    };
    pools.into_iter().map(finish).collect()
}

fn are_alike(one: &Pool, other: &Pool) -> bool {
    // Machines of one size differ a little in memory and disk.
    let is_near = |name: &str, ours: f64, theirs: f64| match name {
        "ephemeral-storage" => true,
        MEMORY => (ours - theirs).abs() <= ours * 0.03,
        _ => ours == theirs,
    };
    let mut amounts = one.allocatable.iter().zip(other.allocatable.values());
    (&one.name, &one.size, one.is_spot, one.max_pods, &one.taints)
        == (&other.name, &other.size, other.is_spot, other.max_pods, &other.taints)
        && one.labels.get("kubernetes.io/arch") == other.labels.get("kubernetes.io/arch")
        && one.allocatable.keys().eq(other.allocatable.keys())
        && amounts.all(|((name, ours), theirs)| is_near(name, ours.as_f64(), theirs.as_f64()))
}
