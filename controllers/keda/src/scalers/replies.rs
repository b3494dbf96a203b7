//! Finds the value in a real server's reply.

use std::sync::LazyLock;

use bytes::Bytes;
use http::Response;
use regex::Regex;
use towtank_runtime::{
    Quantity,
    json::{self, Value, items, text},
    yaml,
};

/// The most of a failed reply that an error quotes.
const QUOTED_BYTES: usize = 300;

/// A step of a GJSON path: a query, or a key in which `\` escapes.
static STEP: LazyLock<Regex> = LazyLock::new(|| pattern(r"#\([^)]*\)|(?:\\.|[^.])+"));
/// The name, labels and value of a sample or, without the value, of a selector.
static SERIES: LazyLock<Regex> = LazyLock::new(|| pattern(r"^ *([A-Za-z0-9_:]*) *(\{.*\})? *([^ ]*)"));
static LABEL: LazyLock<Regex> = LazyLock::new(|| pattern(r#"([A-Za-z0-9_]+) *= *"((?:\\.|[^"])*)""#));

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

pub fn prometheus(reply: &Response<Bytes>, query: &str, ignore_null: bool) -> Result<f64, String> {
    if !reply.status().is_success() {
        let body = String::from_utf8_lossy(&reply.body()[..reply.body().len().min(QUOTED_BYTES)]);
        return Err(format!(
            "prometheus query api returned error. status: {} response: {body}",
            reply.status().as_u16()
        ));
    }
    let body = json::parse(reply.body()).map_err(|error| format!("the reply is not JSON: {error}"))?;
    let null = |cause: String| if ignore_null { Ok(0.0) } else { Err(cause) };
    let lost = |what: &str| null(format!("prometheus metrics 'prometheus' target may be lost, the {what} is empty"));
    match items(&body["data"]["result"]) {
        [] => lost("result"),
        [series] => match items(&series["value"]) {
            [] => lost("value list"),
            [_] => Err(format!("prometheus query {query} didn't return enough values")),
            [_, value, ..] => match text(value).parse::<f64>() {
                Ok(number) if number.is_infinite() => null(format!("prometheus query returns {}", text(value))),
                Ok(number) => Ok(number),
                Err(_) => Err(format!("prometheus query {query} returned {value}, which is not a number")),
            },
        },
        _ => Err(format!("prometheus query {query} returned multiple elements")),
    }
}

pub fn document(body: &[u8], format: &str, location: &str) -> Result<f64, String> {
    let root = match format {
        "prometheus" => return exposed_sample(&String::from_utf8_lossy(body), location),
        "json" => json::parse(body).unwrap_or_default(),
        "yaml" => {
            let documents = yaml::parse_documents(&String::from_utf8_lossy(body)).map_err(|error| error.message)?;
            documents.first().map(yaml::Node::to_json).unwrap_or_default()
        }
        other => return Err(format!("the format {other} is not modelled")),
    };
    let found = STEP.find_iter(location).try_fold(root, |value, step| descend(&value, step.as_str()))?;
    let wrong = |got: &str| {
        format!("valueLocation must point to value of type number or a string representing a Quantity got: '{got}'")
    };
    match found {
        Value::Number(number) => Ok(number.as_f64().unwrap_or_default()),
        Value::String(text) => text.parse().map(Quantity::as_f64).map_err(|_| wrong(&text)),
        Value::Null => Err(wrong("Null")),
        Value::Bool(holds) => Err(wrong(if holds { "True" } else { "False" })),
        _ => Err(wrong("JSON")),
    }
}

fn descend(value: &Value, step: &str) -> Result<Value, String> {
    let unmodelled = || format!("the step {step} of valueLocation is not modelled");
    if let Some(query) = step.strip_prefix("#(").and_then(|query| query.strip_suffix(')')) {
        let (key, wanted) = query.split_once("==").ok_or_else(unmodelled)?;
        let wanted = json::parse(wanted.as_bytes()).map_err(|_| unmodelled())?;
        return Ok(items(value).iter().find(|item| item[key.trim()] == wanted).cloned().unwrap_or_default());
    }
    Ok(match (value, step.parse::<usize>()) {
        (Value::Array(all), _) if step == "#" => all.len().into(),
        (Value::Array(_), Ok(index)) => value[index].clone(),
        _ if !step.contains('\\') && (step.starts_with('@') || step.contains(['*', '?', '|'])) => {
            return Err(unmodelled());
        }
        _ => value[step.replace('\\', "")].clone(),
    })
}

/// The first sample, in Prometheus' text format, that has the selector's name and labels.
fn exposed_sample(body: &str, selector: &str) -> Result<f64, String> {
    fn parts(line: &str) -> (&str, Vec<[&str; 2]>, &str) {
        let found = SERIES.captures(line);
        let part = |index| found.as_ref().and_then(|found| found.get(index)).map_or("", |part| part.as_str());
        (part(1), LABEL.captures_iter(part(2)).map(|label| label.extract().1).collect(), part(3))
    }
    let (name, wanted, _) = parts(selector);
    let family: Vec<_> = body.lines().map(parts).filter(|(found, ..)| *found == name).collect();
    if family.is_empty() {
        return Err(format!("metric '{name}' not found"));
    }
    let sample = family.iter().find(|(_, labels, _)| wanted.iter().all(|label| labels.contains(label)));
    sample.and_then(|(.., value)| value.parse().ok()).ok_or_else(|| format!("value {selector} not found"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_finds_a_number_or_a_quantity_in_each_format() {
        let json = br#"{"a.b": "2k", "queues": [{"name": "x.y", "n": 1}, {"name": "z", "n": 2.5}]}"#;
        for (location, wanted) in
            [(r"a\.b", 2000.0), ("queues.1.n", 2.5), ("queues.#", 2.0), (r#"queues.#(name=="x.y").n"#, 1.0)]
        {
            assert_eq!(document(json, "json", location), Ok(wanted), "{location}");
        }
        assert_eq!(document(b"a:\n  b: 7\n", "yaml", "a.b"), Ok(7.0));
        let exposed = b"# TYPE jobs gauge\njobs{q=\"a\",z=\"1\"} 3\njobs{q=\"b\",z=\"1\"} 4e1 170000\n";
        assert_eq!(document(exposed, "prometheus", r#"jobs{q="b"}"#), Ok(40.0));
        assert_eq!(document(exposed, "prometheus", "tasks"), Err("metric 'tasks' not found".into()));
        assert!(document(json, "json", "queues").unwrap_err().ends_with("got: 'JSON'"));
        assert!(document(json, "json", "que*.0.n").unwrap_err().ends_with("is not modelled"));
    }
}
