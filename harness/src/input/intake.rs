//! Takes in manifests as helm, kustomize and kubectl print them.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use http::Method;
use towtank_runtime::json::{Value, json, text};

use super::{Document, Manifest, Place};
use crate::{ErrorKind, Result, Tank, tank::Kind};

/// Up to this many bystanders get a line each in the timeline.
const FEW_BYSTANDERS: usize = 4;

/// What is remembered of the manifests so far.
#[derive(Default)]
pub(crate) struct Intake {
    /// By UID.
    origins: RefCell<BTreeMap<String, Document>>,
    left_out: RefCell<BTreeSet<[String; 4]>>,
}

impl Intake {
    pub fn record(&self, object: &Value, manifest: &Manifest) {
        self.origins.borrow_mut().insert(text(&object["metadata"]["uid"]).to_owned(), manifest.document.clone());
    }

    /// Where a field of an object was last written, if a manifest made it.
    pub fn place(&self, uid: &str, path: &str) -> Option<Place> {
        self.origins.borrow().get(uid).map(|document| document.place(path))
    }

    pub fn has_left_out(&self, manifest: &Manifest) -> bool {
        self.left_out.borrow().contains(&identity(manifest))
    }
}

fn identity(manifest: &Manifest) -> [String; 4] {
    [manifest.api_version(), manifest.kind(), manifest.namespace(), manifest.name()].map(str::to_owned)
}

/// Objects that share one line of the timeline.
#[derive(Default)]
pub(super) struct Tally(BTreeMap<String, usize>);

impl Tally {
    pub fn add(&mut self, what: &str) {
        *self.0.entry(what.to_owned()).or_default() += 1;
    }

    /// `line` gets the total, as in `3 objects`.
    pub fn remark(&self, tank: &Tank, line: impl FnOnce(String) -> String) {
        let kinds: Vec<String> = self.0.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        let total = match self.0.values().sum() {
            0_usize => return,
            1 => "1 object".to_owned(),
            total => format!("{total} objects"),
        };
        tank.remark(format!("{}: {}", line(total), kinds.join(", ")));
    }
}

impl Tank {
    pub(crate) async fn apply_manifests(&self, manifests: &[Manifest]) -> Result {
        let (dumped, written): (Vec<&Manifest>, Vec<&Manifest>) =
            Manifest::in_dependency_order(manifests).into_iter().partition(|manifest| manifest.is_dumped());
        let mut bystanders = Tally::default();
        let outcome = match dumped.is_empty() {
            true => self.apply_written(&written, &mut bystanders).await,
            false => self.start_from_dump(&dumped, &written, &mut bystanders).await,
        };
        bystanders.remark(self, |total| format!("accepted {total} with no part in scheduling here"));
        outcome
    }

    pub(super) async fn apply_written(&self, manifests: &[&Manifest], bystanders: &mut Tally) -> Result {
        let are_many = manifests.iter().filter(|manifest| manifest.is_bystander()).count() > FEW_BYSTANDERS;
        for manifest in manifests {
            if manifest.is_hook_for_later() {
                self.leave_out(manifest, "helm hook", bystanders);
            } else if let Some(kind) = self.kind_to_store(manifest, bystanders).await? {
                let is_counted = are_many && manifest.is_bystander();
                self.apply_manifest(&kind, manifest, !is_counted).await?;
                if is_counted {
                    bystanders.add(manifest.kind());
                }
            }
        }
        Ok(())
    }

    /// Nothing for an object that is left out.
    pub(super) async fn kind_to_store(&self, manifest: &Manifest, bystanders: &mut Tally) -> Result<Option<Kind>> {
        if manifest.api_version().starts_with("kustomize.config.k8s.io/") {
            let error = manifest.document.error("kind", "this is an input of kustomize, not a manifest");
            return Err(error.help("pass its output: kubectl kustomize FOLDER | towtank run -"));
        }
        let found = self.admin.kind(Some(manifest.api_version()), manifest.kind()).await;
        let served = self.admin.known_kinds();
        match found {
            Ok(_) if manifest.has_unreachable_webhook(!self.embedded.purpose.is_scenario()) => {
                self.journal().warn(None, format!("the webhooks of {manifest} are not called"));
            }
            Ok(_) if self.is_fake() && manifest.redefines_an_imitated_kind(&served) => {}
            Ok(kind) => return Ok(Some(kind)),
            Err(error) if error.kind() == ErrorKind::Input && manifest.is_foreign(&served) => {
                if manifest.may_affect_scheduling() {
                    let (kind, version) = (manifest.kind(), manifest.api_version());
                    self.journal()
                        .warn(None, format!("{kind} of {version} is not modelled, and may affect scheduling"));
                }
            }
            Err(error) => return Err(error.at(manifest.document.place("kind"))),
        }
        self.leave_out(manifest, manifest.kind(), bystanders);
        Ok(None)
    }

    fn leave_out(&self, manifest: &Manifest, what: &str, bystanders: &mut Tally) {
        self.intake.left_out.borrow_mut().insert(identity(manifest));
        bystanders.add(what);
    }

    /// Helm's output and a dump seldom hold their namespaces.
    pub(crate) async fn supply_namespace(&self, name: &str) -> Result<bool> {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        let is_new = self.admin.write(Method::POST, "/api/v1/namespaces", &namespace).await?.is_success();
        if is_new {
            self.journal().warn(None, format!("no manifest holds Namespace {name}, so it is made without labels"));
            self.settle().await;
        }
        Ok(is_new)
    }
}
