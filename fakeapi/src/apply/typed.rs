//! Walks values with their schema: which fields they have, how two differ, and how they merge.

use std::collections::{BTreeMap, BTreeSet};

use towtank_machinery::json::{self, Map, Text, Value};

use super::set::{FieldSet, describe};
use crate::schema::{ListType, Scalar, Schema, Shape};

const FEW_ITEMS: usize = 32;

fn field_step(name: &str) -> Text {
    json::joined(&["f:", name])
}

fn item_step(list: &Schema, item: &Value) -> Text {
    let ListType::Map(keys) = list.list_type() else { return format!("v:{item}").into() };
    let mut keys: Vec<_> = keys.iter().filter_map(|key| Some((key.as_str(), key_value(list, item, key)?))).collect();
    keys.sort_by_key(|(key, _)| *key);
    let mut step = Vec::with_capacity(64);
    step.extend(b"k:");
    json::write_fields(&mut step, keys.into_iter());
    String::from_utf8_lossy(&step).into()
}

fn key_value<'a>(list: &'a Schema, item: &'a Value, key: &str) -> Option<&'a Value> {
    item.get(key).or_else(|| list.items().child(key).default_value())
}

/// Whether `key` is one of a struct's own fields, rather than an entry in a map.
fn is_named(schema: &Schema, key: &str) -> bool {
    schema.as_struct().is_some_and(|fields| fields.field(key).is_some())
}

/// The parts of a value that can have owners of their own.
enum Parts<'a> {
    Fields(&'a Map),
    Items(&'a [Value]),
    None,
}

fn parts<'a>(schema: &Schema, value: &'a Value) -> Parts<'a> {
    match value {
        Value::Object(fields) if !schema.is_atomic_map() => Parts::Fields(fields),
        Value::Array(items) if *schema.list_type() != ListType::Atomic => Parts::Items(items),
        _ => Parts::None,
    }
}

/// What an applier owns by sending `value`.
pub fn fields_of(schema: &Schema, value: &Value) -> FieldSet {
    let below = |schema, part, is_owned: bool| {
        let mut set = fields_of(schema, part);
        set.set_member(is_owned || set.is_member());
        set
    };
    match parts(schema, value) {
        Parts::Fields(fields) => FieldSet::of(
            false,
            fields.iter().map(|(key, field)| {
                let is_owned = field.as_object().is_some_and(Map::is_empty) || !is_named(schema, key);
                (field_step(key), below(schema.child(key), field, is_owned))
            }),
        ),
        Parts::Items(items) => {
            FieldSet::of(false, items.iter().map(|item| (item_step(schema, item), below(schema.items(), item, true))))
        }
        Parts::None => FieldSet::of(true, []),
    }
}

#[derive(Default)]
pub struct Comparison {
    /// Added or modified.
    pub changed: FieldSet,
    pub removed: FieldSet,
}

pub fn compare(schema: &Schema, old: Option<&Value>, new: Option<&Value>) -> Comparison {
    if old == new {
        return Comparison::default();
    }
    let (mut changed, mut removed) = (Vec::new(), Vec::new());
    let mut descend = |step: Text, schema, old, new| {
        let below = compare(schema, old, new);
        removed.extend((!below.removed.is_empty()).then(|| (step.clone(), below.removed)));
        changed.extend((!below.changed.is_empty()).then_some((step, below.changed)));
    };
    let no_fields = Map::new();
    let [old_parts, new_parts] =
        [old, new].map(|value| value.filter(|value| !value.is_null()).map(|value| parts(schema, value)));
    let mut replaced = false;
    match (old_parts, new_parts) {
        (None | Some(Parts::Fields(_)), Some(Parts::Fields(_))) | (Some(Parts::Fields(_)), None) => {
            let [before, after] = [old, new].map(|value| value.and_then(Value::as_object).unwrap_or(&no_fields));
            for (key, old, new) in json::paired(before, after).filter(|(_, old, new)| old != new) {
                descend(field_step(key), schema.child(key), old, new);
            }
        }
        (None | Some(Parts::Items(_)), Some(Parts::Items(_))) | (Some(Parts::Items(_)), None) => {
            let lists = [old, new].map(|value| json::items(value.unwrap_or_default()));
            let [before, after] = lists.map(|items| {
                let changed = items.iter().enumerate().filter(|(index, _)| !stays_alone(schema, lists, *index));
                changed.map(|(_, item)| (item_step(schema, item), item)).collect::<BTreeMap<_, _>>()
            });
            for step in before.keys().chain(after.keys().filter(|step| !before.contains_key(*step))) {
                descend(step.clone(), schema.items(), before.get(step).copied(), after.get(step).copied());
            }
        }
        _ => replaced = true,
    }
    Comparison {
        changed: FieldSet::of(new.is_some() && (old.is_none() || replaced), changed),
        removed: FieldSet::of(new.is_none(), removed),
    }
}

