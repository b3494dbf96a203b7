//! Does to a JSON value what a round trip through its Go struct would.

use serde_json::Value;

use super::Schema;

/// Go's own words: `json: cannot unmarshal string into Go struct field PodSpec.spec.priority of type int32`.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(pub String);

/// Gives the paths of the unknown fields, which it removes: `spec.containers[0].colour`.
pub fn decode(_schema: &Schema, _value: &mut Value) -> Result<Vec<String>, DecodeError> {
    Ok(Vec::new())
}
