//! Takes in manifests as helm, kustomize and kubectl print them.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use http::Method;
use towtank_objects::keys::RUN_FOR_ANNOTATION as RUN_FOR;
use towtank_runtime::json::{Value, json, text};

use super::{Applier, assumptions::Assumptions, dump_gaps::Gaps, unmodelled};
use crate::{
    api::Kind,
    error::{ErrorKind, Result},
    input::{Document, Manifest},
    running::Runner,
    text::Place,
};

/// Up to this many bystanders get a line each in the timeline.
const FEW_BYSTANDERS: usize = 4;

/// What is remembered of the manifests so far.
#[derive(Default)]
pub(crate) struct Intake {
    /// By UID.
    origins: RefCell<BTreeMap<String, Document>>,
    left_out: RefCell<BTreeSet<[String; 4]>>,
    /// The groups and kinds whose CRDs came with the manifests.
    defined: RefCell<BTreeSet<[String; 2]>>,
    /// Warnings of stored kinds that nothing acts on, unless a test brings its own controller.
    unattended: RefCell<BTreeSet<String>>,
    /// The kinds of dumped objects whose stand-in operator does not run.
    vacant: RefCell<BTreeSet<String>>,
    pub(super) gaps: RefCell<Gaps>,
    pub(super) assumptions: RefCell<Assumptions>,
    /// The last manifest applied at each path, so that applying another removes what it no longer has.
    pub(super) applied: RefCell<BTreeMap<String, Vec<u8>>>,
}

impl Intake {
    /// From now on, what pods need and is absent when they are applied is assumed.
    pub fn assume_missing(&self) {
        self.assumptions.borrow_mut().are_made = true;
    }

    pub fn record(&self, object: &Value, manifest: &Manifest) {
        self.origins.borrow_mut().insert(text(&object["metadata"]["uid"]).to_owned(), manifest.document.clone());
        self.gaps.borrow_mut().fill(object);
    }

    /// Where a field of an object was last written, if a manifest made it.
    pub fn place(&self, uid: &str, path: &str) -> Option<Place> {
        self.origins.borrow().get(uid).map(|document| document.place(path))
    }

    pub fn warnings(&self, has_users_controller: bool) -> Vec<String> {
        let mut warnings = self.gaps.borrow().warnings();
        warnings.extend(self.assumptions.borrow().warnings());
        if !has_users_controller {
            warnings.extend(self.unattended.borrow().iter().cloned());
            warnings.extend(self.vacant.borrow().iter().map(|kind| {
                format!("no operator ends a dumped {kind}: add `operators: [{kind}]` to the cluster file")
            }));
        }
        warnings
    }

    /// What a dump lacks without which no job can be said to wait for ever, as in `Topology racks`.
    pub fn lacking(&self) -> Vec<String> {
        let mut lacking = self.gaps.borrow().decisive();
        lacking.extend(self.vacant.borrow().iter().map(|kind| format!("an operator for {kind}")));
        lacking
    }

    pub fn has_left_out(&self, manifest: &Manifest) -> bool {
        manifest.is_kueues_config_file() || self.left_out.borrow().contains(&identity(manifest))
    }
}

fn not_modelled(manifest: &Manifest) -> String {
    if manifest.kind() == towtank_kubernetes::SchedulerConfig::KIND {
        return format!(
            "a {} has no effect as a manifest; put it under `scheduler` in the cluster file",
            manifest.kind()
        );
    }
    let advice = match manifest.is_queued_as_pods() {
        true => "; Kueue handles it through its pod integration, so apply the pods that it would make",
        false => "",
    };
    format!("{} of {} is not modelled, and may affect scheduling{advice}", manifest.kind(), manifest.api_version())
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
    pub fn remark(&self, runner: &Runner, line: impl FnOnce(String) -> String) {
        let kinds: Vec<String> = self.0.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        let total = match self.0.values().sum() {
            0_usize => return,
            1 => "1 object".to_owned(),
            total => format!("{total} objects"),
        };
        runner.remark(format!("{}: {}", line(total), kinds.join(", ")));
    }
}