/// Whether an item of a short list, such as a condition, is in its place unchanged and has no namesake.
fn stays_alone(list: &Schema, [old, new]: [&[Value]; 2], index: usize) -> bool {
    let (ListType::Map(keys), Some(item)) = (list.list_type(), old.get(index)) else { return false };
    let is_namesake = |other: &&Value| keys.iter().all(|key| key_value(list, item, key) == key_value(list, other, key));
    old.len() + new.len() <= FEW_ITEMS
        && new.get(index) == Some(item)
        && old.iter().chain(new).filter(is_namesake).count() == 2
}

/// Lays an applier's configuration over `live`.
pub fn merge(schema: &Schema, live: &mut Value, configuration: &Value) {
    // A null says nothing of the parts, which stay while somebody else owns them.
    if configuration.is_null() && !matches!(parts(schema, live), Parts::None) {
        return;
    }
    match (parts(schema, configuration), live) {
        (Parts::Fields(sent), Value::Object(fields)) => {
            let mut added = Vec::new();
            for (key, field) in sent {
                match fields.get_mut(key) {
                    Some(live) => merge(schema.child(key), live, field),
                    None => added.push((key.clone(), field.clone())),
                }
            }
            fields.extend(added);
        }
        (Parts::Items(sent), Value::Array(items)) => {
            *items = merge_items(schema, std::mem::take(items).into(), sent).into()
        }
        (_, live) => *live = configuration.clone(),
    }
}

/// The items sent take the applier's order, and the others stay before the first shared item that they were before.
fn merge_items(list: &Schema, live: Vec<Value>, sent: &[Value]) -> Vec<Value> {
    let steps: Vec<Text> = sent.iter().map(|item| item_step(list, item)).collect();
    let sent_steps: BTreeSet<&Text> = steps.iter().collect();
    let (mut shared, mut others) = (BTreeMap::new(), Vec::new());
    for (position, item) in live.into_iter().enumerate() {
        match sent_steps.get(&item_step(list, &item)) {
            Some(step) => drop(shared.entry(*step).or_insert((position, item))),
            None => others.push((position, item)),
        }
    }
    let upcoming: Vec<usize> = steps.iter().filter_map(|step| Some(shared.get(step)?.0)).collect();
    let (mut upcoming, mut others) = (upcoming.into_iter().peekable(), others.into_iter().peekable());
    let (mut merged, mut reached) = (Vec::new(), 0);
    for (step, item) in steps.iter().zip(sent) {
        // Once the next shared item lies behind, nothing is left to wait for.
        reached = upcoming.peek().copied().filter(|next| *next >= reached).unwrap_or(usize::MAX);
        while let Some((_, other)) = others.next_if(|(position, _)| *position < reached) {
            merged.push(other);
        }
        let mut value = shared.remove(step).inspect(|_| _ = upcoming.next()).map_or(Value::Null, |(_, value)| value);
        merge(list.items(), &mut value, item);
        merged.push(value);
    }
    merged.extend(others.map(|(_, other)| other));
    merged
}

/// Counts a struct's field as owned by whoever owns anything in it.
pub fn with_named_parents(schema: &Schema, set: &FieldSet) -> FieldSet {
    let children = set.children().map(|(step, below)| {
        let key = step.strip_prefix("f:");
        let mut below = with_named_parents(key.map_or(schema.items(), |key| schema.child(key)), &below);
        below.set_member(below.is_member() || key.is_some_and(|key| is_named(schema, key)));
        (step.clone(), below)
    });
    FieldSet::of(set.is_member(), children)
}

