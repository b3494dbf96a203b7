//! Checks that a CRD's schema is structural, and that its defaults, patterns and rules can work.

use towtank_machinery::json::{Value, items, text};

use super::structure::{Node, Path};
use super::{rules, values};
use crate::error::FieldError;

const TYPES: [&str; 6] = ["array", "boolean", "integer", "number", "object", "string"];
const LIST_TYPE: &str = "x-kubernetes-list-type";
const LIST_KEYS: &str = "x-kubernetes-list-map-keys";

pub fn validate(schema: &Value, root: &Node, field: &str, errors: &mut Vec<FieldError>) {
    if !matches!(root.kind.as_str(), "" | "object") {
        errors.push(FieldError::invalid(format!("{field}.type"), &root.kind, "must be object at the root"));
    }
    if root.nullable {
        errors.push(FieldError::forbidden(format!("{field}.nullable"), "nullable cannot be true at the root"));
    }
    if root.additional.is_some() {
        errors.push(FieldError::forbidden(format!("{field}.additionalProperties"), "must not be used at the root"));
    }
    let mut metadata = root.properties.get("metadata").into_iter().flat_map(|metadata| metadata.properties.keys());
    if metadata.any(|key| key != "name" && key != "generateName") {
        let why = "must not specify anything other than name and generateName, but metadata is implicitly specified";
        errors.push(FieldError::forbidden(format!("{field}.properties[metadata]"), why));
    }
    Place { schema, node: root, field, role: "at the root", correlatable: true }.validate(errors);
}

struct Place<'a> {
    schema: &'a Value,
    node: &'a Node,
    field: &'a str,
    /// Ends the sentence `must not be empty …`.
    role: &'static str,
    /// Whether a value here can be paired with its old one.
    correlatable: bool,
}

