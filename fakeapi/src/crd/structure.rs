//! A version's OpenAPI schema as a tree, which prunes and defaults objects.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use regex::Regex;
use towtank_machinery::json::{Map, Text, Value, items, text};

use super::rules::Rule;
use crate::schema::{self, ListType, Schema};

const LIMITS: [&str; 14] = [
    "enum",
    "format",
    "pattern",
    "minLength",
    "maxLength",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
];

/// Up to this many, comparing each item with each other is quicker than indexing them.
pub const FEW_ITEMS: usize = 16;

#[derive(Default)]
pub struct Node {
    /// Empty for any type.
    pub kind: String,
    pub nullable: bool,
    pub int_or_string: bool,
    pub preserves_unknown: bool,
    /// The root, or an embedded resource: it has `apiVersion`, `kind` and `metadata`, declared or not.
    pub is_resource: bool,
    pub default: Option<Value>,
    pub properties: BTreeMap<Text, Node>,
    pub additional: Option<Box<Node>>,
    pub items: Option<Box<Node>>,
    pub required: Vec<String>,
    pub list_type: Option<ListType>,
    /// The keywords of `LIMITS`, or null if it has none.
    pub limits: Value,
    /// That of `limits`, compiled when first needed.
    pub pattern: OnceLock<Option<Arc<Regex>>>,
    /// `allOf`, `anyOf`, `oneOf` and `not`.
    pub junctors: Vec<(&'static str, Vec<Node>)>,
    pub rules: Vec<Rule>,
    /// Here or below.
    pub has_rules: bool,
    pub has_transition_rules: bool,
    /// The properties that have a default.
    defaulted: Vec<Text>,
}

/// The way to a value, which is spelt out only for an error.
#[derive(Clone, Copy)]
pub enum Path<'a> {
    Root,
    /// A part that is validated on its own, so that it is named in an error's field but not in its message.
    Within(&'a str),
    Field(&'a Path<'a>, &'a str),
    /// An entry of a map, which CEL's errors put in brackets.
    Key(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl std::fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Root | Self::Within(_) => Ok(()),
            Self::Field(Self::Root | Self::Within(_), name) => f.write_str(name),
            Self::Field(parent, name) => write!(f, "{parent}.{name}"),
            Self::Key(parent, key) => write!(f, "{parent}[{key}]"),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}

impl Path<'_> {
    /// As the field of an error.
    pub fn field(&self) -> String {
        match self {
            Self::Root => "<nil>".into(),
            Self::Within(part) => (*part).into(),
            Self::Field(Self::Root, name) => (*name).into(),
            Self::Field(parent, name) => format!("{}.{name}", parent.field()),
            Self::Key(parent, key) => format!("{}[{key}]", parent.field()),
            Self::Index(parent, index) => format!("{}[{index}]", parent.field()),
        }
    }
}

impl Node {
    pub fn root(open_api: &Value) -> Self {
        Self { is_resource: true, ..Self::new(open_api) }
    }

    pub fn new(open_api: &Value) -> Self {
        let mut node = Self::default();
        for (keyword, value) in open_api.as_object().into_iter().flatten() {
            match keyword.as_str() {
                "type" => node.kind = text(value).into(),
                "nullable" => node.nullable = *value == true,
                "default" => node.default = Some(value.clone()),
                "required" => node.required = strings(value),
                "items" => node.items = Some(Box::new(Self::new(value))),
                "additionalProperties" if *value != false => node.additional = Some(Box::new(Self::new(value))),
                "properties" => {
                    let properties = value.as_object().into_iter().flatten();
                    node.properties = properties.map(|(name, property)| (name.clone(), Self::new(property))).collect();
                }
                "not" => node.junctors.push(("not", vec![Self::new(value)])),
                "x-kubernetes-int-or-string" => node.int_or_string = *value == true,
                "x-kubernetes-preserve-unknown-fields" => node.preserves_unknown = *value == true,
                "x-kubernetes-embedded-resource" => node.is_resource = *value == true,
                "x-kubernetes-validations" => node.rules = items(value).iter().map(Rule::new).collect(),
                "x-kubernetes-list-type" if value == "set" => node.list_type = Some(ListType::Set),
                "x-kubernetes-list-map-keys" => node.list_type = Some(ListType::Map(strings(value))),
                limit if LIMITS.contains(&limit) => node.limits[limit] = value.clone(),
                other => {
                    let junctor = ["allOf", "anyOf", "oneOf"].into_iter().find(|junctor| *junctor == other);
                    node.junctors
                        .extend(junctor.map(|junctor| (junctor, items(value).iter().map(Self::new).collect())));
                }
            }
        }
        let defaulted = node.properties.iter().filter(|(_, property)| property.default.is_some());
        node.defaulted = defaulted.map(|(name, _)| name.clone()).collect();
        node.has_rules = !node.rules.is_empty() || node.children().any(|child| child.has_rules);
        node.has_transition_rules =
            node.rules.iter().any(Rule::is_transition) || node.children().any(|child| child.has_transition_rules);
        node
    }

    fn children(&self) -> impl Iterator<Item = &Node> {
        self.properties.values().chain(self.additional.as_deref()).chain(self.items.as_deref())
    }

    pub fn child(&self, key: &str) -> Option<&Node> {
        self.properties.get(key).or(self.additional.as_deref())
    }

    /// What tells an item of a set or of a keyed list from the others.
    pub fn item_key(&self, item: &Value) -> Option<Value> {
        match self.list_type.as_ref()? {
            ListType::Map(keys) => Some(keys.iter().filter_map(|key| Some((key, item.get(key)?.clone()))).collect()),
            _ => Some(item.clone()),
        }
    }

    pub fn is_same_item(&self, one: &Value, other: &Value) -> bool {
        match &self.list_type {
            Some(ListType::Map(keys)) => keys.iter().all(|key| one.get(key) == other.get(key)),
            Some(_) => one == other,
            None => false,
        }
    }

    /// For each item, the one that it was in the old list. Only a keyed list can tell.
    pub fn correlate<'a>(&self, items: &[Value], old: Option<&'a Value>) -> Vec<Option<&'a Value>> {
        let old = old.filter(|_| matches!(self.list_type, Some(ListType::Map(_)))).and_then(Value::as_array);
        let Some(old) = old else { return vec![None; items.len()] };
        if old.len() <= FEW_ITEMS {
            return items.iter().map(|item| old.iter().rfind(|old| self.is_same_item(item, old))).collect();
        }
        let key = |item| self.item_key(item).unwrap_or_default().to_string();
        let by_key: BTreeMap<String, &Value> = old.iter().map(|item| (key(item), item)).collect();
        items.iter().map(|item| by_key.get(&key(item)).copied()).collect()
    }

