//! A custom kind's `additionalPrinterColumns`, and the JSONPath that they are written in.

use jiff::Timestamp;
use towtank_machinery::json::{Value, items, json, text};

pub fn definitions(version: &Value) -> Vec<Value> {
    let name = json!({"name": "Name", "type": "string", "format": "name"});
    let columns = [name].into_iter().chain(declared(version)).map(|column| {
        json!({
            "name": column["name"],
            "type": column["type"],
            "format": text(&column["format"]),
            "description": text(&column["description"]),
            "priority": column["priority"].as_i64().unwrap_or(0),
        })
    });
    columns.collect()
}

pub fn cells(version: &Value, object: &Value, now: Timestamp) -> Vec<Value> {
    let cells = declared(version).into_iter().map(|column| {
        let found = find(object, text(&column["jsonPath"]));
        match (text(&column["type"]), found.first().copied().unwrap_or(&Value::Null)) {
            (_, Value::Null) => Value::Null,
            ("string", Value::String(string)) => string.as_str().into(),
            ("string", other) => other.to_string().into(),
            ("integer", Value::Number(number)) => number.as_i64().or(number.as_f64().map(|float| float as i64)).into(),
            ("number", value @ Value::Number(_)) | ("boolean", value @ Value::Bool(_)) => value.clone(),
            ("date", Value::String(time)) if time.parse::<Timestamp>().is_err() => "<invalid>".into(),
            ("date", time @ Value::String(_)) => crate::kinds::age(now, time).into(),
            _ => Value::Null,
        }
    });
    [object["metadata"]["name"].clone()].into_iter().chain(cells).collect()
}

fn declared(version: &Value) -> Vec<Value> {
    match items(&version["additionalPrinterColumns"]) {
        [] => vec![json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"})],
        columns => columns.to_vec(),
    }
}

/// What a path of fields, indexes, `*` and `[?(@.a==b)]` filters leads to.
fn find<'a>(root: &'a Value, mut path: &str) -> Vec<&'a Value> {
    let mut found = vec![root];
    while !path.is_empty() {
        let (step, rest) = first_step(path);
        found = found.into_iter().flat_map(|value| follow(value, step)).collect();
        path = rest;
    }
    found
}

fn first_step(path: &str) -> (&str, &str) {
    let end = if path.starts_with("[?(") {
        path.find(")]").map(|at| at + 2)
    } else if path.starts_with('[') {
        path.find(']').map(|at| at + 1)
    } else {
        let mut separators = path.match_indices(['.', '[']).map(|(at, _)| at);
        separators.find(|at| *at > 0 && !path[..*at].ends_with('\\'))
    };
    path.split_at(end.unwrap_or(path.len()))
}

fn follow<'a>(value: &'a Value, step: &str) -> Vec<&'a Value> {
    let inside = step.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let name = inside.unwrap_or(step.trim_start_matches('.'));
    if let Some(filter) = name.strip_prefix("?(").and_then(|rest| rest.strip_suffix(')')) {
        return items(value).iter().filter(|item| passes(item, filter)).collect();
    }
    match (value, name.trim_end_matches(':').parse::<isize>()) {
        _ if name.is_empty() => vec![value],
        (Value::Array(all), _) if name == "*" => all.iter().collect(),
        (Value::Object(all), _) if name == "*" => all.values().collect(),
        (Value::Array(all), Ok(index)) => {
            let index = if index < 0 { all.len().checked_add_signed(index) } else { Some(index.unsigned_abs()) };
            Vec::from_iter(index.and_then(|index| all.get(index)))
        }
        _ => Vec::from_iter(value.get(name.trim_matches(['\'', '"']).replace('\\', ""))),
    }
}

fn passes(item: &Value, filter: &str) -> bool {
    let comparison =
        ["==", "!=", "<=", ">=", "<", ">"].into_iter().find_map(|sign| Some((sign, filter.split_once(sign)?)));
    let (sign, (path, literal)) = comparison.unwrap_or(("", (filter, "")));
    let Some(found) = find(item, path.trim().trim_start_matches('@')).first().copied() else { return false };
    let literal = literal.trim().trim_matches(['\'', '"']);
    let order = match found {
        Value::Number(number) => number.as_f64().zip(literal.parse().ok()).map(|(a, b)| a.total_cmp(&b)),
        Value::String(string) => Some(string.as_str().cmp(literal)),
        other => Some(other.to_string().as_str().cmp(literal)),
    };
    sign.is_empty()
        || order.is_some_and(|order| match sign {
            "==" => order.is_eq(),
            "!=" => order.is_ne(),
            "<=" => order.is_le(),
            ">=" => order.is_ge(),
            "<" => order.is_lt(),
            _ => order.is_gt(),
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_select_fields_items_and_filtered_items() {
        let object = json!({"a.b": 1, "list": [{"type": "x.y", "n": 1}, {"type": "z", "n": 5}]});
        let cases = [
            (r".a\.b", json!([1])),
            (".list[*].n", json!([1, 5])),
            (".list[-1].type", json!(["z"])),
            (r#".list[?(@.type=="x.y")].n"#, json!([1])),
            (".list[?(@.n > 2)].type", json!(["z"])),
            (".list[7].n", json!([])),
            (".list[", json!([])),
        ];
        for (path, expected) in cases {
            assert_eq!(json!(find(&object, path)), expected, "{path}");
        }
    }
}
