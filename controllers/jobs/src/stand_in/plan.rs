//! What a stand-in decides to write.

use std::sync::Arc;

use serde::Deserialize;
pub use towtank_objects::keys::TRACE_NAME_ANNOTATION;
use towtank_objects::{Condition, Conditions};
use towtank_runtime::{
    Addressed, Labels, Meta, Object, ObjectRef, Resource, Timestamp, View,
    json::{self, Value, json},
};

use super::KEEP_FOR_ANNOTATION;
use crate::journal::Happened;

/// Of the annotations that say how a pod runs.
const RUN_PREFIX: &str = "towtank/";
/// Tells the kubelet which pods are of one job, whichever child owns them.
const JOB_ANNOTATION: &str = "towtank/job";
/// What was last written to a child, so that the next patch can remove what has gone.
const WRITTEN_ANNOTATION: &str = "towtank/last-written";

/// What to do about an object and its children.
pub struct Plan {
    pub writes: Vec<Write>,
    pub status: Value,
    /// For a status that says that the writes have been made.
    pub status_follows_writes: bool,
    pub note: Option<Happened>,
    pub wake: Option<Timestamp>,
    /// Why nothing can be made of the spec.
    pub unusable: Option<String>,
    /// It has no pods until its next try.
    pub pauses: bool,
    /// Besides the fields that the kind lists.
    pub unmodelled: Vec<String>,
    /// The object's annotations that are meant for the pods that do its work.
    pub run_annotations: Labels,
    pub now: Timestamp,
}

pub enum Write {
    /// A child, without its namespace. The object controls it, unless it names an owner.
    Create(Resource, Value),
    Patch(ObjectRef, Value),
    PatchStatus(ObjectRef, Value),
    Delete(ObjectRef),
    /// A child that says its own kind, and that may exist already.
    CreateAny(Value),
    DeleteAny(Value),
}

impl Plan {
    pub fn new(object: &Meta, status: &Value, now: Timestamp) -> Self {
        let mut run_annotations = object.annotations.clone();
        run_annotations.retain(|key, _| {
            key.starts_with(RUN_PREFIX) && ![KEEP_FOR_ANNOTATION, TRACE_NAME_ANNOTATION].contains(&key)
        });
        let spans_pods =
            ["towtank/gang", "towtank/checkpoint-every"].iter().any(|key| run_annotations.get(key).is_some());
        if spans_pods && run_annotations.get(JOB_ANNOTATION).is_none() {
            run_annotations.insert(JOB_ANNOTATION, object.uid.as_str());
        }
        Self {
            writes: Vec::new(),
            status: if status.is_object() { status.clone() } else { json!({}) },
            status_follows_writes: false,
            note: None,
            wake: None,
            unusable: None,
            pauses: false,
            unmodelled: Vec::new(),
            run_annotations,
            now,
        }
    }

    pub fn create<C: Object>(&mut self, child: Value) {
        self.writes.push(Write::Create(C::RESOURCE, child));
    }

    /// Creates the child, or changes in it what has changed in `wanted` since it was last written.
    pub fn keep<C: Object>(&mut self, existing: Option<&C>, wanted: &Value) {
        let record = |mut write: Value| {
            add_annotations(&mut write, [(WRITTEN_ANNOTATION, wanted.to_string().as_str())]);
            write
        };
        let Some(existing) = existing else { return self.create::<C>(record(wanted.clone())) };
        let patch = match existing.annotation(WRITTEN_ANNOTATION).and_then(|last| json::parse(last.as_bytes()).ok()) {
            Some(written) if written == *wanted => return,
            Some(written) => json::merge_diff(&written, wanted),
            // The real operator made it, and it came with a dump.
            None => json!({"spec": {"replicas": wanted["spec"]["replicas"]}}),
        };
        self.writes.push(Write::Patch(existing.reference(), record(patch)));
    }

    pub fn delete<'a, C: Object>(&mut self, children: impl IntoIterator<Item = &'a Arc<C>>) {
        let present = children.into_iter().filter(|child| !child.is_deleting());
        self.writes.extend(present.map(|child| Write::Delete(child.reference())));
    }

    /// Says whether the time has come. If not, the object is looked at again then.
    pub fn has_reached(&mut self, time: Timestamp) -> bool {
        self.wake = (self.now < time).then_some(time).into_iter().chain(self.wake).min();
        self.now >= time
    }

    pub fn holds(&self, kind: &str) -> bool {
        self.conditions().is_true(kind)
    }

    /// When a condition last changed.
    pub fn since(&self, kind: &str) -> Timestamp {
        self.conditions().of_type(kind).and_then(|condition| condition.last_transition_time).unwrap_or(self.now)
    }

    fn conditions(&self) -> Vec<Condition> {
        Vec::deserialize(&self.status["conditions"]).unwrap_or_default()
    }

    /// A false condition is not added. One that turns true goes last, where a printer column looks for the state.
    pub fn set(&mut self, kind: &str, holds: bool, reason: &str, message: impl AsRef<str>) {
        let mut conditions = self.conditions();
        if conditions.is_true(kind) != holds {
            if holds {
                conditions.unset(kind);
            }
            conditions.set(Condition::new(kind, holds, reason, message, self.now));
            self.status["conditions"] = json!(conditions);
        }
    }

    /// For a condition that is there whether it holds or not, and keeps its place.
    pub fn show(&mut self, kind: &str, holds: bool, reason: &str) {
        let mut conditions = self.conditions();
        conditions.set(Condition::new(kind, holds, reason, "", self.now));
        self.status["conditions"] = json!(conditions);
    }
}

/// A pod, a Job or the like from its template.
pub fn child(mut template: Value, name: &str, labels: &[(&str, &str)]) -> Value {
    json::object_at(&mut template, &["metadata"]).insert("name".into(), name.into());
    add_labels(&mut template, labels);
    template
}

pub fn add_labels(object: &mut Value, labels: &[(&str, &str)]) {
    json::object_at(object, &["metadata", "labels"])
        .extend(labels.iter().map(|(key, value)| (json::Text::new(key), json!(value))));
}

pub fn add_annotations<'a>(object: &mut Value, annotations: impl IntoIterator<Item = (&'a str, &'a str)>) {
    for (key, value) in annotations {
        json::object_at(object, &["metadata", "annotations"]).insert(key.into(), value.into());
    }
}

/// For a pod that runs until its job ends. The kubelet then does not ask for its run time.
pub fn mark_as_helper(pod: &mut Value) {
    add_annotations(pod, [("towtank/ends-with-job", "true")]);
}
