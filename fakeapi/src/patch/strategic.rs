//! Strategic merge patches: merge patches that know the keys of lists, and take `$` directives.

use std::collections::{BTreeMap, BTreeSet};

use towtank_machinery::json::{self, List, Map, Text, Value, text};

use super::rejected;
use crate::error::{ApiError, ApiResult};
use crate::schema::Schema;

const DIRECTIVE: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const ORDER: &str = "$setElementOrder/";
const DELETE_FROM: &str = "$deleteFromPrimitiveList/";

pub fn apply(target: &mut Value, mut patch: Map, schema: &Schema) -> ApiResult<()> {
    let fields = json::object_at(target, &[]);
    if let Some(directive) = patch.get(DIRECTIVE) {
        *fields = match text(directive) {
            "replace" => patch.into_iter().filter(|(key, _)| key != DIRECTIVE).collect(),
            "delete" => Map::new(),
            other => {
                return Err(unknown_directive(other, &patch));
            }
        };
        return Ok(());
    }
    if let Some(retained) = patch.remove(RETAIN_KEYS) {
        retain_keys(fields, &patch, &retained)?;
    }
    let orders: Vec<Text> = patch.keys().filter(|key| key.starts_with(ORDER)).cloned().collect();
    for directive in orders {
        let name = &directive[ORDER.len()..];
        let (order, changes) = (patch.remove(&directive), patch.remove(name).unwrap_or(Value::Array(List::default())));
        let (Some(Value::Array(order)), Value::Array(changes)) = (order, changes) else {
            return Err(ApiError::bad_request("invalid patch format of setElementOrder list"));
        };
        if fields.contains_key(name) || !changes.is_empty() {
            merge_list(fields.entry(name).or_insert(Value::Null), changes, Some(&order), schema.child(name))?;
        }
    }
    let (mut written, mut removed) = (Vec::new(), Vec::new());
    for (key, change) in patch {
        match merge_field(fields, &key, change, schema)? {
            Some(Value::Null) => removed.push(key),
            Some(fresh) => written.push((key, fresh)),
            None => {}
        }
    }
    fields.remove_all(removed);
    fields.extend(written);
    Ok(())
}

/// Gives what is to replace the field, unless the change is merged into it. Null removes it.
fn merge_field(fields: &mut Map, key: &str, change: Value, parent: &Schema) -> ApiResult<Option<Value>> {
    if let Some(name) = key.strip_prefix(DELETE_FROM) {
        let unwanted =
            change.as_array().ok_or_else(|| ApiError::bad_request("invalid patch format of primitive list"))?;
        let unwanted: BTreeSet<Identity> = unwanted.iter().map(Identity::of).collect();
        if let Some(Value::Array(items)) = fields.get_mut(name) {
            items.retain(|item| !unwanted.contains(&Identity::of(item)));
        }
        return Ok(None);
    }
    let schema = parent.child(key);
    match (fields.get_mut(key), change) {
        (Some(target @ Value::Object(_)), Value::Object(patch)) if !schema.patch_replaces() => {
            apply(target, patch, schema)?
        }
        (Some(target @ Value::Array(_)), Value::Array(changes)) if schema.patch_merges() => {
            merge_list(target, changes, None, schema)?;
        }
        (_, mut fresh) => return Ok(Some(if is_content(&mut fresh) { fresh } else { Value::Null })),
    }
    Ok(None)
}

/// Clears nulls and directives out of a value that has nothing to merge with. False if it is itself a directive.
fn is_content(value: &mut Value) -> bool {
    match value {
        Value::Object(fields) if fields.contains_key(DIRECTIVE) => return false,
        Value::Object(fields) => {
            let is_directive = |key: &str| key == RETAIN_KEYS || key.starts_with(ORDER) || key.starts_with(DELETE_FROM);
            fields.retain(|key, field| !field.is_null() && !is_directive(key) && is_content(field));
        }
        Value::Array(items) => items.retain_mut(is_content),
        _ => {}
    }
    true
}

fn retain_keys(fields: &mut Map, patch: &Map, retained: &Value) -> ApiResult<()> {
    let retained = retained.as_array().ok_or_else(|| ApiError::bad_request("invalid patch format of retainKeys"))?;
    let retained: BTreeSet<&str> = retained.iter().map(text).collect();
    if patch.iter().any(|(key, value)| !value.is_null() && !key.starts_with('$') && !retained.contains(key.as_str())) {
        return Err(ApiError::bad_request("invalid patch format of retainKeys"));
    }
    fields.retain(|key, _| retained.contains(key.as_str()));
    Ok(())
}

