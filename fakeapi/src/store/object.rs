//! One version of one object.

use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::Value;
use towtank_machinery::json::{self, text};
use towtank_machinery::labels::Labels;

use super::Change;
use crate::resource::Resource;

/// Serialised once, with what selectors need beside it.
pub struct Stored {
    /// `namespace/name`, which is also the order of a list.
    pub key: Arc<str>,
    /// Zero in a dry run of a create.
    pub version: u64,
    pub labels: Arc<Labels>,
    /// The values of a built-in resource's selectable fields, in their order.
    pub fields: Vec<String>,
    /// Which state of its CRD it was written under. Zero for a built-in kind.
    pub epoch: u64,
    /// How it came to be.
    change: Change,
    serialised: OnceLock<Serialised>,
    parsed: Mutex<Weak<Value>>,
    /// Set for an object that is serialised only when somebody asks for it.
    pinned: Option<Arc<Value>>,
}

/// The watch event that announced the object. Replies are slices of it.
struct Serialised {
    event: Bytes,
    object_at: usize,
    after_type_at: usize,
    metadata: Range<usize>,
    /// The value of `resourceVersion`, if there is one.
    version: Option<Range<usize>>,
}

impl Stored {
    pub fn new(resource: &Resource, object: &Arc<Value>, version: u64, previous: Option<&Stored>) -> Self {
        let change = if previous.is_some() { Change::Modified } else { Change::Added };
        let stored = Self::index(resource, object, version, change, previous);
        stored.serialised.get_or_init(|| serialise(change, object));
        stored
    }

    /// For a large object that is seldom read.
    pub fn pinned(resource: &Resource, object: Arc<Value>, version: u64) -> Self {
        let stored = Self::index(resource, &object, version, Change::Added, None);
        Self { pinned: Some(object), ..stored }
    }

    fn index(resource: &Resource, object: &Arc<Value>, version: u64, change: Change, previous: Option<&Self>) -> Self {
        let metadata = &object["metadata"];
        let labels = || metadata["labels"].as_object().into_iter().flatten();
        let same_labels = |old: &&Self| {
            old.labels.len() == labels().count()
                && old.labels.iter().zip(labels()).all(|(was, is)| was.0 == is.0 && was.1 == text(is.1))
        };
        let indexed = if resource.custom { &[] } else { resource.selectable_fields.as_slice() };
        Self {
            key: match previous {
                Some(old) => old.key.clone(),
                None => key(text(&metadata["namespace"]), text(&metadata["name"])).into(),
            },
            version,
            labels: match previous.filter(same_labels) {
                Some(old) => old.labels.clone(),
                None => Arc::new(labels().map(|(key, value)| (key.clone(), text(value).to_owned())).collect()),
            },
            fields: indexed.iter().map(|name| resource.strategy.field(object, name)).collect(),
            epoch: resource.definition.as_ref().map_or(0, |kind| kind.epoch()),
            change,
            serialised: OnceLock::new(),
            parsed: Mutex::new(Arc::downgrade(object)),
            pinned: None,
        }
    }

    /// The same content under the version of the change that removes it from somebody's view.
    pub fn departing(&self, version: u64) -> Self {
        Self {
            key: self.key.clone(),
            version,
            labels: self.labels.clone(),
            fields: self.fields.clone(),
            epoch: self.epoch,
            change: Change::Deleted,
            serialised: self.serialised().departing(version).into(),
            parsed: Mutex::default(),
            pinned: None,
        }
    }

    pub fn namespace_and_name(&self) -> (&str, &str) {
        self.key.split_once('/').unwrap_or(("", &self.key))
    }

    pub fn json(&self) -> Bytes {
        let Serialised { event, object_at, .. } = self.serialised();
        event.slice(*object_at..event.len() - EVENT_END.len())
    }

    /// What follows `kind` and `apiVersion`, up to and with the closing brace.
    pub fn json_after_type(&self) -> &[u8] {
        let Serialised { event, after_type_at, .. } = self.serialised();
        &event[*after_type_at..event.len() - EVENT_END.len()]
    }

    pub fn metadata_json(&self) -> Bytes {
        match &self.pinned {
            Some(object) => json::to_bytes(&object["metadata"]).into(),
            None => self.serialised().event.slice(self.serialised().metadata.clone()),
        }
    }

    pub fn event(&self, change: Change) -> Bytes {
        if change == self.change { self.serialised().event.clone() } else { event(change.name(), &self.json()) }
    }

