//! Assumes the StorageClasses and provisioners that claims need, where the manifests are only part of a cluster.

use http::Method;
use towtank_cloud::VolumeDriver;
use towtank_objects::{DEFAULT_CLASS, PersistentVolume, StorageClass};
use towtank_runtime::{
    Object, View,
    json::{Value, items, json, text},
};

use super::{Applier, assumptions::ASSUMED_SERVER};
use crate::{error::Result, input::Manifest};

const DEFAULT_NAME: &str = "assumed-default";
/// The classes of disks that EKS, GKE and AKS come with, or that their guides set up.
const DISK_CLASSES: [&str; 10] = [
    "default",
    "gp2",
    "gp3",
    "managed",
    "managed-csi",
    "managed-csi-premium",
    "managed-premium",
    "premium-rwo",
    "standard",
    "standard-rwo",
];

/// The specs of the claims that an object is, or that are made from it.
fn claim_specs<'a>(value: &'a Value, found: &mut Vec<&'a Value>) {
    match value {
        Value::Object(fields) if fields.contains_key("accessModes") && fields.contains_key("resources") => {
            found.push(value);
        }
        Value::Object(fields) => fields.values().for_each(|field| claim_specs(field, found)),
        _ => items(value).iter().for_each(|item| claim_specs(item, found)),
    }
}

fn unbound_claims(object: &Value) -> Vec<&Value> {
    let mut specs = Vec::new();
    claim_specs(&object["spec"], &mut specs);
    specs.retain(|spec| text(&spec["volumeName"]).is_empty() && spec["storageClassName"] != "");
    specs
}

impl Applier<'_> {
    /// A dump that holds classes holds them all, so then only provisioners are assumed.
    pub(super) async fn assume_classes(&self, object: &Value, beside: &[&Manifest], are_all_known: bool) -> Result {
        for spec in unbound_claims(object) {
            let wanted = spec["storageClassName"].as_str();
            let classes = self.admin.get(&StorageClass::RESOURCE.path("")).await?.body;
            let mut classes = items(&classes["items"]).iter().filter_map(|class| StorageClass::read(class).ok());
            match classes.find(|class| wanted.map_or(class.is_default(), |name| name == class.name())) {
                Some(class) => self.assume_provisioner(class.driver()),
                None if are_all_known || self.has_own_volumes(wanted, beside).await? => {}
                None => self.make_class(wanted, object, beside).await?,
            }
        }
        Ok(())
    }

    fn assume_provisioner(&self, name: &str) {
        let drivers = self.systems.cloud.volume_drivers();
        if !name.starts_with("kubernetes.io/") && drivers.find(name).is_none() {
            drivers.assume(VolumeDriver { name: name.to_owned(), zonal: false, attach_limit: None });
            let text =
                format!("the provisioner {name} is assumed to run, and to make volumes that every node can reach");
            self.runner.journal.warn(None, text + "; cloud.volumeDrivers can describe it");
        }
    }

    /// A class such as `manual` is only a name that pairs claims with volumes.
    async fn has_own_volumes(&self, class: Option<&str>, beside: &[&Manifest]) -> Result<bool> {
        let is_its = |spec: &Value| {
            text(&spec["storageClassName"]) == class.unwrap_or_default() && spec["nfs"]["server"] != ASSUMED_SERVER
        };
        let is_coming = |manifest: &&Manifest| match manifest.kind() {
            "PersistentVolume" => is_its(&manifest.object["spec"]),
            kind => kind == "StorageClass" && Some(manifest.name()) == class,
        };
        if beside.iter().any(is_coming) {
            return Ok(true);
        }
        let volumes = self.admin.get(&PersistentVolume::RESOURCE.path("")).await?.body;
        let is_made = |volume: &Value| volume["metadata"]["annotations"][towtank_objects::PROVISIONED_BY].is_string();
        Ok(items(&volumes["items"]).iter().any(|volume| is_its(&volume["spec"]) && !is_made(volume)))
    }

    /// It makes zonal disks if a cloud's class of its name does, and if its claims can be disks.
    async fn make_class(&self, wanted: Option<&str>, object: &Value, beside: &[&Manifest]) -> Result {
        let claims = beside.iter().map(|manifest| &manifest.object).chain([object]).flat_map(unbound_claims);
        let mut modes =
            claims.filter(|it| it["storageClassName"].as_str() == wanted).flat_map(|it| items(&it["accessModes"]));
        let zonal =
            wanted.is_none_or(|name| DISK_CLASSES.contains(&name)) && !modes.any(|it| text(it).ends_with("Many"));
        let (provisioner, mode) = if zonal {
            ("disks.assumed.invalid", "WaitForFirstConsumer")
        } else {
            ("files.assumed.invalid", "Immediate")
        };
        let name = wanted.unwrap_or(DEFAULT_NAME);
        let class = json!({
            "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "provisioner": provisioner, "volumeBindingMode": mode,
            "metadata": {"name": name, "annotations": {DEFAULT_CLASS: wanted.is_none().to_string()}}, "allowVolumeExpansion": true,
        });
        let driver = VolumeDriver { name: provisioner.to_owned(), zonal, attach_limit: None };
        self.systems.cloud.volume_drivers().assume(driver);
        if self.admin.write(Method::POST, &StorageClass::RESOURCE.path(""), &class).await?.is_success() {
            let what = wanted.map_or("a default StorageClass".to_owned(), |name| format!("StorageClass {name}"));
            let makes = if zonal { "zonal disks" } else { "volumes that every node can reach" };
            self.runner.journal.warn(None, format!("no manifest holds {what}, so one is assumed that makes {makes}"));
        }
        self.runner.settle().await;
        Ok(())
    }
}
