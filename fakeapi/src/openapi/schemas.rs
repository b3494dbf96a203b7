//! Writes schemas in OpenAPI's form. The built-in ones have no descriptions.

use towtank_machinery::json::{self, Map, Value, json};

use crate::resource::Resource;
use crate::schema::{Field, ListType, Scalar, Schema, Shape, Struct};

#[derive(Default)]
pub struct Components(Map);

impl Components {
    /// Adds the resource's kind and all that it refers to, and gives a reference to it.
    pub fn add_kind(&mut self, resource: &Resource) -> Value {
        let name = match &resource.definition {
            Some(kind) => self.add_custom(resource, &kind.version()["schema"]["openAPIV3Schema"]),
            None => match Schema::builtin(&resource.api_version, &resource.kind).and_then(Schema::as_struct) {
                Some(definition) => self.add_struct(definition),
                None => return json!({"type": "object"}),
            },
        };
        self.0.entry(&name).or_insert(Value::Null)["x-kubernetes-group-version-kind"] =
            json!([group_version_kind(resource)]);
        reference(&name)
    }

    pub fn into_value(self) -> Value {
        self.0.into()
    }

    fn add_custom(&mut self, resource: &Resource, declared: &Value) -> String {
        let domain: Vec<&str> = resource.group.rsplit('.').collect();
        let name = format!("{}.{}.{}", domain.join("."), resource.version, resource.kind);
        let mut schema = declared.clone();
        let properties = json::object_at(&mut schema, &["properties"]);
        properties.extend(["apiVersion", "kind"].map(|field| (field.into(), json!({"type": "string"}))));
        properties.insert("metadata".into(), json!({"allOf": [self.describe(Schema::object_meta())]}));
        self.0.insert(name.as_str().into(), schema);
        name
    }

    fn add_struct(&mut self, definition: &Struct) -> String {
        let home = match definition.name.split('.').next() {
            Some("meta") => "apimachinery.pkg.apis",
            Some("apiextensions") => "apiextensions-apiserver.pkg.apis",
            Some("apiregistration") => "kube-aggregator.pkg.apis",
            _ => "api",
        };
        let name = format!("io.k8s.{home}.{}", definition.name);
        if self.0.contains_key(&name) {
            return name;
        }
        // A type may contain itself, so its name is taken first.
        self.0.insert(name.as_str().into(), Value::Null);
        let mut schema = json!({"type": "object"});
        schema["properties"] =
            definition.fields.iter().map(|field| (field.name.clone(), self.property(field))).collect();
        let required: Vec<&str> =
            definition.fields.iter().filter(|field| field.required).map(|field| field.name.as_str()).collect();
        if !required.is_empty() {
            schema["required"] = required.into();
        }
        if definition.atomic {
            schema["x-kubernetes-map-type"] = "atomic".into();
        }
        self.0.insert(name.as_str().into(), schema);
        name
    }

    fn property(&mut self, field: &Field) -> Value {
        let schema = &field.schema;
        let mut property = self.describe(schema);
        if property.get("$ref").is_some() {
            property = json!({"allOf": [property]});
        }
        let (list_type, keys) = match (schema.shape(), schema.list_type()) {
            (Shape::List(_), ListType::Atomic) => (Some("atomic"), None),
            (_, ListType::Atomic) => (None, None),
            (_, ListType::Set) => (Some("set"), None),
            (_, ListType::Map(keys)) => (Some("map"), Some(keys.clone())),
        };
        let strategies = [
            ("merge", schema.patch_merges()),
            ("retainKeys", schema.patch_retains_keys()),
            ("replace", schema.patch_replaces()),
        ];
        let strategy =
            strategies.iter().filter(|(_, applies)| *applies).map(|(name, _)| *name).collect::<Vec<_>>().join(",");
        let facts: [(&str, Value); 7] = [
            ("default", schema.default_value().cloned().into()),
            ("enum", Some(field.allowed.clone()).filter(|allowed| !allowed.is_empty()).into()),
            ("x-kubernetes-list-type", list_type.into()),
            ("x-kubernetes-list-map-keys", keys.into()),
            ("x-kubernetes-map-type", schema.is_atomic_map().then_some("atomic").into()),
            ("x-kubernetes-patch-merge-key", schema.merge_key().into()),
            ("x-kubernetes-patch-strategy", Some(strategy).filter(|strategy| !strategy.is_empty()).into()),
        ];
        for (key, fact) in facts.into_iter().filter(|(_, fact)| !fact.is_null()) {
            property[key] = fact;
        }
        property
    }

    fn describe(&mut self, schema: &Schema) -> Value {
        match schema.shape() {
            Shape::Scalar(scalar) => self.scalar(*scalar),
            Shape::List(items) => json!({"type": "array", "items": self.describe(items)}),
            Shape::Map(values) => json!({"type": "object", "additionalProperties": self.describe(values)}),
            _ => schema
                .as_struct()
                .map_or_else(|| json!({"type": "object"}), |definition| reference(&self.add_struct(definition))),
        }
    }

    fn scalar(&mut self, scalar: Scalar) -> Value {
        let either = |other| json!({"oneOf": [{"type": "string"}, {"type": other}]});
        let (name, schema) = match scalar {
            Scalar::String => return json!({"type": "string"}),
            Scalar::Bool => return json!({"type": "boolean"}),
            Scalar::Int32 => return json!({"type": "integer", "format": "int32"}),
            Scalar::Int64 => return json!({"type": "integer", "format": "int64"}),
            Scalar::Float => return json!({"type": "number", "format": "double"}),
            Scalar::Bytes => return json!({"type": "string", "format": "byte"}),
            Scalar::Quantity => ("api.resource.Quantity", either("number")),
            Scalar::IntOrString => ("util.intstr.IntOrString", either("integer")),
            Scalar::Time => ("apis.meta.v1.Time", json!({"type": "string", "format": "date-time"})),
            Scalar::MicroTime => ("apis.meta.v1.MicroTime", json!({"type": "string", "format": "date-time"})),
        };
        let name = format!("io.k8s.apimachinery.pkg.{name}");
        self.0.entry(&name).or_insert(schema);
        reference(&name)
    }
}

pub fn group_version_kind(resource: &Resource) -> Value {
    json!({"group": resource.group, "version": resource.version, "kind": resource.kind})
}

fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}
