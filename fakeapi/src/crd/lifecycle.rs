//! Accepts a CRD's names, serves its kind, and empties the kind when the CRD is deleted.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use towtank_machinery::json::{self, Value, items, text};

use super::{CLEANUP, Definitions, STORAGE, built_in, kind, note_stored_version, set_condition};
use crate::apply;
use crate::context::Context;
use crate::resource::Resource;
use crate::store::Stored;
use crate::strategy::Strategy;
use crate::write::{self, Target};

/// Stores a trusted CRD as established, without checking its schemas. One of that name that is there already stays.
pub fn install(cx: &Context<'_>, mut crd: Value) -> Result<(), String> {
    let name = text(&crd["metadata"]["name"]).to_owned();
    let resource = cx.resource(STORAGE).ok_or("CRDs are not served")?;
    if name != format!("{}.{}", text(&crd["spec"]["names"]["plural"]), text(&crd["spec"]["group"])) {
        return Err(format!("the CRD {name:?} is not named after its plural and its group"));
    }
    cx.state.registry.borrow_mut().built_in.insert(name.clone(), crd.clone());
    if cx.find(STORAGE, "", &name).is_some() {
        return Ok(());
    }
    Definitions.default(&mut crd);
    note_stored_version(&mut crd);
    if let Some(conflict) = accept_names(cx, &mut crd) {
        return Err(format!("the CRD {name:?} cannot be installed: {conflict}"));
    }
    let version = cx.state.store.borrow().version() + 1;
    let metadata = &mut crd["metadata"];
    metadata["labels"][built_in::LABEL] = "true".into();
    metadata["uid"] = cx.new_uid("definitions").into();
    metadata["creationTimestamp"] = cx.timestamp().into();
    metadata["generation"] = 1.into();
    metadata["resourceVersion"] = version.to_string().into();
    let stored = Arc::new(Stored::new(&resource, crd, version, None));
    cx.state.store.borrow_mut().put(STORAGE, stored.clone(), cx.now);
    serve(cx, &stored);
    Ok(())
}

/// Gives an installed CRD other names and schemas. Unlike after an update, its watches go on. A user's copy stays.
pub fn redefine(cx: &Context<'_>, newer: &Value) -> Result<(), String> {
    let name = text(&newer["metadata"]["name"]);
    let resource = cx.resource(STORAGE).ok_or("CRDs are not served")?;
    if let Some(known) = cx.state.registry.borrow_mut().built_in.get_mut(name) {
        *known = newer.clone();
    }
    let Some(mut crd) = cx.find(STORAGE, "", name).map(|stored| stored.value.clone()).filter(built_in::is_untouched)
    else {
        return Ok(());
    };
    for part in ["names", "versions"] {
        crd["spec"][part] = newer["spec"][part].clone();
    }
    accept_names(cx, &mut crd).map_or(Ok(()), Err)?;
    let version = cx.state.store.borrow().version() + 1;
    crd["metadata"]["resourceVersion"] = version.to_string().into();
    let stored = Arc::new(Stored::new(&resource, crd, version, None));
    cx.state.store.borrow_mut().put(STORAGE, stored.clone(), cx.now);
    define(cx, &stored);
    Ok(())
}

pub fn after_write(cx: &Context<'_>, resource: &Resource, stored: &Arc<Stored>) {
    if resource.storage != STORAGE {
        return;
    }
    let crd = stored.value.clone();
    let mut accepted = Value::clone(&crd);
    accept_names(cx, &mut accepted);
    if items(&crd["metadata"]["finalizers"]).iter().any(|name| name == CLEANUP)
        && !crd["metadata"]["deletionTimestamp"].is_null()
    {
        let (reason, message) = ("InstanceDeletionInProgress", "CustomResource deletion is in progress");
        set_condition(&mut accepted, &cx.timestamp(), "Terminating", true, reason, message);
    }
    if let Some(resource) = &cx.resource(STORAGE).filter(|_| accepted["status"] != crd["status"]) {
        let target = Target { resource, namespace: "", name: &stored.key, subresource: "status" };
        apply::track_update(&Context { manager: "kube-apiserver", ..cx.clone() }, target, &crd, &mut accepted);
        // This write comes back here, and finds the status right.
        if write::commit(cx, resource, accepted, Some(stored)).is_ok() {
            return;
        }
    }
    serve(cx, stored);
    if !crd["metadata"]["deletionTimestamp"].is_null() {
        clean_up(cx, &stored.key);
    }
}

pub fn after_removal(cx: &Context<'_>, resource: &Resource, removed: &Stored) {
    if resource.definition.as_ref().is_some_and(|kind| kind.is_terminating()) {
        finish_if_empty(cx, &resource.storage);
    } else if resource.storage == STORAGE {
        cx.state.registry.borrow_mut().undefine(&removed.key);
        let original = cx.state.registry.borrow().built_in.get(&*removed.key).cloned();
        match original.filter(|_| !built_in::is_untouched(&removed.value)).map(|original| install(cx, original)) {
            Some(Ok(())) => {}
            _ => cx.state.store.borrow_mut().restart(&removed.key),
        }
        // Its names are free for any CRD that waits for them.
        let group = removed.key.split_once('.').map(|(_, group)| group);
        let in_group = |other: &&Arc<Stored>| other.key.split_once('.').map(|(_, group)| group) == group;
        let neighbours: Vec<_> = cx.state.store.borrow().scan(STORAGE, "").filter(in_group).cloned().collect();
        neighbours.iter().for_each(|neighbour| after_write(cx, resource, neighbour));
    }
}

