//! The selectors that name a part of a reply.

use std::sync::LazyLock;

use crate::json::items;
use regex::Regex;
use serde_json::{Map, Value};

use crate::recorded::{Broken, Result};

static STEP: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\.?\{[^}]*\}|\[[^\]]*\]|\|[a-z]+|\.?[^.\[|]+").expect("a valid pattern"));

/// Null where there is no such part.
pub fn select(value: &Value, selector: &str) -> Result<Value> {
    let (filters, steps): (Vec<_>, Vec<_>) =
        STEP.find_iter(selector).map(|found| found.as_str()).partition(|step| step.starts_with('|'));
    filters.into_iter().try_fold(descend(value, &steps)?, |value, filter| match filter {
        "|exists" => Ok((!value.is_null() && value != "").into()),
        "|length" => Ok(match &value {
            Value::Object(fields) => fields.len().into(),
            Value::String(text) => text.chars().count().into(),
            other => items(other).len().into(),
        }),
        "|set" => {
            let mut members = match value {
                Value::Object(fields) => fields.into_iter().map(|(key, _)| key.into()).collect(),
                other => items(&other).to_vec(),
            };
            members.sort_by_cached_key(Value::to_string);
            members.dedup();
            Ok(members.into())
        }
        _ => Err(Broken(format!("unknown filter in {selector}"))),
    })
}

fn descend(value: &Value, steps: &[&str]) -> Result<Value> {
    let Some((step, rest)) = steps.split_first().filter(|_| !value.is_null()) else { return Ok(value.clone()) };
    let step = step.strip_prefix('.').unwrap_or(step);
    if let Some(parts) = enclosed(step, '{', '}') {
        let mut found = Map::new();
        for part in parts.split(',') {
            found.insert(part.into(), select(value, part)?);
        }
        found.retain(|_, part| !part.is_null());
        return Ok(found.into());
    }
    let Some(index) = enclosed(step, '[', ']') else { return descend(&value[step], rest) };
    let Some(list) = value.as_array() else { return Ok(Value::Null) };
    if index == "*" {
        return list.iter().map(|item| descend(item, rest)).collect();
    }
    if let Some((key, wanted)) = index.split_once('=') {
        for item in list {
            if select(item, key)? == wanted {
                return descend(item, rest);
            }
        }
        return Ok(Value::Null);
    }
    let index: isize = index.parse().map_err(|_| Broken(format!("{step} is not an index")))?;
    let from = if index < 0 { list.len() } else { 0 };
    descend(from.checked_add_signed(index).and_then(|at| list.get(at)).unwrap_or(&Value::Null), rest)
}

fn enclosed(text: &str, open: char, close: char) -> Option<&str> {
    text.strip_prefix(open)?.strip_suffix(close)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_kind_of_step_selects_its_part() {
        let reply = json!({"items": [{"id": {"name": "b"}, "n": 1}, {"id": {"name": "a"}, "n": 1}], "blank": ""});
        for (selector, wanted) in [
            ("items[*].id.name", json!(["b", "a"])),
            ("items[*].n|set|length", json!(1)),
            ("items[id.name=a].{id.name,n,absent}", json!({"id.name": "a", "n": 1})),
            ("items[1].id|set", json!(["name"])),
            ("items[2].n", json!(null)),
            ("blank|exists", json!(false)),
        ] {
            assert_eq!(select(&reply, selector).unwrap(), wanted, "{selector}");
        }
        assert!(select(&reply, "items|sum").is_err());
    }
}
