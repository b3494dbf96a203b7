//! What only GKE's pools have: TPU slices, queued provisioning and compute classes.

use sha2::{Digest, Sha256};
use towtank_objects::{NO_SCHEDULE, Taint};
use towtank_runtime::Labels;

use crate::{InstanceType, Invalid, NodePool, Profile, Provider};

pub const TPU: &str = "google.com/tpu";
pub const ACCELERATOR_LABEL: &str = "cloud.google.com/gke-accelerator";
pub const TPU_LABEL: &str = "cloud.google.com/gke-tpu-accelerator";
pub const TPU_TOPOLOGY_LABEL: &str = "cloud.google.com/gke-tpu-topology";
pub const MACHINE_FAMILY_LABEL: &str = "cloud.google.com/machine-family";
/// A label and a taint of the class's nodes.
pub const COMPUTE_CLASS: &str = "cloud.google.com/compute-class";
pub const QUEUED_CLASS: &str = "queued-provisioning.gke.io";
/// A label and a taint of a queued pool's nodes.
pub const QUEUED: &str = "cloud.google.com/gke-queued";
/// Its value is the name of the resize request that a node came for.
pub const REQUEST_LABEL: &str = "autoscaling.gke.io/provisioning-request";

/// As `ResizeRequestName` in `pkg/cloudprovider/gke/gceclient/resizerequest` of GKE's autoscaler.
pub fn resize_request_name(namespace: &str, request: &str) -> String {
    let hash: String =
        Sha256::digest(format!("{namespace}/{request}")).iter().take(8).map(|byte| format!("{byte:02x}")).collect();
    format!("gke-{namespace:.20}-{request:.20}-{hash}")
}

fn chips_of(size: &InstanceType) -> u32 {
    size.allocatable.get(TPU).and_then(|chips| chips.value().try_into().ok()).unwrap_or(0)
}

fn is_flat(size: &InstanceType) -> bool {
    size.name.starts_with("ct5l") || size.name.starts_with("ct6e")
}

/// How many machines of a size make a slice such as `2x2x4`.
pub fn hosts_of_slice(topology: &str, size: &InstanceType) -> Result<u32, String> {
    let is_side = |side: &u32| {
        *side <= 256 && (side.is_power_of_two() || (!is_flat(size) && *side > 0 && side.is_multiple_of(4)))
    };
    let sides: Option<Vec<u32>> = topology.split('x').map(|side| side.parse().ok().filter(is_side)).collect();
    let (count, example) = if is_flat(size) {
        (2, "two powers of two, as in 2x4")
    } else {
        (3, "three sides of 1, 2 or a multiple of 4, as in 2x2x4")
    };
    let chips: u32 =
        sides.filter(|sides| sides.len() == count).ok_or_else(|| format!("write {example}"))?.iter().product();
    match chips_of(size) {
        0 => Err("it needs an instanceType with TPUs, such as ct6e-standard-4t".to_owned()),
        each if !chips.is_multiple_of(each) => Err(format!("its {chips} chips do not fill machines of {each}")),
        each => Ok(chips / each),
    }
}

impl NodePool {
    /// The size of a slice of several machines, which come and go together.
    pub fn slice_size(&self, size: &InstanceType) -> Option<u32> {
        hosts_of_slice(self.tpu_topology.as_ref()?, size).ok().filter(|hosts| *hosts > 1)
    }

    pub(crate) fn is_for_gke(&self) -> bool {
        self.queued_provisioning || self.tpu_topology.is_some()
    }

    pub(crate) fn dress_for_gke(&self, size: &InstanceType, labels: &mut Labels, taints: &mut Vec<Taint>) {
        if self.queued_provisioning {
            labels.insert(QUEUED, "true");
            labels.insert("cloud.google.com/gke-flex-start", "true");
            taints.push(Taint::new(QUEUED, "true", NO_SCHEDULE));
        }
        let of_one_machine = match (chips_of(size), is_flat(size)) {
            (0, _) => return,
            (1, true) => "1x1",
            (8, _) => "2x4",
            (_, true) => "2x2",
            (1, false) => "1x1x1",
            (_, false) => "2x2x1",
        };
        labels.insert(TPU_TOPOLOGY_LABEL, self.tpu_topology.as_deref().unwrap_or(of_one_machine));
        labels.insert("cloud.google.com/gke-accelerator-count", chips_of(size).to_string());
    }

    pub(crate) fn check_for_gke(&self, profile: &Profile, size: &InstanceType) -> Result<(), Invalid> {
        let invalid = |path: &str, cause: &str| Err((path.to_owned(), cause.to_owned()));
        if self.queued_provisioning && !matches!(profile.provider, Provider::Gke | Provider::Plain) {
            return invalid("queuedProvisioning", "only GKE has it");
        }
        if self.queued_provisioning && self.max_count.is_none() {
            return invalid("queuedProvisioning", "it needs a maxCount");
        }
        if self.queue_time.is_some() && !self.queued_provisioning {
            return invalid("queueTime", "it needs `queuedProvisioning: true`");
        }
        let Some(topology) = &self.tpu_topology else { return Ok(()) };
        let hosts = hosts_of_slice(topology, size).map_err(|cause| ("tpuTopology".to_owned(), cause))?;
        for (key, count) in [("count", self.count), ("minCount", self.min_count), ("maxCount", self.max_count)] {
            if hosts > 1 && count.is_some_and(|count| count != 0 && count != hosts) {
                return invalid(key, &format!("a slice of {topology} comes whole: write 0 or {hosts}"));
            }
        }
        if hosts > 1 && self.zones.len() > 1 {
            return invalid("zones", "a slice lies in one zone");
        }
        crate::pool::check_size("tpuTopology", hosts)
    }
}