fn is_established(crd: &Value) -> bool {
    items(&crd["status"]["conditions"])
        .iter()
        .any(|condition| condition["type"] == "Established" && condition["status"] == "True")
}

/// Sets the accepted names and the conditions. Gives the conflict, if there is one.
fn accept_names(cx: &Context<'_>, crd: &mut Value) -> Option<String> {
    let (registry, now) = (cx.state.registry.borrow(), cx.timestamp());
    let neighbours = registry
        .custom()
        .filter(|other| crd["spec"]["group"] == other.group && crd["metadata"]["name"] != other.storage);
    let (mut resources, mut kinds) = (Vec::new(), Vec::new());
    for other in neighbours {
        resources.extend([&other.plural, &other.singular].into_iter().chain(&other.short_names));
        kinds.extend([&other.kind, &other.list_kind]);
    }
    let mut conflict = None;
    let checks = [
        ("plural", "PluralConflict", &resources[..]),
        ("singular", "SingularConflict", &resources),
        ("shortNames", "ShortNamesConflict", &resources),
        ("kind", "KindConflict", &kinds),
        ("listKind", "ListKindConflict", &kinds),
        ("categories", "", &[]),
    ];
    let wanted = crd["spec"]["names"].clone();
    json::object_at(crd, &["status", "acceptedNames"]);
    for (key, reason, taken) in checks {
        let mut names = items(&wanted[key]).iter().chain([&wanted[key]]);
        match names.find(|name| taken.iter().any(|other| name == other)) {
            Some(name) => conflict = Some((reason, format!("{name} is already in use"))),
            None => write::copy_field(&mut crd["status"]["acceptedNames"], &wanted, key),
        }
    }
    let (reason, message) = conflict.clone().unwrap_or(("NoConflicts", "no conflicts found".into()));
    set_condition(crd, &now, "NamesAccepted", conflict.is_none(), reason, &message);
    if conflict.is_none() {
        set_condition(crd, &now, "Established", true, "InitialNamesAccepted", "the initial names have been accepted");
    } else if !is_established(crd) {
        set_condition(crd, &now, "Established", false, "NotAccepted", "not all names are accepted");
    }
    conflict.map(|(_, message)| message)
}

fn serve(cx: &Context<'_>, stored: &Stored) {
    let (crd, name) = (&stored.value, &*stored.key);
    let is_current = cx.state.registry.borrow().stored_as(name).is_some_and(|resource| {
        resource.definition.as_ref().map(|kind| &kind.definition.crd).is_none_or(|served| {
            ["uid", "generation"].iter().all(|key| served["metadata"][*key] == crd["metadata"][*key])
                && served["status"]["acceptedNames"] == crd["status"]["acceptedNames"]
        })
    });
    if is_established(crd) && !is_current {
        define(cx, stored);
        // Our controllers' watches go on: one that ends may not start again until time passes.
        match built_in::lacking_versions(cx, crd) {
            Some(_) => cx.state.store.borrow_mut().publish(),
            None => cx.state.store.borrow_mut().restart(name),
        }
    }
}

fn define(cx: &Context<'_>, stored: &Stored) {
    let crd = built_in::as_served(cx, stored.value.clone());
    let mut registry = cx.state.registry.borrow_mut();
    let converter = registry.conversions.iter().find(|hook| hook.crd == *stored.key).map(|hook| hook.convert.clone());
    let (storage, served) = kind::resources(crd, stored.version, converter);
    registry.define(storage, served);
}

fn clean_up(cx: &Context<'_>, name: &str) {
    if let Some(kind) = cx.resource(name).and_then(|resource| resource.definition.clone()) {
        kind.definition.terminating.store(true, Ordering::Relaxed);
        let objects: Vec<_> = cx.state.store.borrow().scan(name, "").cloned().collect();
        for (namespace, object) in objects.iter().map(|stored| stored.namespace_and_name()) {
            if let Err(error) = cx.delete(name, namespace, object, &Value::Null) {
                cx.warn(format!("could not delete {name} {object:?}: {}", error.message));
            }
        }
    }
    finish_if_empty(cx, name);
}

fn finish_if_empty(cx: &Context<'_>, name: &str) {
    let is_custom = cx.resource(name).is_some_and(|resource| resource.custom);
    if is_custom && cx.state.store.borrow().scan(name, "").next().is_some() {
        return;
    }
    let (Some(resource), Some(stored)) = (cx.resource(STORAGE), cx.find(STORAGE, "", name)) else { return };
    // The last object's removal may have finished it already, and a built-in one taken its place.
    if stored.value["metadata"]["deletionTimestamp"].is_null() {
        return;
    }
    let mut crd = Value::clone(&stored.value);
    let finalizers = json::list_at(&mut crd, &["metadata"], "finalizers");
    finalizers.retain(|finalizer| finalizer != CLEANUP);
    if finalizers.is_empty() {
        write::remove(cx, &resource, &stored);
    } else if let Err(error) = write::commit(cx, &resource, crd, Some(&stored)) {
        cx.warn(format!("could not release {name}: {}", error.message));
    }
}
