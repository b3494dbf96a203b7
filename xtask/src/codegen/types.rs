//! Joins the server's OpenAPI schemas with its Go struct tags.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;

use serde_json::Value;

use super::go_types::{Kind, Program, Type};
use super::server::Server;
use super::{items, joined, prefix, text};
use crate::Result;

/// Structs whose JSON is not that of their fields.
const SPECIAL: [(&str, &str); 10] = [
    ("Quantity", "Quantity"),
    ("IntOrString", "IntOrString"),
    ("Time", "Time"),
    ("MicroTime", "MicroTime"),
    ("FieldsV1", "any"),
    ("RawExtension", "any"),
    ("JSON", "any"),
    ("JSONSchemaPropsOrArray", "any"),
    ("JSONSchemaPropsOrBool", "any"),
    ("JSONSchemaPropsOrStringArray", "any"),
];

pub fn table(server: &Server, api_versions: &[String]) -> Result<String> {
    let program = Program::parse(fs::read(crate::find_program("kube-apiserver")?)?)?;
    let mut schemas = BTreeMap::new();
    for api_version in api_versions {
        let mut document = server.get(&format!("/openapi/v3/{}", prefix(api_version)))?;
        if let Value::Object(found) = document["components"]["schemas"].take() {
            schemas.extend(found);
        }
    }
    let mut paragraphs = BTreeMap::new();
    for (full_name, structure) in &program.structs {
        let Some(schema) = schemas.remove(&open_api_name(full_name)) else { continue };
        if special(full_name).is_none() {
            let mut lines = Vec::new();
            describe_fields(&program, *structure, &schema, "", &mut lines)?;
            lines.sort();
            let atomic = if schema["x-kubernetes-map-type"] == "atomic" { " atomic" } else { "" };
            paragraphs.insert(short_name(full_name), format!("{atomic}\n{}", lines.concat()));
        }
    }
    // A struct without fields has no descriptor that can be found.
    for (name, schema) in schemas {
        if schema["properties"].is_object() {
            return Err(format!("kube-apiserver's binary has no struct for {name}").into());
        }
        paragraphs.insert(short_name(&name), "\n".to_owned());
    }
    let mut table =
        String::from("# A paragraph for each type, a line for each field: name, protobuf numbers, type, marks.\n");
    for (name, paragraph) in paragraphs {
        write!(table, "\n{name}{paragraph}")?;
    }
    Ok(table)
}

/// `outer` holds the protobuf numbers of the embedded structs that lead here.
fn describe_fields(
    program: &Program,
    structure: Type,
    schema: &Value,
    outer: &str,
    lines: &mut Vec<String>,
) -> Result<()> {
    for (tags, field_type) in program.fields(structure) {
        let json = tag(tags, "json");
        let number = tag(tags, "protobuf").get(1).copied();
        let numbers = number.map_or_else(|| "-".to_owned(), |number| format!("{outer}{number}"));
        match json[0] {
            "-" => continue,
            // TypeMeta is embedded without a number: the envelope carries it.
            "" if number.is_none() || outer == "-" => describe_fields(program, field_type, schema, "-", lines)?,
            "" => describe_fields(program, field_type, schema, &format!("{numbers}."), lines)?,
            name => {
                let numbers = if outer == "-" { "-" } else { &numbers };
                let mut line = format!("  {name} {numbers} {}", type_name(program, field_type)?);
                for mark in go_marks(program, field_type, &json).into_iter().chain(open_api_marks(schema, name)) {
                    write!(line, " {mark}")?;
                }
                lines.push(line + "\n");
            }
        }
    }
    Ok(())
}

fn go_marks(program: &Program, field_type: Type, json: &[&str]) -> Vec<String> {
    let mut marks = Vec::new();
    let kind = program.kind(field_type);
    // `omitempty` does nothing for a struct.
    if json.contains(&"omitzero") || json.contains(&"omitempty") && !matches!(kind, Kind::Struct) {
        marks.push("omit".to_owned());
    }
    let mut target = field_type;
    if let Kind::Pointer(element) = kind {
        marks.push("pointer".to_owned());
        target = element;
    }
    if !matches!(program.kind(target), Kind::Struct) {
        marks.extend(program.name(target).map(|name| format!("go={name}")));
    }
    marks
}

fn open_api_marks(schema: &Value, name: &str) -> Vec<String> {
    let property = &schema["properties"][name];
    let mut marks = Vec::new();
    if items(&schema["required"]).contains(&name.into()) {
        marks.push("required".to_owned());
    }
    match text(&property["x-kubernetes-list-type"]) {
        "set" => marks.push("set".to_owned()),
        "map" => marks.push(format!("keys={}", joined(&property["x-kubernetes-list-map-keys"], ","))),
        _ => {}
    }
    marks.extend(property["x-kubernetes-map-type"].as_str().map(str::to_owned));
    for strategy in text(&property["x-kubernetes-patch-strategy"]).split([',', '|']).filter(|word| !word.is_empty()) {
        marks.push(match (strategy, property["x-kubernetes-patch-merge-key"].as_str()) {
            ("merge", Some(key)) => format!("merge={key}"),
            _ => strategy.to_owned(),
        });
    }
    if let Some(default) = property.get("default").filter(|default| !default.is_object()) {
        marks.push(format!("default={default}"));
    }
    if property["enum"].is_array() {
        marks.push(format!("enum={}", joined(&property["enum"], "|")));
    }
    marks
}

fn type_name(program: &Program, of: Type) -> Result<String> {
    Ok(match program.kind(of) {
        Kind::Scalar(name) => name.to_owned(),
        Kind::Pointer(element) => type_name(program, element)?,
        Kind::Slice(element) if matches!(program.kind(element), Kind::Scalar("uint8")) => "bytes".to_owned(),
        Kind::Slice(element) => format!("[]{}", type_name(program, element)?),
        Kind::Map(element) => format!("{{}}{}", type_name(program, element)?),
        Kind::Struct => {
            let name = program.full_name(of);
            special(&name).map_or_else(|| short_name(&name), str::to_owned)
        }
        Kind::Other => return Err(format!("codegen does not know the Go type {:?}", program.name(of)).into()),
    })
}

fn special(full_name: &str) -> Option<&'static str> {
    let name = full_name.rsplit('.').next()?;
    SPECIAL.iter().find(|(special, _)| *special == name).map(|(_, written)| *written)
}

/// The comma-separated parts of one key of a struct tag; at least one.
fn tag<'a>(tags: &'a str, key: &str) -> Vec<&'a str> {
    let value = tags.split_once(&format!("{key}:\"")).and_then(|(_, rest)| rest.split('"').next());
    value.unwrap_or_default().split(',').collect()
}

/// `k8s.io/api/core/v1.Pod` is `io.k8s.api.core.v1.Pod`.
fn open_api_name(full_name: &str) -> String {
    full_name.replacen("k8s.io/", "io.k8s.", 1).replace('/', ".")
}

/// `core.v1.Pod`.
fn short_name(name: &str) -> String {
    let parts: Vec<_> = name.split(['/', '.']).collect();
    parts[parts.len().saturating_sub(3)..].join(".")
}
