//! JSON helpers. These are not generic, so each is compiled once however many crates call it.

use serde_json::{Map, Value};

pub fn parse(bytes: &[u8]) -> Result<Value, serde_json::Error> {
    serde_json::from_slice(bytes)
}

pub fn to_bytes(value: &Value) -> Vec<u8> {
    serde_json::to_vec(value).expect("a JSON value has only string keys")
}

/// The object at `path`, made along with its parents where there is none.
pub fn object_at<'a>(mut value: &'a mut Value, path: &[&str]) -> &'a mut Map<String, Value> {
    for key in path {
        value = as_object(value).entry(*key).or_insert(Value::Null);
    }
    as_object(value)
}

/// The list at `key` of the object at `path`, made where there is none.
pub fn list_at<'a>(value: &'a mut Value, path: &[&str], key: &str) -> &'a mut Vec<Value> {
    let list = object_at(value, path).entry(key).or_insert(Value::Null);
    if !list.is_array() {
        *list = Value::Array(Vec::new());
    }
    list.as_array_mut().expect("made a list above")
}

fn as_object(value: &mut Value) -> &mut Map<String, Value> {
    if !value.is_object() {
        *value = Value::Object(Map::new());
    }
    value.as_object_mut().expect("made an object above")
}

/// The items of a list; anything else has none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a string; anything else is empty.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Applies a JSON merge patch (RFC 7386).
pub fn merge(target: &mut Value, patch: Value) {
    let Value::Object(changes) = patch else {
        *target = patch;
        return;
    };
    let fields = as_object(target);
    for (key, change) in changes {
        if change.is_null() {
            fields.remove(&key);
        } else {
            merge(fields.entry(key).or_insert(Value::Null), change);
        }
    }
}

/// The JSON merge patch that turns `from` into `to`; `{}` for equal objects.
pub fn merge_diff(from: &Value, to: &Value) -> Value {
    let (Value::Object(from), Value::Object(to)) = (from, to) else { return to.clone() };
    let removed = from.keys().filter(|key| !to.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = to.iter().filter_map(|(key, new)| match from.get(key) {
        Some(old) if old == new => None,
        Some(old) => Some((key.clone(), merge_diff(old, new))),
        None => Some((key.clone(), new.clone())),
    });
    Value::Object(removed.chain(changed).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_diff_holds_only_the_changes_and_reproduces_the_target() {
        let mut from = json!({"a": {"kept": 1, "gone": 2}, "list": [1, 2], "same": true});
        let to = json!({"a": {"kept": 1, "new": 3}, "list": [2], "same": true});
        let patch = merge_diff(&from, &to);
        assert_eq!(patch, json!({"a": {"gone": null, "new": 3}, "list": [2]}));
        merge(&mut from, patch);
        assert_eq!(from, to);
    }
}