/// Removes the members of `unwanted`, and any map or list that this empties and that `kept` does not list.
pub fn remove(schema: &Schema, value: &mut Value, unwanted: &FieldSet, kept: Option<&FieldSet>) {
    let stays = |step: Text, schema: &Schema, part: &mut Value| {
        let Some(unwanted) = unwanted.child(&step) else { return true };
        let (kept, was_empty) = (kept.and_then(|kept| kept.child(&step)), is_empty(part));
        if !unwanted.is_member() {
            remove(schema, part, &unwanted, kept.as_ref());
        }
        !unwanted.is_member() && (was_empty || !is_empty(part) || kept.is_some())
    };
    match (matches!(parts(schema, value), Parts::None), value) {
        (false, Value::Object(fields)) => fields.retain(|key, field| stays(field_step(key), schema.child(key), field)),
        (false, Value::Array(items)) => items.retain_mut(|item| stays(item_step(schema, item), schema.items(), item)),
        _ => {}
    }
}

fn is_empty(value: &Value) -> bool {
    value.as_object().is_some_and(Map::is_empty) || value.as_array().is_some_and(Vec::is_empty)
}

/// Why `value` cannot be merged. `closed` says that a struct has no fields beyond those that it declares.
pub fn check(schema: &Schema, value: &Value, path: &str, closed: bool, problems: &mut Vec<String>) {
    let expected = match (schema.shape(), value) {
        (_, Value::Null) | (Shape::Any, _) => return,
        (Shape::Scalar(scalar), _) => match scalar {
            Scalar::String | Scalar::Bytes if !value.is_string() => "string",
            Scalar::Bool if !value.is_boolean() => "boolean",
            Scalar::Int32 | Scalar::Int64 | Scalar::Float if !value.is_number() => "numeric (int or float)",
            _ => return,
        },
        (Shape::List(_), Value::Array(items)) => return check_items(schema, items, path, closed, problems),
        (Shape::List(_), _) => "list",
        (_, Value::Object(fields)) => {
            for (key, field) in fields {
                match schema.declared(key) {
                    Some(below) => check(below, field, &format!("{path}.{key}"), closed, problems),
                    None if closed => return problems.push(format!("{path}.{key}: field not declared in schema")),
                    None => {}
                }
            }
            return;
        }
        _ => "map",
    };
    let found = if value.is_string() && expected.starts_with("numeric") { "string".into() } else { value.to_string() };
    problems.push(format!("{path}: expected {expected}, got {found}"));
}

fn check_items(list: &Schema, items: &[Value], path: &str, closed: bool, problems: &mut Vec<String>) {
    let mut seen = BTreeSet::new();
    for (index, item) in items.iter().enumerate() {
        let step = match list.list_type() {
            ListType::Atomic => format!("[{index}]"),
            ListType::Map(keys) if keys.iter().all(|key| key_value(list, item, key).is_none()) => {
                let why = "associative list with keys has an element that omits all key fields";
                problems.push(format!(
                    "{path}: element {index}: {why} {keys:?} (and doesn't have default values for any key fields)"
                ));
                continue;
            }
            _ => describe(&item_step(list, item)),
        };
        check(list.items(), item, &format!("{path}{step}"), closed, problems);
        if let Some(step) = seen.replace(step) {
            problems.push(format!("{path}: duplicate entries for key {step}"));
        }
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
        fn merging_changes_only_what_was_sent_and_only_once(live in objects(), sent in objects()) {
            let (schema, mut merged) = (Schema::any(), live.clone());
            merge(schema, &mut merged, &sent);
            let mut changed = compare(schema, Some(&live), Some(&merged)).changed;
            changed.subtract(&fields_of(schema, &sent));
            prop_assert!(changed.is_empty(), "{:?}", changed.paths());
            let mut again = merged.clone();
            merge(schema, &mut again, &sent);
            prop_assert_eq!(again, merged);
        }

        #[test]
        fn a_set_survives_its_encoding_and_removes_what_it_came_from(mut value in objects()) {
            let set = fields_of(Schema::any(), &value);
            prop_assert_eq!(&FieldSet::from_fields_v1(&set.to_fields_v1().into()), &set);
            remove(Schema::any(), &mut value, &set, None);
            prop_assert!(is_empty(&value));
        }
    }
}
