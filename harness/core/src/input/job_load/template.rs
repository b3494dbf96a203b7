//! The job that each arrival is a copy of.

use std::{sync::Arc, time::Duration};

use towtank_cloud::{CHECKPOINT_ANNOTATION, GANG_ANNOTATION};
use towtank_objects::{
    Job, Size,
    keys::{KEEP_FOR_ANNOTATION, PRIORITY_LABEL, QUEUE_LABEL, RUN_FOR_ANNOTATION, TRACE_NAME_ANNOTATION},
};
use towtank_runtime::{
    HumanDuration, Object, Quantity, Resource, duration,
    json::{self, Value, json, object_at},
};

use super::{Arrival, Extras};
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
    is_users: bool,
    /// JSON pointers to the specs of the pods that a job's amounts go to.
    workers: Vec<String>,
}

impl Template {
    fn new(manifest: Manifest, kind: Option<&'static JobKind>, is_users: bool) -> Self {
        let mut template = Self { manifest, kind, is_users, workers: Vec::new() };
        // Each kind knows its workers, and shows them by where it puts an amount.
        let (mut marked, mark) = (template.manifest.object.clone(), Quantity::from_milli(i64::MAX));
        template.resize(&mut marked, &Size { cpu: Some(mark), ..Size::default() });
        find_pod_specs(&marked, "", &mark.to_string(), &mut template.workers);
        template
    }

    pub(super) fn of(step: &Document, keep_for: Option<HumanDuration>) -> Result<Arc<Self>> {
        let mut template = match step.get("template") {
            Some(written) => read(&written)?,
            None => Self::new(Manifest { document: step.clone(), object: plain_job() }, None, false),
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
        set(timed, GANG_ANNOTATION, shape.gang.map(|is_gang| if is_gang { "true" } else { "false" }));
        set(timed, CHECKPOINT_ANNOTATION, shape.checkpoint_every.map(duration::format).as_deref());
        // Kubernetes' six retries would be spent on one lost node of a gang, or on a few days on spot machines.
        if !self.is_users && (shape.gang == Some(true) || shape.checkpoint_every.is_some()) {
            object_at(&mut job, &["spec"]).insert("backoffLimit".into(), i64::from(i32::MAX).into());
        }
        self.resize(&mut job, &Size { pods: shape.pods, gpus: shape.gpus, cpu: shape.cpu, memory: shape.memory });
        for (extras, pointer) in shape.extras.iter().flat_map(|extras| self.workers.iter().map(move |at| (extras, at)))
        {
            job.pointer_mut(pointer).into_iter().for_each(|spec| extras.give_to(spec));
        }
        job
    }

    /// Some kinds have no pod's spec in them.
    pub fn check_fits(&self, arrivals: &[Arrival]) -> Result {
        if self.workers.is_empty() && arrivals.iter().any(|arrival| arrival.shape.extras.is_some()) {
            let kind = self.manifest.kind();
            let cause = format!("this {kind} has no pod template to take a node selector, GPU type or other resource");
            return Err(self
                .manifest
                .document
                .error("spec", cause)
                .help("use a template of another kind, such as a Job"));
        }
        Ok(())
    }

    /// Says whether it has pods to size.
    fn resize(&self, job: &mut Value, size: &Size) -> bool {
        self.kind.and_then(|kind| kind.resize).unwrap_or(|job, size| size.give_to_job(job))(job, size).is_some()
    }
}

impl Extras {
    fn give_to(&self, spec: &mut Value) {
        self.spec.iter().for_each(|fields| json::merge(spec, fields.clone()));
        for (key, value) in &self.node_selector {
            object_at(spec, &["nodeSelector"]).insert(key.as_str().into(), value.as_str().into());
        }
        if let Some((label, types)) = &self.gpu_types {
            let required = ["affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"];
            let terms = json::list_at(spec, &required, "nodeSelectorTerms");
            if terms.is_empty() {
                terms.push(json!({}));
            }
            for term in terms {
                json::list_at(term, &[], "matchExpressions")
                    .push(json!({"key": label, "operator": "In", "values": types}));
            }
        }
        for (name, amount) in &self.resources {
            let (name, amount) = (name.as_str(), amount.to_string());
            let amounts = json!({"resources": {"requests": {name: amount}, "limits": {name: amount}}});
            spec.pointer_mut("/containers/0").into_iter().for_each(|first| json::merge(first, amounts.clone()));
        }
    }
}

/// Those whose first container requests so much CPU.
fn find_pod_specs(value: &Value, pointer: &str, cpu: &str, found: &mut Vec<String>) {
    if value.pointer("/containers/0/resources/requests/cpu").and_then(Value::as_str) == Some(cpu) {
        return found.push(pointer.to_owned());
    }
    for (key, field) in value.as_object().into_iter().flatten() {
        find_pod_specs(field, &format!("{pointer}/{key}"), cpu, found);
    }
    for (index, item) in json::items(value).iter().enumerate() {
        find_pod_specs(item, &format!("{pointer}/{index}"), cpu, found);
    }
}

/// A path, or a job written in place.
fn read(written: &Document) -> Result<Template> {
    let mut manifests = written.manifests()?;
    manifests.iter().try_for_each(|manifest| left_out::check_manifest(manifest, &Controllers::All))?;
    let as_template = |manifest: Manifest| {
        let kind = JobKind::of_object(&manifest.object).filter(|kind| kind.resize.is_some());
        (kind.is_some() || (manifest.api_version(), manifest.kind()) == ("batch/v1", "Job"))
            .then(|| Template::new(manifest, kind, true))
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
