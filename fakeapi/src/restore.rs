//! Puts another server's objects in the store, as the restore of a backup would.

use std::collections::{BTreeMap, BTreeSet};

use towtank_machinery::json::{self, Value, text};

use crate::context::Context;
use crate::write;

/// An object as it is stored, and the paths of the unknown fields that it has lost.
pub type Restored = (Value, Vec<String>);

/// A UID that starts with a higher number is not one of ours.
const MOST_SERIAL: u64 = 1 << 24;

pub fn restore(cx: &Context<'_>, mut objects: Vec<Value>) -> Result<Vec<Restored>, (usize, String)> {
    let renamed = free_uids(cx, &objects);
    if !renamed.is_empty() {
        objects.iter_mut().for_each(|object| rename(object, &renamed));
    }
    let resources = cx.resources();
    let put = |mut object: Value| {
        let is_its = |kind: &str, api_version: &str| object["kind"] == kind && object["apiVersion"] == api_version;
        let resource =
            resources.iter().find(|resource| !resource.view && is_its(&resource.kind, &resource.api_version));
        let resource = resource.ok_or("its kind is not served")?;
        let unknown = write::normalise(resource, &mut object)?;
        let metadata = json::object_at(&mut object, &["metadata"]);
        metadata.remove("managedFields");
        if resource.namespaced {
            metadata.entry("namespace").or_insert_with(|| "default".into());
        } else {
            metadata.remove("namespace");
        }
        let (namespace, name) = (text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]));
        if let Some(problem) =
            resource.name_rule.check(name).into_iter().next().or(name.is_empty().then(|| "is empty".into()))
        {
            return Err(format!("metadata.name: {problem}"));
        }
        // A watcher takes an object of another UID for another object only if it has seen the first one go.
        let mut old = cx.find(&resource.storage, namespace, name);
        if let Some(other) = old.take_if(|old| old.value["metadata"]["uid"] != object["metadata"]["uid"]) {
            write::remove(cx, resource, &other);
        }
        let stored = write::commit(cx, resource, object, old.as_ref()).map_err(|error| error.message.clone())?;
        Ok::<_, String>((stored.value.clone(), unknown))
    };
    objects.into_iter().map(put).enumerate().map(|(index, outcome)| outcome.map_err(|cause| (index, cause))).collect()
}

/// Objects keep their UIDs, from which names are derived and by which ties are broken. But a dump of a server like
/// this one can hold UIDs that this one has issued or would: those issued get others, and the rest never will be.
fn free_uids(cx: &Context<'_>, objects: &[Value]) -> BTreeMap<String, String> {
    let mut renamed = BTreeMap::new();
    for resource in cx.resources().iter().filter(|resource| !resource.view) {
        let of_kind = objects.iter().filter(|object| object["kind"] == *resource.kind);
        let uids: BTreeSet<&str> = of_kind.map(|object| text(&object["metadata"]["uid"])).collect();
        let serials = uids.iter().filter_map(|uid| u64::from_str_radix(uid.get(..8)?, 16).ok());
        let Some(last) = serials.filter(|serial| *serial < MOST_SERIAL).max() else { continue };
        let storage = &resource.storage;
        let mut draws = cx.state.draws.borrow_mut();
        let drawn = draws.or_default(storage);
        *drawn = last.max(*drawn);
        drop(draws);
        for present in cx.list(storage, "") {
            let uid = text(&present["metadata"]["uid"]);
            if uids.contains(uid) {
                renamed.entry(uid.to_owned()).or_insert_with(|| cx.new_uid(storage));
            }
        }
    }
    renamed
}

/// UIDs are also in owner references, labels and selectors.
fn rename(value: &mut Value, renamed: &BTreeMap<String, String>) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|value| rename(value, renamed)),
        Value::Array(list) => list.iter_mut().for_each(|item| rename(item, renamed)),
        Value::String(text) => renamed.get(text.as_str()).into_iter().for_each(|uid| *text = uid.into()),
        _ => {}
    }
}
