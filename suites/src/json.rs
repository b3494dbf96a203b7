//! The suites read the product's replies with `serde_json`, so that they do not rest on the product's own JSON.

pub use json_patch::merge;
use serde_json::Value;

/// The items of a list; anything else has none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a string; anything else is empty.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
