//! Replaces what differs from run to run.

use std::{collections::BTreeMap, net::Ipv4Addr};

use crate::json::text;
use jiff::Timestamp;
use serde_json::Value;

use crate::recorded::views::UID;

/// What a server draws the end of a generated name from.
const SUFFIX_LETTERS: &str = "bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 5;

#[derive(Default)]
pub struct Normaliser {
    start: Option<Timestamp>,
    generated_names: Vec<String>,
    pub numbers: Numbers,
}

/// The values seen of each sort, in the order of their numbers.
#[derive(Clone, Default)]
pub struct Numbers(BTreeMap<&'static str, Vec<String>>);

impl Numbers {
    fn of(&mut self, sort: &'static str, value: &str) -> String {
        let seen = self.0.entry(sort).or_default();
        let index = seen.iter().position(|one| one == value).unwrap_or_else(|| {
            seen.push(value.into());
            seen.len() - 1
        });
        format!("<{sort}{}>", index + 1)
    }
}

impl Normaliser {
    pub fn learn(&mut self, body: &Value) {
        let [name, prefix, created] =
            ["name", "generateName", "creationTimestamp"].map(|key| text(&body["metadata"][key]));
        self.start = self.start.or_else(|| server_time(created));
        if let Some((stem, suffix)) = name.len().checked_sub(SUFFIX_LENGTH).and_then(|at| name.split_at_checked(at))
            && !prefix.is_empty()
            && prefix.starts_with(stem)
            && suffix.chars().all(|letter| SUFFIX_LETTERS.contains(letter))
            && !self.generated_names.iter().any(|known| known == name)
        {
            self.generated_names.push(name.into());
        }
    }

    /// `key` is the field, or the selector, that holds the value.
    pub fn apply(&mut self, value: &Value, key: &str) -> Value {
        match value {
            Value::Object(fields) => {
                let sorted: BTreeMap<_, _> = fields.iter().filter(|(name, _)| *name != "managedFields").collect();
                sorted.into_iter().map(|(name, field)| (name.clone(), self.apply(field, name))).collect()
            }
            Value::Array(items) => items.iter().map(|item| self.apply(item, key)).collect(),
            Value::Number(port) if key.ends_with("nodePort") && matches!(port.as_u64(), Some(30000..=32767)) => {
                self.numbers.of("port", &port.to_string()).into()
            }
            Value::String(text) if !text.is_empty() => self.apply_to_text(text, key).into(),
            other => other.clone(),
        }
    }

    fn apply_to_text(&mut self, text: &str, key: &str) -> String {
        if key.ends_with("resourceVersion") {
            return self.numbers.of("rv", text);
        }
        if (key.ends_with("clusterIP") || key.ends_with("clusterIPs")) && text.parse::<Ipv4Addr>().is_ok() {
            return self.numbers.of("ip", text);
        }
        if let Some((start, time)) = self.start.zip(server_time(text)) {
            return match (time.duration_since(start).as_secs_f64() / 600.0).round_ties_even() as i64 * 10 {
                0 => "<now>".into(),
                minutes => format!("<now{minutes:+}m>"),
            };
        }
        let mut text = text.to_owned();
        for name in &self.generated_names {
            if text.contains(name) {
                let stem = &name[..name.len() - SUFFIX_LENGTH];
                text = text.replace(name, &format!("{stem}{}", self.numbers.of("name", name)));
            }
        }
        UID.replace_all(&text, |found: &regex::Captures<'_>| self.numbers.of("uid", &found[0])).into_owned()
    }
}

/// A time in whole seconds and UTC. Those in 1999 come from the requests.
fn server_time(text: &str) -> Option<Timestamp> {
    text.parse().ok().filter(|time: &Timestamp| !text.starts_with("1999") && format!("{time:.0}") == text)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_a_server_chooses_is_numbered_and_times_become_relative() {
        let mut normaliser = Normaliser::default();
        let created = "2030-01-01T00:00:00Z";
        normaliser.learn(&json!({"metadata": {"name": "a-x2x4z", "generateName": "a-", "creationTimestamp": created}}));
        let reply = json!({
            "message": "a-x2x4z has 01234567-89ab-cdef-0123-456789abcdef",
            "resourceVersion": ["7", "9", "7"],
            "times": ["2030-01-01T00:04:00Z", "2030-01-01T00:58:00Z", "1999-01-01T00:00:00Z"],
            "managedFields": [],
        });
        let wanted = json!({
            "message": "a-<name1> has <uid1>",
            "resourceVersion": ["<rv1>", "<rv2>", "<rv1>"],
            "times": ["<now>", "<now+60m>", "1999-01-01T00:00:00Z"],
        });
        assert_eq!(normaliser.apply(&reply, "body"), wanted);
    }
}
