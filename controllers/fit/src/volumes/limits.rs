//! How many volumes of one driver a node can have.
//!
//! Upstream: `CSILimits.Filter` in `pkg/scheduler/framework/plugins/nodevolumelimits/csi.go`.

use std::collections::BTreeSet;

use towtank_objects::{CLOUD_DISKS, Pod, Storage};
use towtank_runtime::View;

use crate::NodeState;

/// Each is a driver and a handle.
pub type Attachable = BTreeSet<(String, String)>;

/// A claim that has no volume yet counts as one of its class's driver.
pub fn attachable_volumes<'a>(storage: &Storage, pods: impl IntoIterator<Item = &'a Pod>) -> Attachable {
    let mut disks = Attachable::new();
    for pod in pods {
        for claim in storage.claims_of(pod) {
            disks.extend(match storage.volume_of(&claim) {
                Some(volume) => volume.disk().map(|(driver, handle)| (driver.to_owned(), handle.to_owned())),
                None => storage.class_of(&claim).map(|class| (class.driver().to_owned(), claim.key().to_string())),
            });
        }
        for volume in &pod.spec.volumes {
            let inline = CLOUD_DISKS.iter().zip([&volume.aws_elastic_block_store, &volume.gce_persistent_disk]);
            disks
                .extend(inline.filter_map(|(it, disk)| Some((it.driver.into(), disk.as_ref()?.volume_handle.clone()))));
        }
    }
    disks
}

/// The first driver of which the node cannot take the wanted volumes, with its limit.
pub(super) fn exceeded<'a>(storage: &Storage, wanted: &'a Attachable, node: &NodeState) -> Option<(&'a str, usize)> {
    let csi_node = storage.csi_node(node.name())?;
    wanted.iter().find_map(|(driver, _)| csi_node.limit(driver))?;
    let mut attached = attachable_volumes(storage, node.pods().iter().map(|pod| &**pod));
    let new: Vec<&str> =
        wanted.iter().filter(|disk| !attached.contains(disk)).map(|(driver, _)| driver.as_str()).collect();
    // A volume whose pod has gone counts until it is detached.
    for attachment in storage.attachments(node.name()) {
        let volume = storage.volumes.find("", &attachment.spec.source.persistent_volume_name);
        let handle = volume.as_ref().and_then(|volume| volume.spec.csi.as_ref()).map(|csi| csi.volume_handle.clone());
        attached.extend(handle.map(|handle| (attachment.spec.attacher.clone(), handle)));
    }
    wanted.iter().map(|(driver, _)| driver.as_str()).filter(|driver| new.contains(driver)).find_map(|driver| {
        let all = attached.iter().map(|(driver, _)| driver.as_str()).chain(new.iter().copied());
        let limit = csi_node.limit(driver)?;
        (all.filter(|of| *of == driver).count() > limit).then_some((driver, limit))
    })
}
