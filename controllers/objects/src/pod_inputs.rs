//! What a pod takes from Secrets and ConfigMaps, and its probes.

use serde::Deserialize;

/// One of a container's `env`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EnvVar {
    pub value_from: Option<Box<EnvVarSource>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EnvVarSource {
    pub config_map_key_ref: Option<DataSource>,
    pub secret_key_ref: Option<DataSource>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EnvFromSource {
    pub config_map_ref: Option<DataSource>,
    pub secret_ref: Option<DataSource>,
}

/// A Secret or a ConfigMap, as a variable or a volume names it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DataSource {
    #[serde(alias = "secretName")]
    pub name: String,
    /// A variable's one key.
    pub key: Option<String>,
    /// The keys that a volume picks.
    pub items: Vec<KeyToPath>,
    pub optional: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct KeyToPath {
    pub key: String,
}

/// Only its timing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Probe {
    pub initial_delay_seconds: i32,
    pub period_seconds: i32,
    pub success_threshold: i32,
}