    /// The bytes that it keeps alive.
    pub fn size(&self) -> usize {
        self.serialised.get().map_or(0, |serialised| serialised.event.len())
    }

    /// Parses it, unless somebody still holds it parsed.
    pub fn value(&self) -> Arc<Value> {
        self.parsed().unwrap_or_else(|| {
            let value = Arc::new(json::parse(&self.json()).expect("the store holds only JSON that it can read"));
            *self.parsed.lock() = Arc::downgrade(&value);
            value
        })
    }

    pub fn parsed(&self) -> Option<Arc<Value>> {
        self.parsed.lock().upgrade()
    }

    fn serialised(&self) -> &Serialised {
        self.serialised.get_or_init(|| serialise(self.change, self.pinned.as_deref().unwrap_or(&Value::Null)))
    }
}

impl Serialised {
    fn departing(&self, version: u64) -> Self {
        let old = self.version.clone().expect("what is stored has a version");
        let (head, number) = (event_start(Change::Deleted), format!("\"{version}\""));
        let parts =
            [head.as_bytes(), &self.event[self.object_at..old.start], number.as_bytes(), &self.event[old.end..]];
        let moved = |offset: usize| offset - self.object_at + head.len();
        Self {
            event: parts.concat().into(),
            object_at: head.len(),
            after_type_at: moved(self.after_type_at),
            metadata: moved(self.metadata.start)..moved(self.metadata.end) + number.len() - old.len(),
            version: Some(moved(old.start)..moved(old.start) + number.len()),
        }
    }
}

const EVENT_END: &[u8] = b"}\n";

pub fn key(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { name.into() } else { [namespace, "/", name].concat() }
}

/// One line of a watch.
pub fn event(kind: &str, object: &[u8]) -> Bytes {
    [b"{\"type\":\"", kind.as_bytes(), b"\",\"object\":", object, EVENT_END].concat().into()
}

fn event_start(change: Change) -> &'static str {
    match change {
        Change::Added => r#"{"type":"ADDED","object":"#,
        Change::Modified => r#"{"type":"MODIFIED","object":"#,
        Change::Deleted => r#"{"type":"DELETED","object":"#,
    }
}

fn serialise(change: Change, object: &Value) -> Serialised {
    let mut out = Vec::with_capacity(4096);
    out.extend_from_slice(event_start(change).as_bytes());
    let object_at = out.len();
    out.push(b'{');
    for key in ["kind", "apiVersion"] {
        write_field(&mut out, key, |out| write_value(out, &object[key]));
    }
    let (after_type_at, mut metadata, mut version) = (out.len(), 0..0, None);
    for (key, value) in object.as_object().into_iter().flatten() {
        match key.as_str() {
            "kind" | "apiVersion" => {}
            "metadata" => metadata = write_field(&mut out, key, |out| version = write_metadata(out, value)),
            _ => _ = write_field(&mut out, key, |out| write_value(out, value)),
        }
    }
    close(&mut out);
    out.extend_from_slice(EVENT_END);
    Serialised { event: Bytes::copy_from_slice(&out), object_at, after_type_at, metadata, version }
}

/// Gives where the version lies.
fn write_metadata(out: &mut Vec<u8>, metadata: &Value) -> Option<Range<usize>> {
    let mut version = None;
    out.push(b'{');
    for (key, value) in metadata.as_object().into_iter().flatten() {
        let written = write_field(out, key, |out| write_value(out, value));
        version = version.or((key == "resourceVersion").then_some(written));
    }
    close(out);
    version
}

/// Gives where the value lies.
fn write_field(out: &mut Vec<u8>, key: &str, write: impl FnOnce(&mut Vec<u8>)) -> Range<usize> {
    write_value(out, key);
    out.push(b':');
    let start = out.len();
    write(out);
    out.push(b',');
    start..out.len() - 1
}

fn write_value(out: &mut Vec<u8>, value: &(impl serde::Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("writing to memory cannot fail");
}

fn close(out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(b'}');
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_departure_changes_only_the_objects_own_version() {
        let at = |version: &str| {
            let metadata = json!({"labels": {"resourceVersion": "9"}, "resourceVersion": version, "uid": "u"});
            json!({"kind": "K", "apiVersion": "v1", "data": {"resourceVersion": "9"}, "metadata": metadata, "spec": 1})
        };
        let parts = |it: Serialised| (it.event, it.object_at, it.after_type_at, it.metadata, it.version);
        let departed = serialise(Change::Added, &at("9")).departing(1000);
        assert_eq!(parts(departed), parts(serialise(Change::Deleted, &at("1000"))));
    }
}
