//! A pod template, kept whole so that it can be copied, and read only when needed.

use std::{
    borrow::Cow,
    sync::{Arc, OnceLock},
};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, value::RawValue};

use super::PodSpec;
use crate::{Labels, Meta, json};

/// Cheap to clone. It cannot be read inside `#[serde(flatten)]` or an untagged enum.
#[derive(Clone, Debug)]
pub struct PodTemplate(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    json: Box<RawValue>,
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
        Self::from_raw(serde_json::value::to_raw_value(template).expect("a JSON value has only string keys"))
    }

    fn from_raw(json: Box<RawValue>) -> Self {
        Self(Arc::new(Inner { json, view: OnceLock::new() }))
    }

    pub fn to_json(&self) -> Value {
        json::parse(self.0.json.get().as_bytes()).unwrap_or_default()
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
        self.0
            .view
            .get_or_init(|| serde_json::from_slice(self.0.json.get().as_bytes()).map_err(|error| error.to_string()))
    }
}

impl Default for PodTemplate {
    fn default() -> Self {
        Self::from_json(&serde_json::json!({}))
    }
}

impl PartialEq for PodTemplate {
    fn eq(&self, other: &Self) -> bool {
        self.0.json.get() == other.0.json.get() || self.to_json() == other.to_json()
    }
}

impl Serialize for PodTemplate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.json.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for PodTemplate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Box::deserialize(deserializer).map(Self::from_raw)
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
