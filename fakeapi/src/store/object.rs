//! One version of one object.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use towtank_machinery::json::{self, Value, text};

use crate::resource::Resource;

pub struct Stored {
    /// `namespace/name`, which is also the order of a list.
    pub key: Arc<str>,
    /// Zero in a dry run of a create.
    pub version: u64,
    /// It shares with the version before it all that has not changed.
    pub value: Value,
    /// Which state of its CRD it was written under. Zero for a built-in kind.
    pub epoch: u64,
    /// The length of its JSON, were nothing in it escaped.
    pub size: usize,
    /// Written out when first asked for, which a client in this process never does.
    json: Mutex<Option<Bytes>>,
}

impl Stored {
    pub fn new(resource: &Resource, value: Value, version: u64, previous: Option<&Stored>) -> Self {
        let metadata = &value["metadata"];
        Self {
            key: match previous {
                Some(old) => old.key.clone(),
                None => key(text(&metadata["namespace"]), text(&metadata["name"])).into(),
            },
            version,
            epoch: resource.definition.as_ref().map_or(0, |kind| kind.epoch()),
            size: previous.map_or_else(|| size(&value), |old| resized(old.size, &old.value, &value)),
            value,
            json: Mutex::default(),
        }
    }

    /// The same content under the version of the change that removes it from somebody's view.
    pub fn departing(&self, version: u64) -> Self {
        let mut value = self.value.clone();
        set_version(&mut value, version);
        Self { key: self.key.clone(), version, value, json: Mutex::default(), ..*self }
    }

    pub fn namespace_and_name(&self) -> (&str, &str) {
        self.key.split_once('/').unwrap_or(("", &self.key))
    }

    /// As a real server writes it: the kind and the API version come first.
    pub fn json(&self) -> Bytes {
        let write = || {
            let mut out = Vec::with_capacity(self.size + self.size / 16);
            let fields = self.value.as_object().into_iter().flatten().map(|(key, field)| (key.as_str(), field));
            let others = fields.filter(|(key, _)| !TYPE_FIELDS.contains(key));
            json::write_fields(&mut out, TYPE_FIELDS.into_iter().map(|key| (key, &self.value[key])).chain(others));
            out.into()
        };
        self.json.lock().get_or_insert_with(write).clone()
    }

    /// The writer and the watchers ask for the JSON of a new version at once, and then mostly nobody ever does.
    pub fn release_json(&self) {
        self.json.lock().take();
    }

    /// What follows `kind` and `apiVersion`, up to and with the closing brace.
    pub fn json_after_type(&self) -> Bytes {
        let length = |key: &str| key.len() + r#""":,"#.len() + size(&self.value[key]);
        self.json().slice("{".len() + TYPE_FIELDS.into_iter().map(length).sum::<usize>()..)
    }

    /// An escape takes at most six bytes, so only a large object need be written out to tell.
    pub fn is_larger_than(&self, bytes: usize) -> bool {
        self.size * 6 > bytes && self.json().len() > bytes
    }
}

const TYPE_FIELDS: [&str; 2] = ["kind", "apiVersion"];

pub fn set_version(object: &mut Value, version: u64) {
    json::object_at(object, &["metadata"]).insert("resourceVersion".into(), json::digits(version).into());
}

pub fn key(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { name.into() } else { [namespace, "/", name].concat() }
}

/// One line of a watch.
pub fn event(kind: &str, object: &[u8]) -> Bytes {
    [b"{\"type\":\"", kind.as_bytes(), b"\",\"object\":", object, b"}\n"].concat().into()
}

fn size(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len() + 2,
        Value::Array(items) => items.iter().map(|item| size(item) + 1).sum::<usize>().max(1) + 1,
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| key.len() + size(field) + 4).sum::<usize>().max(1) + 1
        }
        Value::Null | Value::Bool(true) => 4,
        Value::Bool(false) => 5,
        Value::Number(number) => match number.as_u64() {
            Some(whole) => whole.checked_ilog10().unwrap_or(0) as usize + 1,
            None => number.to_string().len(),
        },
    }
}

/// A `total` that counted `old`, with `new` in its place. What the two share is not visited.
fn resized(total: usize, old: &Value, new: &Value) -> usize {
    match (old, new) {
        _ if new.is_copy_of(old) => total,
        (Value::Object(old), Value::Object(new)) if !old.is_empty() && !new.is_empty() => {
            json::paired(old, new).fold(total, |total, (key, old, new)| match (old, new) {
                (Some(old), Some(new)) => resized(total, old, new),
                _ => {
                    let [old, new] = [old, new].map(|field| field.map_or(0, |field| key.len() + size(field) + 4));
                    total + new - old
                }
            })
        }
        (Value::Array(old), Value::Array(new)) if !old.is_empty() && !new.is_empty() => {
            let paired = old.len().min(new.len());
            let [gone, added] =
                [old, new].map(|items| items[paired..].iter().map(|item| size(item) + 1).sum::<usize>());
            old.iter().zip(new).fold(total + added, |total, (old, new)| resized(total, old, new)) - gone
        }
        _ => total + size(new) - size(old),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{objects, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_size_follows_every_change(old in objects(), patch in objects()) {
            let mut new = old.clone();
            json::merge(&mut new, patch);
            prop_assert_eq!(resized(size(&old), &old, &new), json::to_bytes(&new).len());
        }
    }
}
