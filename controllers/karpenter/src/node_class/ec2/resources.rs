//! What a class makes of a size's capacity and allocatable.
//!
//! Follows `NewInstanceType`, `ephemeralStorage`, `pods` and `evictionThreshold` in `pkg/providers/instancetype/types.go`.

use towtank_cloud::InstanceType;
use towtank_runtime::{CPU, EPHEMERAL_STORAGE, Labels, MEMORY, PODS, Quantity, ResourceList, Resources};

use super::spec::{Family, Kubelet, Spec};
use crate::api::OS_LABEL;

pub const WINDOWS_BUILD_LABEL: &str = "node.kubernetes.io/windows-build";
const LOCAL_DISKS_LABEL: &str = "karpenter.k8s.aws/instance-local-nvme";
const EFA: &str = "vpc.amazonaws.com/efa";
const MIB: i64 = 1 << 20;
const GIB: i64 = 1 << 30;

/// A size of the user's keeps its own figures where the class names none.
pub fn shape(spec: &Spec, mut size: InstanceType) -> Option<InstanceType> {
    let (family, kubelet, is_built_in) = (spec.family(), &spec.kubelet, size.nominal.is_some());
    let is_windows = family.windows_build().is_some();
    if let Some(build) = family.windows_build() {
        if size.arch != "amd64" {
            return None;
        }
        size.labels.extend([(OS_LABEL, "windows"), (WINDOWS_BUILD_LABEL, build)]);
    }
    let efas = spec.network_interfaces.iter().filter(|it| it.is_efa()).count() as i64;
    if is_built_in && !spec.network_interfaces.is_empty() {
        if amount(&size.capacity, EFA) < efas {
            return None;
        }
        set(&mut size, EFA, efas, 0);
    }

    let (millicores, bytes) = (amount(&size.capacity, CPU), amount(&size.capacity, MEMORY));
    let by_default = if is_windows && is_built_in { 110 } else { amount(&size.allocatable, PODS) };
    let per_core = kubelet.pods_per_core.filter(|count| *count > 0 && family != Family::Bottlerocket);
    let by_cores = per_core.map_or(i64::MAX, |count| i64::from(count).saturating_mul(millicores) / 1_000);
    let pods = kubelet.max_pods.map_or(by_default, i64::from).min(by_cores);
    set(&mut size, PODS, pods, 0);

    let kept = |name| amount(&size.capacity, name) - amount(&size.allocatable, name);
    let (kept_millicores, kept_bytes, kept_disk) = (kept(CPU), kept(MEMORY), kept(EPHEMERAL_STORAGE));
    set(&mut size, CPU, millicores, reserved(kubelet, CPU, kept_millicores));

    // The other families reserve memory for as many pods as there are addresses, whatever `maxPods` says.
    let by_pods = is_built_in && (is_windows || family == Family::Bottlerocket);
    let threshold = kept_bytes.min(100 * MIB);
    let for_kubelet = if by_pods { (255 + 11 * pods) * MIB } else { kept_bytes - threshold };
    let threshold = signal(&kubelet.eviction_hard, "memory.available", bytes).unwrap_or(threshold);
    set(&mut size, MEMORY, bytes, reserved(kubelet, MEMORY, for_kubelet).saturating_add(threshold));

    let own_disk = Some(amount(&size.capacity, EPHEMERAL_STORAGE)).filter(|bytes| *bytes > 0 && !is_built_in);
    let (disk, for_kubelet, threshold) = match (disk(spec, &size.labels), own_disk) {
        (None, Some(own)) => (own, kept_disk, 0),
        (named, _) => {
            let disk = named.unwrap_or(if is_windows { 50 * GIB } else { 20 * GIB });
            (disk, GIB, (disk + 9) / 10)
        }
    };
    let threshold = signal(&kubelet.eviction_hard, "nodefs.available", disk).unwrap_or(threshold);
    set(
        &mut size,
        EPHEMERAL_STORAGE,
        disk,
        reserved(kubelet, EPHEMERAL_STORAGE, for_kubelet).saturating_add(threshold),
    );
    Some(size)
}

/// The bytes of the disk that holds the pods' files, if the class says.
fn disk(spec: &Spec, labels: &Labels) -> Option<i64> {
    let local_gb = spec.instance_store_policy.as_ref().and_then(|_| labels.get(LOCAL_DISKS_LABEL)?.parse::<u32>().ok());
    let mappings = &spec.block_device_mappings;
    let named = |device: &str| mappings.iter().find(|it| it.device_name == device);
    let of_family = match spec.family() {
        Family::Custom => mappings.last(),
        Family::Bottlerocket => named("/dev/xvdb"),
        Family::Al2 | Family::Al2023 => named("/dev/xvda"),
        Family::Windows2019 | Family::Windows2022 | Family::Windows2025 => named("/dev/sda1"),
    };
    let mapped = mappings.iter().filter(|it| it.root_volume).chain(of_family).find_map(|it| it.ebs.volume_size);
    local_gb.map(|gb| i64::from(gb) * 1_000_000_000).or(mapped.map(Quantity::value))
}

