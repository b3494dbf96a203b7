//! The job that each arrival is a copy of.

use std::{sync::Arc, time::Duration};

use towtank_objects::{
    Job, Size,
    keys::{KEEP_FOR_ANNOTATION, PRIORITY_LABEL, QUEUE_LABEL, RUN_FOR_ANNOTATION, TRACE_NAME_ANNOTATION},
};
use towtank_runtime::{
    HumanDuration, Object, Resource, duration,
    json::{self, Value, json, object_at},
};

use super::Arrival;
use crate::{
    error::Result,
    input::{
        Controllers, Document, Manifest,
        kueue::{JOB_KINDS, JobKind},
        left_out,
    },
};

/// Finished jobs are deleted after this, so that a long run holds only what is live.
const DEFAULT_KEEP: Duration = Duration::from_secs(3_600);

pub(crate) struct Template {
    /// Its document is the user's template or, without one, the step.
    pub manifest: Manifest,
    /// Absent for a batch Job.
    kind: Option<&'static JobKind>,
}

impl Template {
    pub(super) fn of(step: &Document, keep_for: Option<HumanDuration>) -> Result<Arc<Self>> {
        let mut template = match step.get("template") {
            Some(written) => read(&written)?,
            None => Self { manifest: Manifest { document: step.clone(), object: plain_job() }, kind: None },
        };
        let (object, kept) = (&mut template.manifest.object, keep_for.map_or(DEFAULT_KEEP, |time| time.0));
        match template.kind {
            None if keep_for.is_some() || object["spec"].get("ttlSecondsAfterFinished").is_none() => {
                let seconds = kept.as_secs().min(i32::MAX as u64);
                object_at(object, &["spec"]).insert("ttlSecondsAfterFinished".into(), seconds.into());
            }
            Some(kind) if !kind.serves && (keep_for.is_some() || !kind.has_time_to_live(object)) => {
                let annotations = object_at(object, &["metadata", "annotations"]);
                annotations.insert(KEEP_FOR_ANNOTATION.into(), duration::format(kept).into());
            }
            _ => {}
        }
        Ok(Arc::new(template))
    }

    pub fn resource(&self) -> Resource {
        self.kind.map_or(Job::RESOURCE, |kind| kind.resource.clone())
    }

    pub fn job(&self, Arrival { name, written_name, shape, .. }: &Arrival) -> Value {
        let mut job = self.manifest.object.clone();
        let namespace = shape.namespace.as_deref().unwrap_or(self.manifest.namespace());
        json::merge(&mut job, json!({"metadata": {"name": name, "namespace": namespace, "generateName": null}}));
        let mut set = |path: &[&str], key: &str, value: Option<&str>| {
            if let Some(value) = value {
                object_at(&mut job, path).insert(key.into(), value.into());
            }
        };
        set(&["metadata", "annotations"], TRACE_NAME_ANNOTATION, written_name.as_deref());
        set(&["metadata", "labels"], QUEUE_LABEL, shape.queue.as_deref());
        set(&["metadata", "labels"], PRIORITY_LABEL, shape.priority.as_deref());
        // A stand-in hands it on to the pods that do the work.
        let timed = &["spec", "template", "metadata", "annotations"][if self.kind.is_some() { 2 } else { 0 }..];
        set(timed, RUN_FOR_ANNOTATION, shape.duration.map(duration::format).as_deref());
        self.resize(&mut job, &Size { pods: shape.pods, gpus: shape.gpus, cpu: shape.cpu, memory: shape.memory });
        job
    }

    /// Says whether it has pods to size.
    fn resize(&self, job: &mut Value, size: &Size) -> bool {
        self.kind.and_then(|kind| kind.resize).unwrap_or(|job, size| size.give_to_job(job))(job, size).is_some()
    }
}

/// A path, or a job written in place.
fn read(written: &Document) -> Result<Template> {
    let mut manifests = written.manifests()?;
    manifests.iter().try_for_each(|manifest| left_out::check_manifest(manifest, &Controllers::All))?;
    let as_template = |manifest: Manifest| {
        let kind = JobKind::of_object(&manifest.object).filter(|kind| kind.resize.is_some());
        (kind.is_some() || (manifest.api_version(), manifest.kind()) == ("batch/v1", "Job"))
            .then_some(Template { manifest, kind })
    };
    let Some(template) = manifests.pop().filter(|_| manifests.is_empty()).and_then(as_template) else {
        let kinds: Vec<&str> =
            JOB_KINDS.iter().filter(|kind| kind.resize.is_some()).map(|kind| &*kind.resource.kind).collect();
        let error =
            written.error("", "a template is one Job of batch/v1, or one job of another kind that Kueue manages");
        return Err(error.help(format!("those are: {}", kinds.join(", "))));
    };
    if !template.resize(&mut template.manifest.object.clone(), &Size::default()) {
        let document = &template.manifest.document;
        return Err(match template.kind {
            None => document.error("spec.template.spec", "this Job has no container"),
            Some(kind) => document.error("spec", format!("this {} has no workers to size", kind.resource.kind)),
        });
    }
    Ok(template)
}

fn plain_job() -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "work"}]});
    json!({"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": {"spec": pod}}})
}
