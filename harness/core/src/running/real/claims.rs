//! Whether a pod's claims keep the real scheduler from saying anything about it.
//!
//! It never tries a pod whose ResourceClaim is absent, and it holds a pod back in silence while a volume is provisioned.

use std::collections::BTreeSet;

use towtank_objects::{PersistentVolumeClaim, ResourceClaim, ResourceClaimTemplate};
use towtank_runtime::{
    Cache, Manager,
    json::{Value, items, text},
};

/// While these live, the events that [`Claims`] needs pass by.
pub(super) type Watches = (Cache<ResourceClaim>, Cache<ResourceClaimTemplate>, Cache<PersistentVolumeClaim>);

pub(super) fn watch(manager: &Manager) -> Watches {
    (manager.cache(), manager.cache(), manager.cache())
}

/// Kind, namespace and name.
type Id = (String, String, String);

#[derive(Default)]
pub(super) struct Claims {
    present: BTreeSet<Id>,
    being_provisioned: BTreeSet<Id>,
}

impl Claims {
    pub fn see(&mut self, event: &Value) {
        let (object, metadata) = (&event["object"], &event["object"]["metadata"]);
        let (set, holds) = match text(&object["kind"]) {
            "ResourceClaim" | "ResourceClaimTemplate" => (&mut self.present, metadata["deletionTimestamp"].is_null()),
            "PersistentVolumeClaim" => {
                let has_node = metadata["annotations"]["volume.kubernetes.io/selected-node"].is_string();
                (&mut self.being_provisioned, has_node && object["status"]["phase"] != "Bound")
            }
            _ => return,
        };
        let id = (text(&object["kind"]).into(), text(&metadata["namespace"]).into(), text(&metadata["name"]).into());
        if holds && event["type"] != "DELETED" {
            set.insert(id);
        } else {
            set.remove(&id);
        }
    }

    pub fn silence(&self, pod: &Value) -> bool {
        let id = |kind: &str, name: &str| (kind.into(), text(&pod["metadata"]["namespace"]).into(), name.into());
        let is_absent = |entry: &Value| {
            let wanted =
                [("ResourceClaim", "resourceClaimName"), ("ResourceClaimTemplate", "resourceClaimTemplateName")];
            wanted
                .iter()
                .any(|(kind, key)| entry[*key].as_str().is_some_and(|name| !self.present.contains(&id(kind, name))))
        };
        let is_being_provisioned = |volume: &Value| {
            let ephemeral = format!("{}-{}", text(&pod["metadata"]["name"]), text(&volume["name"]));
            let name = volume["persistentVolumeClaim"]["claimName"].as_str().unwrap_or(&ephemeral);
            self.being_provisioned.contains(&id("PersistentVolumeClaim", name))
        };
        items(&pod["spec"]["resourceClaims"]).iter().any(is_absent)
            || items(&pod["spec"]["volumes"]).iter().any(is_being_provisioned)
    }
}
