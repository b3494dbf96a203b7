//! Server-side apply, and the record of who owns which field that every other write keeps up for it.

mod last_applied;
mod managers;
mod recent;
mod set;
mod typed;

use towtank_machinery::json::{Map, Text, Value, items, json, text};

use self::managers::Manager;
pub use self::managers::same_but_for_times;
pub use self::recent::Recent;
use self::set::FieldSet;
use self::typed::Comparison;
use crate::context::Context;
use crate::error::{ApiError, ApiResult};
use crate::resource::Resource;
use crate::schema;
use crate::write::Target;

const UNOWNED_METADATA: [&str; 8] = [
    "f:name",
    "f:namespace",
    "f:creationTimestamp",
    "f:selfLink",
    "f:uid",
    "f:generation",
    "f:managedFields",
    "f:resourceVersion",
];

/// The object before its first write. For a built-in kind that is Go's zero value, whose structs are there already.
pub fn zero(resource: &Resource) -> &Value {
    resource.zero.get_or_init(|| {
        let mut object = json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {}});
        if !resource.custom {
            schema::decode(resource.body_schema(""), &mut object).expect("an empty object is of every kind");
        }
        object
    })
}

pub fn track_create(cx: &Context<'_>, target: Target<'_>, object: &mut Value) {
    if cx.options.managed_fields {
        let mut managers = managers::read_sent(object).unwrap_or_default();
        let (creator, zero) = (manager(cx, target, false), zero(target.resource));
        if managers.is_empty() && target.subresource.is_empty() {
            let find = || compare(target, zero, object).changed;
            let fields = cx.state.recent_fields.borrow_mut().fields_of(target.resource, object, find);
            managers.push(Manager { fields, ..creator });
        } else {
            record_update(&mut managers, creator, target, zero, object);
        }
        managers::write(&mut cx.state.recent_fields.borrow_mut(), object, managers);
    }
}

/// An object without managers gets none until somebody applies to it.
pub fn track_update(cx: &Context<'_>, target: Target<'_>, live: &Value, object: &mut Value) {
    let sent = items(&object["metadata"]["managedFields"]);
    if sent.is_empty() && live["metadata"].get("managedFields").is_none() {
        return;
    }
    let mut managers = match sent {
        _ if !target.subresource.is_empty() => managers::read(live),
        [only] if only.as_object().is_some_and(Map::is_empty) => Some(Vec::new()),
        [] => managers::read(live),
        _ if sent == items(&live["metadata"]["managedFields"]) => managers::read(live),
        _ => managers::read_sent(object).or_else(|| managers::read(live)),
    }
    .unwrap_or_default();
    if !managers.is_empty() {
        record_update(&mut managers, manager(cx, target, false), target, live, object);
    }
    managers::write(&mut cx.state.recent_fields.borrow_mut(), object, managers);
}

/// Gives the merged object, with its `managedFields` and without new defaults.
pub fn apply(
    cx: &Context<'_>,
    target: Target<'_>,
    live: Option<&Value>,
    configuration: Value,
    force: bool,
) -> ApiResult<Value> {
    check(target, &configuration)?;
    let schema = target.resource.body_schema("");
    let mut applier = manager(cx, target, true);
    let mut managers = live.and_then(managers::read).unwrap_or_default();
    let (sent, scales) = (ownable(target, typed::fields_of(schema, &configuration)), target.subresource == "scale");
    if let Some(live) = live.filter(|_| if scales { !is_owned(&managers, &sent) } else { managers.is_empty() }) {
        let existing = compare(target, zero(target.resource), live).changed;
        let fields = if scales { existing.intersection(&sent) } else { existing };
        managers.push(Manager {
            name: "before-first-apply".into(),
            applies: false,
            time: Text::default(),
            fields,
            ..applier.clone()
        });
    }
    let live = live.unwrap_or(zero(target.resource));
    let previous = managers.extract_if(.., |manager| manager.is(&applier)).next();
    applier.fields = sent;

    let mut object = live.clone();
    typed::merge(schema, &mut object, &configuration);
    if let Some(previous) = &previous {
        let mut abandoned = typed::with_named_parents(schema, &previous.fields);
        for owner in managers.iter().chain([&applier]) {
            abandoned.subtract(&typed::with_named_parents(schema, &owner.fields));
        }
        abandoned.edit("f:metadata", |metadata| metadata.set_member(false));
        typed::remove(schema, &mut object, &abandoned, Some(&applier.fields));
    }

    let comparison = compare(target, live, &object);
    if !force {
        let mut disputed = comparison.changed.clone();
        disputed.subtract(&last_applied::inheritance(cx.manager, schema, live));
        let claims = managers.iter().map(|other| Manager {
            fields: other.fields.intersection(&disputed),
            api_version: if scales { "autoscaling/v1".into() } else { other.api_version.clone() },
            ..other.clone()
        });
        let conflicts: Vec<_> = claims.filter(|other| !other.fields.is_empty()).collect();
        if !conflicts.is_empty() {
            return Err(managers::conflict(conflicts));
        }
    }
    disown(&mut managers, &comparison);
    if object == *live {
        applier.time = previous.map(|previous| previous.time).unwrap_or_default();
    }
    managers.push(applier);
    managers::write(&mut cx.state.recent_fields.borrow_mut(), &mut object, managers);
    last_applied::refresh(cx.manager, &mut object, configuration);
    Ok(object)
}