fn merge_list(target: &mut Value, changes: List, order: Option<&[Value]>, schema: &Schema) -> ApiResult<()> {
    if changes.iter().any(Value::is_array) {
        return Err(rejected());
    }
    let identify = |item: &Value| identity(item, schema);
    let mut items = if let Value::Array(items) = target.take() { items.into() } else { Vec::new() };
    let (directives, changes): (Vec<_>, Vec<_>) = changes.into_iter().partition(|item| item.get(DIRECTIVE).is_some());
    let (mut deleted, mut replaces) = (BTreeSet::new(), !schema.patch_merges() && !changes.is_empty());
    for item in &directives {
        match text(&item[DIRECTIVE]) {
            "delete" => drop(deleted.insert(identify(item)?)),
            "replace" => replaces = true,
            "merge" => return Err(ApiError::unclassified("merging lists cannot yet be specified in the patch")),
            other => return Err(unknown_directive(other, item.as_object().unwrap_or(&Map::new()))),
        }
    }
    if replaces {
        *target = changes.into();
        return Ok(());
    }
    items.retain(|item| identify(item).is_ok_and(|key| !deleted.contains(&key)) || deleted.is_empty());

    let changed: Vec<Identity> = changes.iter().map(identify).collect::<ApiResult<_>>()?;
    let wanted = match order {
        Some(order) => order.iter().map(identify).collect::<ApiResult<_>>()?,
        None => changed.clone(),
    };
    let mut ahead = wanted.iter();
    if !wanted.is_empty() && !changed.iter().all(|key| ahead.any(|wanted| wanted == key)) {
        return Err(ApiError::unclassified("The order in patch list doesn't match the order in setElementOrder list"));
    }
    let mut keyed: Vec<(Identity, Value)> =
        items.into_iter().map(|item| (identify(&item).unwrap_or_default(), item)).collect();
    let stored = positions(keyed.iter().map(|(key, _)| key));
    let mut present = stored.clone();
    for (key, change) in changed.into_iter().zip(changes) {
        match (present.get(&key), change) {
            (Some(at), Value::Object(patch)) => apply(&mut keyed[*at].1, patch, schema.items())?,
            (Some(_), _) => {}
            (None, mut fresh) => {
                is_content(&mut fresh);
                present.insert(key.clone(), keyed.len());
                keyed.push((key, fresh));
            }
        }
    }
    *target = arrange(keyed, &positions(&wanted), &stored).into();
    Ok(())
}

/// Items that the patch names take its order. The others keep theirs, and each stays ahead of the named ones that it was
/// ahead of. So a new item, which nothing was ahead of, comes first.
fn arrange(
    items: Vec<(Identity, Value)>,
    wanted: &BTreeMap<Identity, usize>,
    stored: &BTreeMap<Identity, usize>,
) -> Vec<Value> {
    let (mut named, others): (Vec<_>, Vec<_>) = items.into_iter().partition(|(key, _)| wanted.contains_key(key));
    named.sort_by_key(|(key, _)| wanted[key]);
    let (mut arranged, mut others) = (Vec::new(), others.into_iter().peekable());
    for (key, item) in named {
        let was_ahead =
            |(other, _): &(Identity, Value)| stored.get(other).zip(stored.get(&key)).is_some_and(|(a, b)| a < b);
        while let Some((_, other)) = others.next_if(was_ahead) {
            arranged.push(other);
        }
        arranged.push(item);
    }
    arranged.extend(others.map(|(_, other)| other));
    arranged
}

fn positions<'a>(keys: impl IntoIterator<Item = &'a Identity>) -> BTreeMap<Identity, usize> {
    let mut positions = BTreeMap::new();
    for (position, key) in keys.into_iter().enumerate() {
        positions.entry(key.clone()).or_insert(position);
    }
    positions
}

/// What tells an item of a list from the others: a text, or else the JSON of a value.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Identity {
    is_text: bool,
    text: Text,
}

impl Identity {
    fn of(value: &Value) -> Self {
        match value {
            Value::String(text) => Self { is_text: true, text: text.clone() },
            other => Self { is_text: false, text: other.to_string().into() },
        }
    }
}

fn identity(item: &Value, list: &Schema) -> ApiResult<Identity> {
    let Some(key) = list.merge_key() else { return Ok(Identity::of(item)) };
    let fields = item.as_object().ok_or_else(|| ApiError::unclassified("list element types are not identical"))?;
    let missing =
        || ApiError::unclassified(format!("map: {} does not contain declared merge key: {key}", go_map(fields)));
    fields.get(key).map(Identity::of).ok_or_else(missing)
}

fn unknown_directive(directive: &str, patch: &Map) -> ApiError {
    ApiError::unclassified(format!("unknown patch type: {directive} in map: {}", go_map(patch)))
}

fn go_map(fields: &Map) -> String {
    let show =
        |(key, value): (&Text, &Value)| format!("{key}:{}", value.as_str().map_or(value.to_string(), Into::into));
    format!("map[{}]", fields.iter().map(show).collect::<Vec<_>>().join(" "))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use towtank_machinery::json::json;

    use super::*;
    use crate::testing::{objects, seeded};

    fn patched(mut target: Value, patch: Value, schema: &Schema) -> Value {
        apply(&mut target, patch.as_object().unwrap().clone(), schema).unwrap();
        target
    }

    fn pod(names: &[String], image: &str) -> Value {
        json!({"spec": {"containers": names.iter().map(|name| json!({"name": name, "image": image})).collect::<Value>()}})
    }

    fn names() -> impl Strategy<Value = Vec<String>> {
        prop::collection::btree_set("[a-f]", 0..5).prop_map(Vec::from_iter).prop_shuffle()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_keyed_list_keeps_both_orders_and_patching_again_changes_nothing(stored in names(), sent in names()) {
            let schema = Schema::builtin("v1", "Pod").unwrap();
            let once = patched(pod(&stored, "old"), pod(&sent, "new"), schema);
            let with_image = |image: &str| -> Vec<String> {
                let containers = json::items(&once["spec"]["containers"]).iter();
                containers.filter(|item| item["image"] == image).map(|item| text(&item["name"]).into()).collect()
            };
            prop_assert_eq!(&with_image("new"), &sent);
            prop_assert_eq!(with_image("old"), Vec::from_iter(stored.iter().filter(|name| !sent.contains(name)).cloned()));
            prop_assert_eq!(patched(once.clone(), pod(&sent, "new"), schema), once);
        }

        #[test]
        fn without_a_schema_it_is_a_merge_patch(from in objects(), to in objects()) {
            prop_assert_eq!(patched(from.clone(), json::merge_diff(&from, &to), Schema::any()), to);
        }
    }
}
