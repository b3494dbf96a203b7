//! Keeps [`Devices`] equal to the API server.

use std::sync::Arc;

use towtank_objects::{DeviceClass, ResourceClaim, ResourceSlice};
use towtank_runtime::{Change, Context, Feed, View};

use super::Devices;

pub struct DeviceSources {
    pub claims: Feed<ResourceClaim>,
    classes: Feed<DeviceClass>,
    slices: Feed<ResourceSlice>,
}

pub struct DeviceChanges {
    pub claims: Vec<Change<ResourceClaim>>,
    classes: Vec<Change<DeviceClass>>,
    slices: Vec<Change<ResourceSlice>>,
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

    pub fn drain(&self) -> Option<DeviceChanges> {
        let (claims, classes, slices) = (self.claims.drain(), self.classes.drain(), self.slices.drain());
        (claims.len() + classes.len() + slices.len() > 0).then_some(DeviceChanges { claims, classes, slices })
    }
}

impl DeviceChanges {
    /// Whether a class or a slice came or changed.
    pub fn is_resupplied(&self) -> bool {
        self.classes.iter().any(|it| it.new.is_some()) || self.slices.iter().any(|it| it.new.is_some())
    }

    pub fn apply(&self, devices: &mut Devices) {
        for change in &self.classes {
            let (name, classes) = (change.latest().name().to_owned(), Arc::make_mut(&mut devices.classes));
            match &change.new {
                Some(class) => classes.insert(name, class.clone()),
                None => classes.remove(&name),
            };
        }
        for Change { old, new } in &self.slices {
            old.iter().for_each(|slice| devices.remove_slice(slice));
            new.iter().for_each(|slice| devices.add_slice(slice.clone()));
        }
        self.claims.iter().for_each(|change| devices.set_claim(&change.latest().key(), change.new.clone()));
    }
}
