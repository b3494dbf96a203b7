//! JSON Patch (RFC 6902) as kube-apiserver has it: a missing key tests as null and can be replaced, and a negative index
//! counts from the end.

use towtank_machinery::json::{self, List, Value, text};

use super::rejected;
use crate::MAX_BODY_BYTES;
use crate::error::{ApiError, ApiResult};
use crate::write::MAX_DEPTH;

const MAX_OPERATIONS: usize = 10_000;

pub fn apply(document: &mut Value, operations: List) -> ApiResult<()> {
    if operations.len() > MAX_OPERATIONS {
        let why =
            format!("The allowed maximum operations in a JSON patch is {MAX_OPERATIONS}, got {}", operations.len());
        return Err(ApiError::too_large(why));
    }
    if !operations.iter().all(Value::is_object) {
        return Err(ApiError::bad_request("error decoding patch: an operation must be an object"));
    }
    let mut copied_bytes = 0;
    for mut operation in operations {
        let value = operation["value"].take();
        perform(document, &operation, value, &mut copied_bytes).ok_or_else(rejected)?;
    }
    Ok(())
}

fn perform(document: &mut Value, operation: &Value, value: Value, copied_bytes: &mut usize) -> Option<()> {
    let path = operation["path"].as_str()?;
    match text(&operation["op"]) {
        "add" => add(document, path, value),
        "remove" => remove(document, path).map(drop),
        "test" => (*get(document, path)? == value).then_some(()),
        "replace" if path.is_empty() => {
            *document = value;
            Some(())
        }
        "replace" => {
            let (parent, key) = parent(document, path)?;
            if let Value::Array(items) = parent {
                let index = index(&key, items.len())?;
                items[index] = fitting(path, value)?;
                return Some(());
            }
            add(document, path, value)
        }
        "move" => {
            let moved = remove(document, operation["from"].as_str()?)?;
            add(document, path, moved)
        }
        "copy" => {
            let copy = get(document, operation["from"].as_str()?)?.clone();
            *copied_bytes += json::to_bytes(&copy).len();
            (*copied_bytes <= MAX_BODY_BYTES).then(|| add(document, path, copy))?
        }
        _ => None,
    }
}

fn parent<'a>(document: &'a mut Value, path: &str) -> Option<(&'a mut Value, String)> {
    let (parent, key) = path.rsplit_once('/')?;
    Some((document.pointer_mut(parent)?, key.replace("~1", "/").replace("~0", "~")))
}

fn index(key: &str, length: usize) -> Option<usize> {
    let index = key.parse::<isize>().ok()?;
    let index = if index < 0 { length.checked_add_signed(index)? } else { index.unsigned_abs() };
    (index < length).then_some(index)
}

fn get<'a>(document: &'a mut Value, path: &str) -> Option<&'a Value> {
    if path.is_empty() {
        return Some(document);
    }
    match parent(document, path)? {
        (Value::Object(fields), key) => Some(fields.get(&key).unwrap_or(&Value::Null)),
        (Value::Array(items), key) => items.get(index(&key, items.len())?),
        _ => None,
    }
}

fn add(document: &mut Value, path: &str, value: Value) -> Option<()> {
    let value = fitting(path, value)?;
    match parent(document, path)? {
        (Value::Object(fields), key) => drop(fields.insert(key.into(), value)),
        (Value::Array(items), key) if key == "-" => items.push(value),
        (Value::Array(items), key) => index(&key, items.len() + 1).map(|index| items.insert(index, value))?,
        _ => return None,
    }
    Some(())
}

fn remove(document: &mut Value, path: &str) -> Option<Value> {
    match parent(document, path)? {
        (Value::Object(fields), key) => fields.remove(&key),
        (Value::Array(items), key) => index(&key, items.len()).map(|index| items.remove(index)),
        _ => None,
    }
}

/// Refuses a value that would nest deeper at `path` than any body may.
fn fitting(path: &str, value: Value) -> Option<Value> {
    (path.matches('/').count() + depth(&value) <= MAX_DEPTH).then_some(value)
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(|item| depth(item) + 1).max().unwrap_or(0),
        Value::Object(fields) => fields.values().map(|field| depth(field) + 1).max().unwrap_or(0),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use towtank_machinery::json::json;

    use super::*;
    use crate::testing::{objects, seeded};

    fn patched(mut document: Value, operations: Value) -> Option<Value> {
        apply(&mut document, json::items(&operations).to_vec().into()).ok().map(|()| document)
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_diff_of_two_objects_turns_one_into_the_other(from in objects(), to in objects()) {
            let operations = json::of(&json_patch::diff(&(&from).into(), &(&to).into()));
            prop_assert_eq!(patched(from, operations), Some(to));
        }
    }

    #[test]
    fn a_missing_key_tests_as_null_but_a_missing_parent_does_not() {
        let test = |path| patched(json!({"metadata": {}}), json!([{"op": "test", "path": path, "value": null}]));
        assert!(test("/metadata/finalizers").is_some());
        assert!(test("/spec/finalizers").is_none());
    }

    #[test]
    fn copies_cannot_grow_a_document_without_bound() {
        let deeper = vec![json!({"op": "copy", "from": "/a", "path": "/a/a"}); 200];
        assert_eq!(patched(json!({"a": {}}), deeper.into()), None);
        let wider = vec![json!({"op": "copy", "from": "/a", "path": "/a/-"}); 40];
        assert_eq!(patched(json!({"a": ["x".repeat(100_000)]}), wider.into()), None);
    }
}
