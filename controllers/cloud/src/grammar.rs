//! What the API server would refuse of a Node, found while the cluster file's line is still known.

use towtank_objects::{NO_EXECUTE, NO_SCHEDULE, PREFER_NO_SCHEDULE, Taint};
use towtank_runtime::{Labels, ResourceList, json, names};

use crate::Invalid;

fn check(rule: fn(&str) -> Vec<String>, what: &str, text: &str, path: &str) -> Result<(), Invalid> {
    match rule(text).first() {
        Some(problem) => Err((path.to_owned(), format!("{text:?} is not a valid {what}: {problem}"))),
        None => Ok(()),
    }
}

/// For whatever becomes the value of a node's label, such as a zone.
pub(crate) fn check_label_value(value: &str, path: &str) -> Result<(), Invalid> {
    check(names::label_value, "label value", value, path)
}

pub(crate) fn check_label_key(key: &str, path: &str) -> Result<(), Invalid> {
    check(names::qualified_name, "label key", key, path)
}

pub(crate) fn check_zones(zones: &[String]) -> Result<(), Invalid> {
    zones.iter().enumerate().try_for_each(|(index, zone)| check_label_value(zone, &format!("zones[{index}]")))
}

pub(crate) fn check_labels(labels: &Labels, field: &str) -> Result<(), Invalid> {
    labels.iter().try_for_each(|(key, value)| {
        let path = format!("{field}.{key}");
        check_label_key(key, &path).and_then(|()| check_label_value(value, &path))
    })
}

pub(crate) fn check_annotations(annotations: &Labels) -> Result<(), Invalid> {
    let any_case = |key: &str| names::qualified_name(&key.to_ascii_lowercase());
    annotations.keys().try_for_each(|key| check(any_case, "annotation key", key, &format!("annotations.{key}")))?;
    let mut too_large = Vec::new();
    names::validate_annotations(&json::json!(annotations), "annotations", &mut too_large);
    too_large.pop().map_or(Ok(()), |error| Err((error.field, error.message)))
}

pub(crate) fn check_resource_names(amounts: &ResourceList, field: &str) -> Result<(), Invalid> {
    amounts.keys().try_for_each(|name| check(names::qualified_name, "resource name", name, &format!("{field}.{name}")))
}

pub(crate) fn check_taints(taints: &[Taint]) -> Result<(), Invalid> {
    for (index, Taint { key, value, effect, .. }) in taints.iter().enumerate() {
        let path = |field: &str| format!("taints[{index}].{field}");
        check(names::qualified_name, "taint key", key, &path("key"))?;
        check(names::label_value, "taint value", value, &path("value"))?;
        if ![NO_SCHEDULE, PREFER_NO_SCHEDULE, NO_EXECUTE].contains(&effect.as_str()) {
            return Err((path("effect"), "write NoSchedule, PreferNoSchedule or NoExecute".into()));
        }
        if taints[..index].iter().any(|earlier| (&earlier.key, &earlier.effect) == (key, effect)) {
            return Err((path("key"), "taints must be unique by key and effect pair".into()));
        }
    }
    Ok(())
}
