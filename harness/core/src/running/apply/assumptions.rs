//! Assumes what pods need and no manifest holds, where the manifests are only part of a cluster.
//!
//! A ServiceAccount, a claim and a volume are made, as others read them. Of a Secret or a ConfigMap only the kubelet is
//! told: an empty one would mislead KEDA, and could stand in the way of the real one.

use std::collections::{BTreeMap, BTreeSet};

use http::Method;
use towtank_cloud::{Need, NeededKind};
use towtank_objects::PodSpec;
use towtank_runtime::{
    Key, Resource,
    json::{self, Value, items, json, text},
};

use super::{
    Applier,
    dump_gaps::{Name, listed, search_pod_specs},
};
use crate::{error::Result, input::Manifest};

pub(super) const ASSUMED_SERVER: &str = "assumed.invalid";
const ACCOUNTS: Resource = Resource::new("v1", "ServiceAccount", "serviceaccounts");
const VOLUMES: Resource = Resource::new("v1", "PersistentVolume", "persistentvolumes");
const RUNTIMES: Resource =
    Resource::new("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", "clustertrainingruntimes");

#[derive(Default)]
pub(super) struct Assumptions {
    /// Whether they are made for all that is applied, and not only for loads.
    pub are_made: bool,
    /// By kind.
    made: BTreeMap<String, BTreeSet<Name>>,
    /// What the dumped cluster itself lacked.
    lacked: BTreeSet<Wanted>,
}

impl Assumptions {
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.made.iter().map(|(kind, names)| {
            let verb = if names.len() == 1 { "it is" } else { "they are" };
            format!("no manifest holds {}, so {verb} assumed", listed(kind, names))
        })
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Wanted {
    Account(Key),
    Object(NeededKind, Key),
}

impl Wanted {
    fn by(object: &Value, namespace: &str) -> BTreeSet<Self> {
        let (spec, mut wanted) = (&object["spec"], BTreeSet::new());
        // A SparkApplication names its accounts outside any pod's spec.
        let mut accounts = vec![&spec["driver"], &spec["executor"]];
        search_pod_specs(spec, &mut |pod| {
            accounts.push(pod);
            let Ok(pod) = json::from_value::<PodSpec>(pod) else { return };
            let needs = Need::all_of(&pod).into_iter().filter(|need| !need.name.is_empty());
            wanted.extend(needs.map(|need| Self::Object(need.kind, Key::new(namespace, &need.name))));
        });
        let names =
            accounts.iter().filter_map(|it| it["serviceAccountName"].as_str().or(it["serviceAccount"].as_str()));
        wanted.extend(
            names.filter(|name| !matches!(*name, "" | "default")).map(|it| Self::Account(Key::new(namespace, it))),
        );
        wanted
    }

    fn place(&self) -> (Resource, &Key) {
        match self {
            Self::Account(key) => (ACCOUNTS, key),
            Self::Object(kind, key) => (kind.resource(), key),
        }
    }
}

impl Applier<'_> {
    /// Before a manifest is written. `beside` are those that come with it.
    pub(super) async fn assume_for_manifest(&self, manifest: &Manifest, beside: &[&Manifest]) -> Result {
        if !self.intake.assumptions.borrow().are_made || manifest.kind() == RUNTIMES.kind {
            return Ok(());
        }
        self.assume_volume_of(manifest, beside).await?;
        self.assume_for(&manifest.object, manifest.namespace(), beside).await
    }

    pub(super) async fn assume_for(&self, object: &Value, namespace: &str, beside: &[&Manifest]) -> Result {
        self.assume_classes(object, beside, false).await?;
        let mut wanted = Wanted::by(object, namespace);
        let runtime = &object["spec"]["runtimeRef"];
        if object["kind"] == "TrainJob" && runtime["kind"] != "TrainingRuntime" {
            let runtime = self.admin.get(&RUNTIMES.named("", text(&runtime["name"])).path()).await?;
            wanted.extend(Wanted::by(&runtime.body, namespace));
        }
        self.assume_all(wanted, beside).await
    }

    /// A dump holds no Secrets. What a cluster lacked shows in its pods' statuses, or by a gap in a kind that was dumped.
    pub(super) async fn assume_for_dump(&self, dumped: &[&Manifest], written: &[&Manifest]) -> Result {
        let has_classes = dumped.iter().any(|manifest| manifest.kind() == "StorageClass");
        let has_claims = dumped.iter().any(|manifest| manifest.kind() == "PersistentVolumeClaim");
        let (mut wanted, mut lacked) = (BTreeSet::new(), BTreeSet::new());
        for manifest in dumped.iter().filter(|manifest| manifest.kind() != RUNTIMES.kind) {
            self.assume_volume_of(manifest, written).await?;
            self.assume_classes(&manifest.object, written, has_classes).await?;
            for want in Wanted::by(&manifest.object, manifest.namespace()) {
                match &want {
                    // The dump's gaps deal with these.
                    Wanted::Account(_) => {}
                    Wanted::Object(NeededKind::PersistentVolumeClaim, _) if has_claims => _ = lacked.insert(want),
                    Wanted::Object(kind, key) if reports_absence(&manifest.object, *kind, key) => {
                        _ = lacked.insert(want)
                    }
                    Wanted::Object(..) => _ = wanted.insert(want),
                }
            }
        }
        self.intake.assume_missing();
        self.intake.assumptions.borrow_mut().lacked.extend(lacked);
        self.assume_all(wanted, written).await
    }

