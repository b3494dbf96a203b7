//! Writes a reply as YAML 1.1, which Kubernetes' clients read. A writer of 1.2 leaves `on` and `y` bare, as booleans.

use towtank_machinery::json::Value;

const KEYWORDS: [&str; 11] = ["true", "false", "yes", "no", "on", "off", "y", "n", "null", "nan", "inf"];

pub fn write(value: &Value) -> String {
    lines(value).join("\n") + "\n"
}

fn lines(value: &Value) -> Vec<String> {
    let indented = |line: &String| format!("  {line}");
    let mut out = Vec::new();
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            for (key, field) in fields {
                let (key, below) = (string(key), lines(field));
                match field {
                    Value::Object(inner) if !inner.is_empty() => {
                        out.extend([key + ":"].into_iter().chain(below.iter().map(indented)))
                    }
                    Value::Array(inner) if !inner.is_empty() => out.extend([key + ":"].into_iter().chain(below)),
                    _ => out.push(format!("{key}: {}", below[0])),
                }
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for below in items.iter().map(lines) {
                out.push(format!("- {}", below[0]));
                out.extend(below[1..].iter().map(indented));
            }
        }
        Value::String(text) => out.push(string(text)),
        other => out.push(other.to_string()),
    }
    out
}

fn string(text: &str) -> String {
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic())
        && !text.ends_with(':')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_./:-".contains(c))
        && !KEYWORDS.contains(&text.to_ascii_lowercase().as_str());
    if is_plain { text.into() } else { Value::from(text).to_string() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use towtank_machinery::yaml::parse_documents;

    use super::*;
    use crate::testing::{objects, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn what_is_written_reads_back(mut object in objects(), text in "(on|y|No|1e3|0755|~|[a:#' \n-]){0,3}") {
            object[&text] = text.as_str().into();
            prop_assert_eq!(parse_documents(&write(&object)).unwrap()[0].to_json(), object);
        }
    }
}