    /// Drops what the schema does not declare, noting its path, and fills in defaults. Fails only on malformed metadata.
    ///
    /// It skips what the value shares with an earlier state that was `settled`: normalised already.
    pub fn normalise(
        &self,
        value: &mut Value,
        settled: &Value,
        path: &Path<'_>,
        unknown: &mut Vec<String>,
    ) -> Result<(), String> {
        if let Some(default) = self.default.as_ref().filter(|_| value.is_null() && !self.nullable) {
            *value = default.clone();
        }
        if value.is_copy_of(settled) {
            return Ok(());
        }
        match (&mut *value, &self.items) {
            (Value::Object(fields), _) => self.normalise_fields(fields, settled, path, unknown)?,
            (Value::Array(items), Some(node)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    node.normalise(item, &settled[index], &Path::Index(path, index), unknown)?;
                }
            }
            // Go writes 2.0 as 2.
            (Value::Number(number), _) if number.is_f64() => {
                if let Some(whole) = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 9e15) {
                    *value = (whole as i64).into();
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn normalise_fields(
        &self,
        fields: &mut Map,
        settled: &Value,
        path: &Path<'_>,
        unknown: &mut Vec<String>,
    ) -> Result<(), String> {
        if self.preserves_unknown && !self.is_resource && self.children().next().is_none() {
            return Ok(());
        }
        for name in &self.defaulted {
            if !fields.contains_key(name) {
                fields.insert(name.clone(), self.properties[name].default.clone().unwrap_or_default());
            }
        }
        let mut dropped = Vec::new();
        for (key, field) in fields.iter_mut() {
            let (path, settled) = (Path::Field(path, key), &settled[key]);
            if !field.is_null() && field.is_copy_of(settled) {
                continue;
            }
            match (key.as_str(), self.child(key)) {
                ("apiVersion" | "kind", _) if self.is_resource => {}
                ("metadata", _) if self.is_resource => {
                    let found =
                        schema::decode_changes(Schema::object_meta(), field, settled).map_err(|error| error.0)?;
                    unknown.extend(found.iter().map(|rest| format!("{path}.{rest}")));
                }
                (_, Some(node)) if field.is_null() && !node.nullable && node.default.is_none() => {
                    dropped.push(key.clone())
                }
                (_, Some(node)) => node.normalise(field, settled, &path, unknown)?,
                (_, None) if self.preserves_unknown => {}
                (_, None) => {
                    unknown.push(path.to_string());
                    dropped.push(key.clone());
                }
            }
        }
        if !dropped.is_empty() {
            fields.retain(|key, _| dropped.binary_search(key).is_err());
        }
        Ok(())
    }
}

fn strings(list: &Value) -> Vec<String> {
    items(list).iter().map(|item| text(item).into()).collect()
}
