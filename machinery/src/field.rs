//! What is wrong with a field, as the API server and webhooks word it.

use std::fmt::{self, Display};

/// Several messages as one: a single message bare, more in brackets, each only once.
pub fn aggregate<T: Display>(errors: &[T]) -> String {
    let mut seen = std::collections::BTreeSet::new();
    let messages: Vec<String> = errors.iter().map(T::to_string).filter(|text| seen.insert(text.clone())).collect();
    if messages.len() == 1 { messages.concat() } else { format!("[{}]", messages.join(", ")) }
}

/// One cause of a 422.
#[derive(Clone, Debug, PartialEq)]
pub struct FieldError {
    pub reason: &'static str,
    pub field: String,
    /// All that follows the field: `Invalid value: 3: must be even`.
    pub message: String,
}

impl FieldError {
    fn new(reason: &'static str, field: impl Display, head: String, detail: impl Display) -> Self {
        let detail = detail.to_string();
        let message = if detail.is_empty() { head } else { format!("{head}: {detail}") };
        Self { reason, field: field.to_string(), message }
    }

    #[cold]
    pub fn required(field: impl Display, detail: impl Display) -> Self {
        Self::new("FieldValueRequired", field, "Required value".into(), detail)
    }

    #[cold]
    pub fn invalid(field: impl Display, value: impl serde::Serialize, detail: impl Display) -> Self {
        Self::new("FieldValueInvalid", field, format!("Invalid value: {}", shown(value)), detail)
    }

    #[cold]
    pub fn wrong_type(field: impl Display, value: impl serde::Serialize, detail: impl Display) -> Self {
        Self::new("FieldValueTypeInvalid", field, format!("Invalid value: {}", shown(value)), detail)
    }

    #[cold]
    pub fn immutable(field: impl Display, value: impl serde::Serialize) -> Self {
        Self::invalid(field, value, "field is immutable")
    }

    #[cold]
    pub fn forbidden(field: impl Display, detail: impl Display) -> Self {
        Self::new("FieldValueForbidden", field, "Forbidden".into(), detail)
    }

    #[cold]
    pub fn duplicate(field: impl Display, value: impl serde::Serialize) -> Self {
        Self::new("FieldValueDuplicate", field, format!("Duplicate value: {}", shown(value)), "")
    }

    #[cold]
    pub fn not_found(field: impl Display, value: impl serde::Serialize) -> Self {
        Self::new("FieldValueNotFound", field, format!("Not found: {}", shown(value)), "")
    }

    #[cold]
    pub fn unsupported(field: impl Display, value: impl serde::Serialize, supported: &[impl AsRef<str>]) -> Self {
        let quoted: Vec<String> = supported.iter().map(|name| format!("{:?}", name.as_ref())).collect();
        let detail = if quoted.is_empty() { String::new() } else { format!("supported values: {}", quoted.join(", ")) };
        Self::new("FieldValueNotSupported", field, format!("Unsupported value: {}", shown(value)), detail)
    }

    #[cold]
    pub fn too_long(field: impl Display, limit: usize) -> Self {
        let unit = if limit == 1 { "byte" } else { "bytes" };
        Self::new("FieldValueTooLong", field, "Too long".into(), format_args!("may not be more than {limit} {unit}"))
    }

    #[cold]
    pub fn too_many(field: impl Display, count: usize, limit: usize) -> Self {
        let unit = if limit == 1 { "item" } else { "items" };
        let detail = format!("must have at most {limit} {unit}");
        Self::new("FieldValueTooMany", field, format!("Too many: {count}"), detail)
    }
}

impl Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

fn shown(value: impl serde::Serialize) -> String {
    serde_json::to_string(&value).unwrap_or_default()
}
