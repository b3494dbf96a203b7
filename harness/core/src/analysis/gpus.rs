//! What counts as a GPU, whether it is an extended resource or a device.

use towtank_objects::{Device, ResourceSlice};
use towtank_runtime::Resources;

/// A TPU chip counts as one.
pub(super) fn is_gpu_resource(name: &str) -> bool {
    name.ends_with("/gpu") || name == towtank_cloud::gke::TPU
}

pub(super) fn gpus_in(resources: &Resources) -> i64 {
    resources.other().filter(|(name, _)| is_gpu_resource(name)).fold(0, |sum, (_, gpus)| sum.saturating_add(gpus))
}

/// Of a driver or a DeviceClass. NVIDIA's, AMD's and Intel's are all named so.
pub(super) fn is_for_gpus(name: &str) -> bool {
    name.starts_with("gpu.")
}

/// Whole GPUs only: a MIG partition is none by the other route either.
pub(super) fn gpu_devices(slice: &ResourceSlice) -> impl Iterator<Item = &Device> {
    let is_whole =
        |device: &&Device| device.attributes.get("type").is_none_or(|it| it.string.as_deref() != Some("mig"));
    let counts = is_for_gpus(&slice.spec.driver) && !slice.spec.node_name.is_empty();
    slice.spec.devices.iter().filter(move |_| counts).filter(is_whole)
}
