//! A map from text to text.

use std::{borrow::Cow, cmp::Ordering, collections::BTreeMap, fmt, iter, slice};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Visitor};

use super::{Map, Text, Value, passage, shared_text, text};

/// Sorted by key. It is the JSON that it was read from, so reading, cloning and writing it copy nothing.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct TextMap(Map);

pub type Iter<'a> = iter::Map<slice::Iter<'a, (Text, Value)>, fn(&(Text, Value)) -> (&str, &str)>;

impl TextMap {
    pub const fn new() -> Self {
        Self(Map::new())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(text)
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub fn insert(&mut self, key: impl AsRef<str>, value: impl AsRef<str>) -> Option<Text> {
        self.0.insert(key.as_ref().into(), value.as_ref().into()).as_ref().map(shared_text)
    }

    pub fn remove(&mut self, key: &str) -> Option<Text> {
        self.0.remove(key).as_ref().map(shared_text)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str, &str) -> bool) {
        self.0.retain(|key, value| keep(key, text(value)));
    }

    #[inline]
    pub fn iter(&self) -> Iter<'_> {
        self.0.fields().iter().map(|(key, value)| (key, text(value)))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> + Clone {
        self.iter().map(|(key, _)| key)
    }
}

impl<'a> IntoIterator for &'a TextMap {
    type Item = (&'a str, &'a str);
    type IntoIter = Iter<'a>;

    fn into_iter(self) -> Iter<'a> {
        self.iter()
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for TextMap {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        Self(entries.into_iter().map(field).collect())
    }
}

impl<K: AsRef<str>, V: AsRef<str>, const N: usize> From<[(K, V); N]> for TextMap {
    fn from(entries: [(K, V); N]) -> Self {
        entries.into_iter().collect()
    }
}

impl<K: AsRef<str>, V: AsRef<str>> Extend<(K, V)> for TextMap {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        self.0.extend(entries.into_iter().map(field));
    }
}

fn field((key, value): (impl AsRef<str>, impl AsRef<str>)) -> (Text, Value) {
    (key.as_ref().into(), value.as_ref().into())
}

impl Ord for TextMap {
    fn cmp(&self, other: &Self) -> Ordering {
        self.iter().cmp(other)
    }
}

impl PartialOrd for TextMap {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Debug for TextMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for TextMap {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for TextMap {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(passage::NEWTYPE, Reader)
    }
}

struct Reader;

impl<'de> Visitor<'de> for Reader {
    type Value = TextMap;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<TextMap, D::Error> {
        match passage::take() {
            Some(Value::Object(fields)) if fields.values().all(Value::is_string) => Ok(TextMap(fields)),
            // Each format has its own view of what can be read as text, and its own words for what cannot.
            _ => BTreeMap::<String, String>::deserialize(deserializer).map(TextMap::from_iter),
        }
    }
}

impl JsonSchema for TextMap {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        BTreeMap::<String, String>::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        BTreeMap::<String, String>::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::{from_value, json, of};

    #[test]
    fn it_shares_the_json_until_it_changes() {
        let json = json!({"tier": "front", "app": "web"});
        let mut read: TextMap = from_value(&json).unwrap();
        assert!(of(&read).is_copy_of(&json));
        read.insert("app", "db");
        assert_eq!(Vec::from_iter(&read), [("app", "db"), ("tier", "front")]);
        assert_eq!(json["app"], "web");
    }

    #[test]
    fn any_format_gives_only_text() {
        assert_eq!(serde_json::from_str::<TextMap>(r#"{"a": "1"}"#).unwrap(), [("a", "1")].into());
        let refusal = from_value::<TextMap>(&json!({"a": 1})).unwrap_err();
        assert_eq!(refusal.to_string(), "invalid type: integer `1`, expected a string");
    }
}
