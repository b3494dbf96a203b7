//! Checks a job's manifest for what would be passed over in silence.

use http::Method;
use towtank_jobs::{JobKind, Slip};
use towtank_kueue::{ELASTIC_ANNOTATION, GATED_BY_ANNOTATION, QUEUE_LABEL, release::FeatureGate};
use towtank_runtime::json::{Value, json, text};

use crate::{
    error::{Error, ErrorKind, Result},
    input::Manifest,
    running::apply::{Applier, refusal},
};

/// Each does nothing while its gate is off.
const GATED_ANNOTATIONS: [(&str, FeatureGate); 2] = [
    (ELASTIC_ANNOTATION, FeatureGate::ElasticJobsViaWorkloadSlices),
    (GATED_BY_ANNOTATION, FeatureGate::AdmissionGatedBy),
];

impl Applier<'_> {
    pub(crate) async fn check_job(&self, manifest: &Manifest) -> Result {
        self.warn_of_what_kueue_ignores(&manifest.object);
        let Some(kind) = JobKind::of_object(&manifest.object) else { return Ok(()) };
        match kind.first_slip(&manifest.object) {
            Some(Slip::Misspelt { path, meant }) => {
                let error = manifest.document.error(&path, format!("unknown field `{path}` in {manifest}"));
                Err(error.help(format!("did you mean `{meant}`?")))
            }
            Some(Slip::WrongType { path, wanted }) => {
                let message = format!("`{path}` in {manifest} must be {wanted}");
                Err(Error::new(ErrorKind::Refused, message).at(manifest.document.place(&path)))
            }
            None => self.check_pod_templates(manifest).await,
        }
    }

    pub(crate) fn warn_of_what_kueue_ignores(&self, object: &Value) {
        let (metadata, kind) = (&object["metadata"], JobKind::of_object(object));
        if !self.kueue.is_ours || !metadata["labels"][QUEUE_LABEL].is_string() {
            return;
        }
        let (config, journal) = (self.systems.kueue_config(), &self.runner.journal);
        let (release, name) = (config.release, text(&object["kind"]));
        if let Some(framework) = kind.and_then(JobKind::framework).filter(|it| !config.manages_framework(it)) {
            let cause = format!("{framework} is not in the `integrations.frameworks` of Kueue {release}");
            journal.warn(None, format!("the queue label on the kind {name} does nothing, as {cause}"));
        }
        for (annotation, gate) in GATED_ANNOTATIONS {
            if metadata["annotations"].get(annotation).is_some_and(|value| value != "false") && !config.enabled(gate) {
                journal
                    .warn(None, format!("{annotation} does nothing, as the gate {gate:?} is off in Kueue {release}"));
            }
        }
    }

    /// The kinds' CRDs have no schema for these, so the server is asked to decode each as a PodTemplate.
    async fn check_pod_templates(&self, manifest: &Manifest) -> Result {
        let kind = self.admin.kind(Some("v1"), "PodTemplate").await?;
        let collection = kind.resource.path("default") + "?dryRun=All&fieldValidation=Strict";
        for (path, template) in pod_templates(&manifest.object["spec"], "spec") {
            let object = json!({"apiVersion": "v1", "kind": "PodTemplate", "template": template});
            let reply = self.admin.write(Method::POST, &collection, &object).await?;
            // One that decodes is then invalid, since it has no name.
            if reply.code == 400 {
                return Err(refusal::explain_part(self.admin, &kind, manifest, &reply, ("template", &path)).await);
            }
        }
        Ok(())
    }
}

/// With their paths.
fn pod_templates<'a>(value: &'a Value, path: &str) -> Vec<(String, &'a Value)> {
    match value {
        Value::Object(_) if value["spec"]["containers"].is_array() && value.get("kind").is_none() => {
            vec![(path.to_owned(), value)]
        }
        Value::Object(fields) => {
            fields.iter().flat_map(|(key, field)| pod_templates(field, &format!("{path}.{key}"))).collect()
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .flat_map(|(index, item)| pod_templates(item, &format!("{path}[{index}]")))
            .collect(),
        _ => Vec::new(),
    }
}
