//! The built-in types, read from the table that `cargo xtask codegen` writes. A type is parsed when first reached.
//!
//! The table has a paragraph for each type, sorted by name. Its first line is the name and the type's own marks; each
//! further line is a field: name, protobuf numbers, type, marks.

use std::sync::{LazyLock, OnceLock};

use super::{Field, ListType, Scalar, Schema, Shape, Struct};

const TABLE: &str = include_str!("../../generated/types.txt");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TypeId(usize);

struct Entry {
    name: &'static str,
    marks: &'static str,
    fields: &'static str,
    schema: Schema,
    definition: OnceLock<Struct>,
}

static ENTRIES: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    let mut entries = Vec::new();
    let mut starts = memchr::memmem::find_iter(TABLE.as_bytes(), b"\n\n").map(|at| at + 2).peekable();
    while let Some(start) = starts.next() {
        let paragraph = &TABLE[start..starts.peek().map_or(TABLE.len(), |next| next - 1)];
        let (head, fields) = paragraph.split_once('\n').unwrap_or((paragraph, ""));
        let (name, marks) = head.split_once(' ').unwrap_or((head, ""));
        let schema = Schema::of(Shape::Named(TypeId(entries.len())));
        entries.push(Entry { name, marks, fields, schema, definition: OnceLock::new() });
    }
    entries
});

pub fn named(name: &str) -> Option<&'static Schema> {
    ENTRIES.binary_search_by(|entry| entry.name.cmp(name)).ok().map(|index| &ENTRIES[index].schema)
}

pub fn kind(api_version: &str, kind: &str) -> Option<&'static Schema> {
    let (group, version) = api_version.split_once('/').unwrap_or(("core", api_version));
    let package = match group {
        "flowcontrol.apiserver.k8s.io" => "flowcontrol",
        "rbac.authorization.k8s.io" => "rbac",
        _ if group.contains('.') => group.strip_suffix(".k8s.io").filter(|short| !short.contains('.'))?,
        _ => group,
    };
    named(&[package, version, kind].join("."))
}

impl TypeId {
    pub fn definition(self) -> &'static Struct {
        let entry = &ENTRIES[self.0];
        entry.definition.get_or_init(|| {
            let fields: Vec<Field> = entry.fields.lines().map(field).collect();
            let always = (0..fields.len()).filter(|index| fields[*index].is_always_written()).collect();
            Struct { name: entry.name, atomic: entry.marks == "atomic", always, ..Struct::of(fields) }
        })
    }
}

fn field(line: &'static str) -> Field {
    let mut words = line.split_whitespace();
    let [name, numbers, type_name] = std::array::from_fn(|_| words.next().unwrap_or_default());
    let mut field = Field::new(name, schema(type_name));
    field.numbers = numbers.split('.').filter_map(|number| number.parse().ok()).collect();
    for mark in words {
        let schema = &mut field.schema;
        match mark.split_once('=').unwrap_or((mark, "")) {
            ("required", _) => field.required = true,
            ("pointer", _) => field.pointer = true,
            ("omit", _) => field.omit_empty = true,
            ("go", name) => field.go_type = name,
            ("enum", values) => field.allowed = values.split('|').collect(),
            ("set", _) => schema.list_type = ListType::Set,
            ("keys", keys) => schema.list_type = ListType::Map(keys.split(',').map(str::to_owned).collect()),
            ("atomic", _) => schema.atomic = Some(true),
            ("granular", _) => schema.atomic = Some(false),
            ("merge", key) => (schema.merges, schema.merge_key) = (true, (!key.is_empty()).then(|| key.to_owned())),
            ("retainKeys", _) => schema.retains_keys = true,
            ("replace", _) => schema.replaces = true,
            ("default", json) => schema.default = serde_json::from_str(json).ok(),
            _ => unreachable!("the table has an unknown mark in {line:?}"),
        }
    }
    field
}

fn schema(type_name: &str) -> Schema {
    if let Some(items) = type_name.strip_prefix("[]") {
        return Schema::of(Shape::List(Box::new(schema(items))));
    }
    if let Some(values) = type_name.strip_prefix("{}") {
        return Schema::of(Shape::Map(Box::new(schema(values))));
    }
    Schema::of(Shape::Scalar(match type_name {
        "any" => return Schema::of(Shape::Any),
        "string" => Scalar::String,
        "bool" => Scalar::Bool,
        "int32" => Scalar::Int32,
        "int64" => Scalar::Int64,
        "float64" => Scalar::Float,
        "bytes" => Scalar::Bytes,
        "Quantity" => Scalar::Quantity,
        "IntOrString" => Scalar::IntOrString,
        "Time" => Scalar::Time,
        "MicroTime" => Scalar::MicroTime,
        _ => return named(type_name).expect("the table defines every type that it names").clone(),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_whole_table_parses_and_is_sorted_for_searching() {
        assert!(ENTRIES.len() > 500);
        assert!(ENTRIES.is_sorted_by_key(|entry| entry.name));
        for index in 0..ENTRIES.len() {
            let definition = TypeId(index).definition();
            assert!(definition.fields.is_sorted_by_key(|field| field.name.clone()), "{}", definition.name);
        }
    }

    #[test]
    fn ports_patch_by_one_key_but_apply_by_two() {
        let ports = kind("v1", "Pod").unwrap().child("spec").child("containers").items().child("ports");
        assert_eq!(ports.merge_key(), Some("containerPort"));
        assert_eq!(ports.list_type(), &ListType::Map(vec!["containerPort".into(), "protocol".into()]));
    }

    #[test]
    fn a_custom_group_never_gets_a_built_in_schema() {
        assert!(kind("apps/v1", "Deployment").is_some());
        assert!(kind("apps.example.com/v1", "Deployment").is_none());
    }
}
