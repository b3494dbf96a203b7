//! Keeps [`Devices`] equal to the API server.

use towtank_objects::{DeviceClass, ResourceClaim, ResourceSlice};
use towtank_runtime::{Change, Context, Feed, View};

use super::Devices;

pub struct DeviceSources {
    pub claims: Feed<ResourceClaim>,
    classes: Feed<DeviceClass>,
    slices: Feed<ResourceSlice>,
}

/// What [`DeviceSources::follow`] took in.
pub struct DeviceChanges {
    pub claims: Vec<Change<ResourceClaim>>,
    /// Whether a class or a slice came or changed.
    pub is_resupplied: bool,
    pub is_any: bool,
}

impl DeviceSources {
    pub fn new(cx: &Context) -> Self {
        Self { claims: cx.feed(), classes: cx.feed(), slices: cx.feed() }
    }

    /// For sources that were made after their controller.
    pub async fn synced(&self) {
        self.claims.synced().await;
        self.classes.synced().await;
        self.slices.synced().await;
    }

    pub fn follow(&self, devices: &mut Devices) -> DeviceChanges {
        let (claims, classes, slices) = (self.claims.drain(), self.classes.drain(), self.slices.drain());
        if !classes.is_empty() {
            devices.set_classes(&self.classes.list());
        }
        for Change { old, new } in &slices {
            old.iter().for_each(|slice| devices.remove_slice(slice));
            new.iter().for_each(|slice| devices.add_slice(slice.clone()));
        }
        claims.iter().for_each(|change| devices.set_claim(&change.latest().key(), change.new.clone()));
        DeviceChanges {
            is_resupplied: classes.iter().any(|it| it.new.is_some()) || slices.iter().any(|it| it.new.is_some()),
            is_any: !(claims.is_empty() && classes.is_empty() && slices.is_empty()),
            claims,
        }
    }
}
