//! A pod template, kept whole so that it can be copied, and read only when needed.

use std::{
    borrow::Cow,
    sync::{Arc, OnceLock},
};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::PodSpec;
use crate::{
    Labels, Meta,
    json::{Value, json},
};

/// Cheap to clone.
#[derive(Clone, Debug)]
pub struct PodTemplate(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    json: Value,
    view: OnceLock<Result<TemplateView, String>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct TemplateView {
    metadata: Meta,
    spec: PodSpec,
}

impl PodTemplate {
    pub fn from_json(template: &Value) -> Self {
        Self(Arc::new(Inner { json: template.clone(), view: OnceLock::new() }))
    }

    pub fn to_json(&self) -> Value {
        self.0.json.clone()
    }

    pub fn spec(&self) -> &PodSpec {
        &self.view().spec
    }

    pub fn labels(&self) -> &Labels {
        &self.view().metadata.labels
    }

    pub fn annotations(&self) -> &Labels {
        &self.view().metadata.annotations
    }

    /// Why it cannot be read, and so reads as empty. Only a custom resource can hold such a template.
    pub fn defect(&self) -> Option<&str> {
        self.read().as_ref().err().map(String::as_str)
    }

    fn view(&self) -> &TemplateView {
        static EMPTY: OnceLock<TemplateView> = OnceLock::new();
        self.read().as_ref().unwrap_or_else(|_| EMPTY.get_or_init(TemplateView::default))
    }

    fn read(&self) -> &Result<TemplateView, String> {
        self.0.view.get_or_init(|| TemplateView::deserialize(&self.0.json).map_err(|error| error.to_string()))
    }
}

impl Default for PodTemplate {
    fn default() -> Self {
        Self::from_json(&json!({}))
    }
}

impl PartialEq for PodTemplate {
    fn eq(&self, other: &Self) -> bool {
        self.0.json == other.0.json
    }
}

impl Serialize for PodTemplate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.json.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for PodTemplate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer).map(|json| Self::from_json(&json))
    }
}

impl JsonSchema for PodTemplate {
    fn schema_name() -> Cow<'static, str> {
        "PodTemplate".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
    }
}