fn check(target: Target<'_>, configuration: &Value) -> ApiResult<()> {
    let (resource, mut problems) = (target.resource, Vec::new());
    if let Some(kind) = &resource.definition {
        let unknown = kind.normalise(&mut configuration.clone(), &Value::Null).unwrap_or_default();
        problems.extend(unknown.iter().map(|path| format!(".{path}: field not declared in schema")));
    }
    typed::check(resource.body_schema(""), configuration, "", !resource.custom, &mut problems);
    let problems = match problems.as_slice() {
        [] => return Ok(()),
        [only] => only.clone(),
        all => format!("errors:\n  {}", all.join("\n  ")),
    };
    let [namespace, name] = ["namespace", "name"].map(|key| text(&configuration["metadata"][key]));
    let Resource { group, version, kind, .. } = &**resource;
    Err(ApiError::unclassified(format!(
        "failed to create typed patch object ({namespace}/{name}; {group}/{version}, Kind={kind}): {problems}"
    )))
}

fn manager(cx: &Context<'_>, target: Target<'_>, applies: bool) -> Manager {
    Manager {
        name: cx.manager.into(),
        applies,
        api_version: target.resource.api_version.clone(),
        subresource: target.subresource.into(),
        time: if target.subresource == "scale" { Text::default() } else { cx.timestamp().into() },
        fields: FieldSet::default(),
        entry: Value::Null,
    }
}

/// An updater takes what it changes, from anybody and without a conflict.
fn record_update(managers: &mut Vec<Manager>, mut updater: Manager, target: Target<'_>, live: &Value, object: &Value) {
    let comparison = compare(target, live, object);
    // To upstream, a Scale whose count has no owner is an object without managers.
    if target.subresource == "scale" && !is_owned(managers, &comparison.changed) {
        return;
    }
    disown(managers, &comparison);
    if !comparison.changed.is_empty() {
        updater.fields = comparison.changed;
        for earlier in managers.extract_if(.., |manager| manager.is(&updater)).collect::<Vec<_>>() {
            updater.fields.add(earlier.fields);
        }
        managers.push(updater);
    }
}

fn is_owned(managers: &[Manager], fields: &FieldSet) -> bool {
    managers.iter().any(|manager| !manager.fields.intersection(fields).is_empty())
}

fn disown(managers: &mut [Manager], comparison: &Comparison) {
    for manager in managers {
        manager.fields.subtract(&comparison.changed);
        manager.fields.subtract(&comparison.removed);
    }
}

fn compare(target: Target<'_>, old: &Value, new: &Value) -> Comparison {
    let Comparison { changed, removed } = typed::compare(target.resource.body_schema(""), Some(old), Some(new));
    Comparison { changed: ownable(target, changed), removed: ownable(target, removed) }
}

/// Drops what belongs to the server, and what a write to this subresource cannot change.
fn ownable(target: Target<'_>, mut fields: FieldSet) -> FieldSet {
    fields.cut(&["f:apiVersion"]);
    fields.cut(&["f:kind"]);
    fields.edit("f:metadata", |metadata| {
        metadata.set_member(false);
        UNOWNED_METADATA.iter().for_each(|step| metadata.cut(&[step]));
    });
    let resource = target.resource;
    match target.subresource {
        "" | "finalize" if resource.has_status() => fields.cut(&["f:status"]),
        "status" => {
            fields.cut(&["f:spec"]);
            if resource.storage == "deployments.apps" {
                fields.cut(&["f:metadata", "f:labels"]);
            }
        }
        _ => {}
    }
    fields
}