    async fn assume_all(&self, wanted: BTreeSet<Wanted>, beside: &[&Manifest]) -> Result {
        for want in wanted {
            let (resource, key) = want.place();
            let is_coming = || beside.iter().any(|manifest| brings(manifest, &resource.kind, key));
            // Every namespace gets it.
            let is_settled = key.name == "kube-root-ca.crt" || self.intake.assumptions.borrow().lacked.contains(&want);
            if is_settled || self.is_there(&resource, key).await? || is_coming() {
                continue;
            }
            let is_made = match &want {
                Wanted::Account(_) => self.make(&resource, key, Value::Null).await?,
                Wanted::Object(NeededKind::PersistentVolumeClaim, _) => self.make_claim(&resource, key).await?,
                Wanted::Object(kind, _) => {
                    self.systems.assumed.add(*kind, key.clone());
                    true
                }
            };
            if is_made {
                self.note_assumed(&resource, key);
            }
        }
        Ok(())
    }

    /// For a claim that names its volume.
    async fn assume_volume_of(&self, claim: &Manifest, beside: &[&Manifest]) -> Result {
        let spec = &claim.object["spec"];
        if claim.kind() != "PersistentVolumeClaim" || claim.object["status"]["phase"] == "Lost" {
            return Ok(());
        }
        let key = Key::new("", text(&spec["volumeName"]));
        if key.name.is_empty()
            || beside.iter().any(|it| brings(it, &VOLUMES.kind, &key))
            || self.is_there(&VOLUMES, &key).await?
        {
            return Ok(());
        }
        let mut volume = volume_for(&Key::new(claim.namespace(), claim.name()), spec);
        if claim.is_dumped() {
            volume["claimRef"]["uid"] = claim.object["metadata"]["uid"].clone();
        }
        if self.make(&VOLUMES, &key, volume).await? {
            self.note_assumed(&VOLUMES, &key);
        }
        Ok(())
    }

    async fn make_claim(&self, claims: &Resource, key: &Key) -> Result<bool> {
        let volume = Key::new("", &format!("assumed-{:016x}", towtank_runtime::fingerprint(key)));
        let spec = json!({
            "volumeName": volume.name.as_str(), "storageClassName": "", "accessModes": ["ReadWriteMany"],
            "resources": {"requests": {"storage": "1Gi"}},
        });
        let has_volume =
            self.is_there(&VOLUMES, &volume).await? || self.make(&VOLUMES, &volume, volume_for(key, &spec)).await?;
        Ok(has_volume && self.make(claims, key, spec).await?)
    }

    async fn is_there(&self, resource: &Resource, key: &Key) -> Result<bool> {
        Ok(self.admin.get(&resource.named(&key.namespace, &key.name).path()).await?.code != 404)
    }

    async fn make(&self, resource: &Resource, key: &Key, spec: Value) -> Result<bool> {
        let mut object = json!({"apiVersion": &*resource.api_version, "kind": &*resource.kind, "metadata": {"name": key.name.as_str()}});
        if !spec.is_null() {
            object["spec"] = spec;
        }
        let path = resource.path(&key.namespace);
        let mut reply = self.admin.write(Method::POST, &path, &object).await?;
        if reply.code == 404 && self.supply_namespace(&key.namespace).await? {
            reply = self.admin.write(Method::POST, &path, &object).await?;
        }
        if !reply.is_success() {
            let cause = text(&reply.body["message"]);
            self.runner
                .journal
                .warn(None, format!("{} {key} is absent, and cannot be assumed: {cause}", resource.kind));
        }
        self.runner.settle().await;
        Ok(reply.is_success())
    }

    fn note_assumed(&self, resource: &Resource, key: &Key) {
        let name = (key.namespace.to_string(), key.name.to_string());
        self.intake.assumptions.borrow_mut().made.entry(resource.kind.to_string()).or_default().insert(name);
    }
}

/// One that every node reaches, and that counts towards no limit of attachments.
fn volume_for(claim: &Key, spec: &Value) -> Value {
    json!({
        "claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": claim.namespace.as_str(), "name": claim.name.as_str()},
        "accessModes": spec["accessModes"], "capacity": {"storage": spec["resources"]["requests"]["storage"]},
        "storageClassName": spec["storageClassName"], "volumeMode": spec["volumeMode"],
        "nfs": {"server": ASSUMED_SERVER, "path": "/"},
    })
}

/// Whether a manifest is the object, or a StatefulSet that will make it.
fn brings(manifest: &Manifest, kind: &str, key: &Key) -> bool {
    let is_its_claim = |template: &Value| {
        let stem = format!("{}-{}-", text(&template["metadata"]["name"]), manifest.name());
        key.name.strip_prefix(&stem).is_some_and(|ordinal| ordinal.parse::<u32>().is_ok())
    };
    let is_brought = match (manifest.kind(), kind) {
        ("StatefulSet", "PersistentVolumeClaim") => {
            items(&manifest.object["spec"]["volumeClaimTemplates"]).iter().any(is_its_claim)
        }
        (own, _) => own == kind && key.name == manifest.name() && !manifest.is_hook_for_later(),
    };
    is_brought && (key.namespace.is_empty() || key.namespace == manifest.namespace())
}

/// Whether a dumped pod's status says that the object is not found.
fn reports_absence(pod: &Value, kind: NeededKind, key: &Key) -> bool {
    let status = &pod["status"];
    let containers = items(&status["initContainerStatuses"]).iter().chain(items(&status["containerStatuses"]));
    let mut reports = containers.map(|container| &container["state"]["waiting"]).chain(items(&status["conditions"]));
    let absence = format!("{} \"{}\" not found", kind.resource().kind.to_lowercase(), key.name);
    reports.any(|report| text(&report["message"]).contains(&absence))
}