/// For the kubelet and the system together.
fn reserved(kubelet: &Kubelet, name: &str, for_kubelet: i64) -> i64 {
    let written = |list: &Labels| Some(Resources::amount(name, list.get(name)?.parse().ok()?));
    written(&kubelet.kube_reserved)
        .unwrap_or(for_kubelet)
        .saturating_add(written(&kubelet.system_reserved).unwrap_or(0))
}

/// An eviction threshold, which may be a share of the capacity. All of it stands for none.
fn signal(thresholds: &Labels, name: &str, capacity: i64) -> Option<i64> {
    let written = thresholds.get(name)?;
    match written.strip_suffix('%') {
        Some(percent) => Some((capacity as f64 / 100.0 * (percent.parse::<f64>().ok()? % 100.0)).ceil() as i64),
        None => written.parse().ok().map(Quantity::value),
    }
}

fn amount(list: &ResourceList, name: &str) -> i64 {
    list.get(name).map_or(0, |quantity| Resources::amount(name, *quantity))
}

fn set(size: &mut InstanceType, name: &str, capacity: i64, kept: i64) {
    for (list, new) in [(&mut size.capacity, capacity), (&mut size.allocatable, capacity.saturating_sub(kept).max(0))] {
        if amount(list, name) != new {
            list.insert(name.to_owned(), Resources::quantity(name, new));
        }
    }
}

#[cfg(test)]
mod tests {
    use towtank_runtime::json::{self, Value, json, merge};

    use super::*;

    /// Millicores, MiB, pods and GiB of disk that an m5d.large offers.
    fn allocatable(alias: &str, changes: Value) -> [i64; 4] {
        let mut spec = json!({"amiSelectorTerms": [{"alias": alias}]});
        merge(&mut spec, changes);
        let written = json!({
            "name": "m5d.large", "capacity": {"cpu": 2, "memory": "7577Mi", "pods": 29}, "allocatable": {"cpu": "1930m", "memory": "6903Mi"},
            "labels": {LOCAL_DISKS_LABEL: "75"}, "prices": {"spot": 1},
        });
        let size = InstanceType { nominal: Some([2_000, 8 * GIB]), ..json::from_value(&written).unwrap() };
        let room = shape(&json::from_value(&spec).unwrap(), size).unwrap().allocatable;
        [(CPU, 1), (MEMORY, MIB), (PODS, 1), (EPHEMERAL_STORAGE, GIB)].map(|(name, unit)| amount(&room, name) / unit)
    }

    #[test]
    fn allocatable_follows_the_class() {
        let disk = |device| json!({"blockDeviceMappings": [{"deviceName": device, "ebs": {"volumeSize": "100Gi"}}]});
        let reserving = json!({
            "kubeReserved": {"cpu": "200m", "memory": "1Gi"}, "systemReserved": {"cpu": "100m", "ephemeral-storage": "2Gi"},
            "evictionHard": {"memory.available": "500Mi", "nodefs.available": "100%"},
        });
        let cases = [
            ("al2023@latest", json!({}), [1_930, 6_903, 29, 17]),
            ("al2023@latest", json!({"kubelet": {"maxPods": 110}}), [1_930, 6_903, 110, 17]),
            ("al2023@latest", json!({"kubelet": {"podsPerCore": 4}}), [1_930, 6_903, 8, 17]),
            ("bottlerocket@latest", json!({"kubelet": {"maxPods": 110, "podsPerCore": 4}}), [1_930, 6_012, 110, 17]),
            ("windows2022@latest", json!({}), [1_930, 6_012, 110, 44]),
            ("al2023@latest", json!({"kubelet": reserving}), [1_700, 6_053, 29, 17]),
            ("al2023@latest", disk("/dev/xvda"), [1_930, 6_903, 29, 89]),
            ("bottlerocket@latest", disk("/dev/xvda"), [1_930, 6_903, 29, 17]),
            ("bottlerocket@latest", disk("/dev/xvdb"), [1_930, 6_903, 29, 89]),
            ("al2023@latest", json!({"instanceStorePolicy": "RAID0"}), [1_930, 6_903, 29, 61]),
        ];
        for (alias, changes, expected) in cases {
            assert_eq!(allocatable(alias, changes.clone()), expected, "{alias} {changes}");
        }
    }
}