impl Applier<'_> {
    pub(crate) async fn apply_manifests(&self, manifests: &[Manifest]) -> Result {
        manifests.iter().try_for_each(|manifest| self.systems.check_is_built(manifest))?;
        self.take_kueue_config(manifests).await?;
        let objects = Manifest::in_dependency_order(manifests).into_iter().filter(|it| !it.is_kueues_config_file());
        let (dumped, written): (Vec<&Manifest>, Vec<&Manifest>) = objects.partition(|manifest| manifest.is_dumped());
        let mut bystanders = Tally::default();
        let outcome = match dumped.is_empty() {
            true => self.apply_written(&written, &mut bystanders).await,
            false => self.start_from_dump(&dumped, &written, &mut bystanders).await,
        };
        bystanders.remark(self.runner, |total| format!("accepted {total} with no part in scheduling here"));
        outcome
    }

    pub(super) async fn apply_written(&self, manifests: &[&Manifest], bystanders: &mut Tally) -> Result {
        let are_many = manifests.iter().filter(|manifest| manifest.is_bystander()).count() > FEW_BYSTANDERS;
        for manifest in manifests {
            if manifest.is_hook_for_later() {
                self.leave_out(manifest, "helm hook", bystanders);
            } else if let Some(kind) = self.kind_to_store(manifest, bystanders).await? {
                self.check_job(manifest).await?;
                self.assume_for_manifest(manifest, manifests).await?;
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
        let found = match manifest.is_dumped() {
            // No CRD comes between the objects of a dump, so the server is not asked again for each.
            true => self.admin.known_kinds().iter().find(|kind| manifest.is_of(kind)).cloned().ok_or(None),
            false => self.admin.kind(Some(manifest.api_version()), manifest.kind()).await.map_err(Some),
        };
        let served = self.admin.known_kinds();
        match found {
            Ok(_) if manifest.has_unreachable_webhook(!self.runner.purpose.is_scenario()) => {
                if !(self.kueue.is_ours && manifest.holds_kueues_webhooks()) {
                    self.runner.journal.warn(None, format!("the webhooks of {manifest} are not called"));
                }
            }
            Ok(_) if self.runner.is_fake() && manifest.redefines_an_imitated_kind(&served) => {}
            Ok(kind) => {
                self.warn_if_only_stored(manifest);
                return Ok(Some(kind));
            }
            Err(Some(error)) if error.kind() != ErrorKind::Input || !manifest.is_foreign(&served) => {
                let others = unmodelled::known_kinds(manifest.group());
                return Err(error.suggest(manifest.kind(), others).at(manifest.document.place("kind")));
            }
            Err(_) if manifest.may_affect_scheduling() => self.runner.journal.warn(None, not_modelled(manifest)),
            Err(_) => {}
        }
        self.leave_out(manifest, manifest.kind(), bystanders);
        Ok(None)
    }

    /// A CRD brings a kind, but not its operator.
    fn warn_if_only_stored(&self, manifest: &Manifest) {
        let (kind, spec) = (manifest.kind(), &manifest.object["spec"]);
        if kind == "CustomResourceDefinition" {
            let defined = [text(&spec["group"]), text(&spec["names"]["kind"])].map(str::to_owned);
            self.intake.defined.borrow_mut().insert(defined);
            return;
        }
        let annotations = manifest.object["metadata"]["annotations"].as_object();
        if matches!(manifest.group(), "batch" | "apps") && annotations.is_some_and(|all| all.contains_key(RUN_FOR)) {
            self.runner.journal.warn(None, format!("{RUN_FOR} on {manifest} does nothing: put it on the pod template"));
        }
        let is_custom = || self.intake.defined.borrow().contains(&[manifest.group(), kind].map(str::to_owned));
        if let Some(operator) = manifest.stand_in() {
            // A new one gets a verdict that says so, but a dumped one would seem to run for ever.
            if manifest.is_dumped() && !self.systems.stand_ins.acts(operator) {
                self.intake.vacant.borrow_mut().insert(kind.to_owned());
            }
        } else if manifest.is_known_as_unmodelled() || (is_custom() && manifest.surely_affects_scheduling()) {
            self.runner.journal.warn(None, not_modelled(manifest));
        } else if is_custom() && manifest.may_affect_scheduling() {
            self.intake.unattended.borrow_mut().insert(not_modelled(manifest));
        }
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
            self.runner.journal.warn(None, format!("no manifest holds Namespace {name}, so it is made without labels"));
            self.runner.settle().await;
        }
        Ok(is_new)
    }
}
