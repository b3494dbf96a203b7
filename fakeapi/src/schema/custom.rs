//! Reads the merge facts of a custom kind from its OpenAPI schema.

use towtank_machinery::json::{Value, items, text};

use super::{Field, ListType, Scalar, Schema, Shape, Struct};

pub fn resource(open_api: &Value) -> Schema {
    let mut fields = properties(open_api);
    fields.retain(|field| !matches!(field.name.as_str(), "apiVersion" | "kind" | "metadata"));
    fields.push(Field::new("apiVersion", Schema::of(Shape::Scalar(Scalar::String))));
    fields.push(Field::new("kind", Schema::of(Shape::Scalar(Scalar::String))));
    fields.push(Field::new("metadata", Schema::object_meta().clone()));
    Schema::of(structure(fields))
}

fn node(open_api: &Value) -> Schema {
    let mut schema = if open_api["x-kubernetes-embedded-resource"] == true {
        resource(open_api)
    } else {
        Schema::of(shape(open_api))
    };
    schema.list_type = match text(&open_api["x-kubernetes-list-type"]) {
        "set" => ListType::Set,
        "map" => {
            ListType::Map(items(&open_api["x-kubernetes-list-map-keys"]).iter().map(|key| text(key).into()).collect())
        }
        _ => ListType::Atomic,
    };
    schema.atomic = open_api["x-kubernetes-map-type"].as_str().map(|map_type| map_type == "atomic");
    schema.default = open_api.get("default").cloned();
    schema
}

fn shape(open_api: &Value) -> Shape {
    match text(&open_api["type"]) {
        "object" if open_api["additionalProperties"].is_object() => {
            Shape::Map(Box::new(node(&open_api["additionalProperties"])))
        }
        "object" if open_api["properties"].is_object() => structure(properties(open_api)),
        "array" => Shape::List(Box::new(node(&open_api["items"]))),
        "string" => Shape::Scalar(Scalar::String),
        "boolean" => Shape::Scalar(Scalar::Bool),
        "integer" => Shape::Scalar(Scalar::Int64),
        "number" => Shape::Scalar(Scalar::Float),
        _ if open_api["x-kubernetes-int-or-string"] == true => Shape::Scalar(Scalar::IntOrString),
        _ => Shape::Any,
    }
}

fn properties(open_api: &Value) -> Vec<Field> {
    let properties = open_api["properties"].as_object().into_iter().flatten();
    properties.map(|(name, property)| Field::new(name, node(property))).collect()
}

fn structure(mut fields: Vec<Field>) -> Shape {
    fields.sort_by(|a, b| a.name.cmp(&b.name));
    Shape::Struct(Box::new(Struct::of(fields)))
}