impl Place<'_> {
    fn at(&self, keyword: &str) -> String {
        format!("{}.{keyword}", self.field)
    }

    fn validate(&self, errors: &mut Vec<FieldError>) {
        let Self { schema, node, correlatable, .. } = *self;
        let known = errors.len();
        self.keywords(errors);
        self.list(errors);
        let role = "for specified object fields";
        for (name, node) in &node.properties {
            let field = &self.at(&format!("properties[{name}]"));
            Place { schema: &schema["properties"][name], node, field, role, correlatable }.validate(errors);
        }
        if let Some(node) = node.additional.as_ref().filter(|_| schema["additionalProperties"].is_object()) {
            let field = &self.at("additionalProperties");
            Place { schema: &schema["additionalProperties"], node, field, role, correlatable }.validate(errors);
        }
        if let Some(node) = &node.items {
            let (field, correlatable) = (&self.at("items"), correlatable && schema[LIST_TYPE] == "map");
            Place { schema: &schema["items"], node, field, role: "for specified array items", correlatable }
                .validate(errors);
        }
        if errors.len() == known {
            self.rules(errors);
            self.default(errors);
        }
    }

    fn keywords(&self, errors: &mut Vec<FieldError>) {
        let Self { schema, node, .. } = *self;
        if node.kind.is_empty() && !node.int_or_string && !node.preserves_unknown {
            errors.push(FieldError::required(self.at("type"), format!("must not be empty {}", self.role)));
        } else if !node.kind.is_empty() && !TYPES.contains(&node.kind.as_str()) {
            errors.push(FieldError::unsupported(self.at("type"), &node.kind, &TYPES));
        }
        if node.kind == "array" && node.items.is_none() {
            errors.push(FieldError::required(self.at("items"), "must be specified"));
        }
        for keyword in ["$ref", "id", "additionalItems", "patternProperties", "definitions", "dependencies"] {
            if schema.get(keyword).is_some() {
                errors.push(FieldError::forbidden(self.at(keyword), format!("{keyword} is not supported")));
            }
        }
        if schema["uniqueItems"] == true {
            let why = "uniqueItems cannot be set to true since the runtime complexity becomes quadratic";
            errors.push(FieldError::forbidden(self.at("uniqueItems"), why));
        }
        if !node.properties.is_empty()
            && schema.get("additionalProperties").is_some_and(|additional| *additional != true)
        {
            let why = "additionalProperties and properties are mutual exclusive";
            errors.push(FieldError::forbidden(self.at("additionalProperties"), why));
        }
        let preserve = "x-kubernetes-preserve-unknown-fields";
        if schema[preserve] == false {
            errors.push(FieldError::invalid(self.at(preserve), false, "must be true or undefined"));
        }
        if let Some(source) = schema["pattern"].as_str()
            && let Err(why) = values::pattern(source)
        {
            errors.push(FieldError::invalid(
                self.at("pattern"),
                source,
                format!("must be a valid regular expression, but isn't: {why}"),
            ));
        }
        for (junctor, branches) in node.junctors.iter().filter(|_| !node.int_or_string) {
            for (index, _) in branches.iter().enumerate().filter(|(_, branch)| !branch.kind.is_empty()) {
                let branch = if *junctor == "not" { "not".into() } else { format!("{junctor}[{index}]") };
                errors
                    .push(FieldError::forbidden(self.at(&format!("{branch}.type")), "must be empty to be structural"));
            }
        }
    }

    fn list(&self, errors: &mut Vec<FieldError>) {
        let (list_type, keys) = (text(&self.schema[LIST_TYPE]), items(&self.schema[LIST_KEYS]));
        match list_type {
            "map" if keys.is_empty() => {
                errors
                    .push(FieldError::required(self.at(LIST_KEYS), format!("must not be empty if {LIST_TYPE} is map")));
            }
            "" if !keys.is_empty() => {
                errors
                    .push(FieldError::required(self.at(LIST_TYPE), format!("must be map if {LIST_KEYS} is non-empty")));
            }
            "" | "map" | "set" | "atomic" => {}
            _ => errors.push(FieldError::unsupported(self.at(LIST_TYPE), list_type, &["atomic", "set", "map"])),
        }
        if !list_type.is_empty() && self.node.kind != "array" {
            errors.push(FieldError::invalid(
                self.at("type"),
                &self.node.kind,
                format!("must be array if {LIST_TYPE} is specified"),
            ));
        }
        let Some(item) = &self.node.items else { return };
        let map_type = &self.schema["items"]["x-kubernetes-map-type"];
        if list_type == "set" && item.kind == "object" && map_type != "atomic" {
            let why = format!("must be atomic as item of a list with {LIST_TYPE}=set");
            errors.push(FieldError::invalid(self.at("items.x-kubernetes-map-type"), map_type, why));
        }
        for key in keys.iter().map(text) {
            match item.properties.get(key) {
                None => errors.push(FieldError::invalid(
                    self.at(LIST_KEYS),
                    keys,
                    "entries must all be names of item properties",
                )),
                Some(property) if property.default.is_none() && !item.required.iter().any(|name| name == key) => {
                    let why =
                        format!("this property is in {LIST_KEYS}, so it must have a default or be a required property");
                    errors.push(FieldError::required(self.at(&format!("items.properties[{key}].default")), why));
                }
                Some(_) => {}
            }
        }
    }

    fn rules(&self, errors: &mut Vec<FieldError>) {
        for (index, rule) in items(&self.schema["x-kubernetes-validations"]).iter().enumerate() {
            let at = |key: &str| self.at(&format!("x-kubernetes-validations[{index}].{key}"));
            let source = text(&rule["rule"]);
            if source.trim().is_empty() {
                errors.push(FieldError::required(at("rule"), "rule is not specified"));
            } else if let Some(why) = rules::compile_error(self.node, source) {
                errors.push(FieldError::invalid(at("rule"), rule, format!("compilation failed: {why}")));
            } else if source.contains("oldSelf") && !self.correlatable {
                let why = "oldSelf cannot be used on the uncorrelatable portion of the schema";
                errors.push(FieldError::invalid(at("rule"), source, why));
            }
            if let Some(why) =
                rule["messageExpression"].as_str().and_then(|source| rules::compile_error(self.node, source))
            {
                errors.push(FieldError::invalid(
                    at("messageExpression"),
                    rule,
                    format!("messageExpression compilation failed: {why}"),
                ));
            }
            let reasons = ["FieldValueDuplicate", "FieldValueForbidden", "FieldValueInvalid", "FieldValueRequired"];
            if rule["reason"].as_str().is_some_and(|reason| !reasons.contains(&reason)) {
                errors.push(FieldError::unsupported(at("reason"), &rule["reason"], &reasons));
            }
        }
    }

    fn default(&self, errors: &mut Vec<FieldError>) {
        let Some(default) = &self.node.default else { return };
        let (field, mut unknown) = (self.at("default"), Vec::new());
        let path = Path::Within(&field);
        if self.node.normalise(&mut default.clone(), &Value::Null, &path, &mut unknown).is_err() || !unknown.is_empty()
        {
            errors.push(FieldError::invalid(&field, default, "must not have unknown fields"));
        }
        values::validate(self.node, default, None, &path, errors);
    }
}
