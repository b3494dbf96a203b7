//! Makes values of Rust's plain types, and compares them with those.

use std::borrow::Cow;

use super::{List, Map, Number, Text, Value};

macro_rules! conversions {
    ($variant:ident: $($plain:ty),*) => {$(
        impl From<$plain> for Value {
            #[inline]
            fn from(plain: $plain) -> Self {
                Self::$variant(plain.into())
            }
        }
    )*};
}

conversions!(Bool: bool);
conversions!(Number: Number, u8, u16, u32, u64, usize, i32, i64);
conversions!(String: Text, &str, String, Cow<'_, str>);
conversions!(Array: List);
conversions!(Object: Map);

/// JSON has no infinity, so that is null.
impl From<f64> for Value {
    fn from(float: f64) -> Self {
        Number::from_f64(float).into()
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(option: Option<T>) -> Self {
        option.map_or(Self::Null, Into::into)
    }
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Self {
        Self::from_iter(items)
    }
}

impl<T: Into<Value> + Clone> From<&[T]> for Value {
    fn from(items: &[T]) -> Self {
        items.iter().cloned().collect()
    }
}

impl<T: Into<Value>, const N: usize> From<[T; N]> for Value {
    fn from(items: [T; N]) -> Self {
        Self::from_iter(items)
    }
}

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }
}

impl<K: AsRef<str>, V: Into<Value>> FromIterator<(K, V)> for Value {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(fields: I) -> Self {
        Self::Object(fields.into_iter().map(|(key, value)| (Text::new(key), value.into())).collect())
    }
}

/// The public API speaks `serde_json`.
impl From<serde_json::Value> for Value {
    fn from(foreign: serde_json::Value) -> Self {
        match foreign {
            serde_json::Value::Null => Self::Null,
            serde_json::Value::Bool(flag) => flag.into(),
            serde_json::Value::Number(number) => number.into(),
            serde_json::Value::String(text) => text.into(),
            serde_json::Value::Array(items) => items.into(),
            serde_json::Value::Object(fields) => fields.into_iter().collect(),
        }
    }
}

impl From<&Value> for serde_json::Value {
    fn from(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(flag) => Self::Bool(*flag),
            Value::Number(number) => Self::Number(number.clone()),
            Value::String(text) => text.as_str().into(),
            Value::Array(items) => items.iter().collect(),
            Value::Object(fields) => fields.iter().map(|(key, field)| (key.as_str(), field)).collect(),
        }
    }
}

/// Anything goes.
impl schemars::JsonSchema for Value {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "AnyValue".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        true.into()
    }
}

macro_rules! comparisons {
    ($($plain:ty: |$value:ident, $other:ident| $equal:expr;)*) => {$(
        impl PartialEq<$plain> for Value {
            #[inline]
            fn eq(&self, $other: &$plain) -> bool {
                let $value = self;
                $equal
            }
        }
    )*};
}

comparisons! {
    str: |value, text| value.as_str() == Some(text);
    &str: |value, text| value.as_str() == Some(text);
    String: |value, text| value.as_str() == Some(text);
    Text: |value, text| value.as_str() == Some(text);
    bool: |value, flag| value.as_bool() == Some(*flag);
    i32: |value, number| value.as_i64() == Some((*number).into());
    i64: |value, number| value.as_i64() == Some(*number);
    u64: |value, number| value.as_u64() == Some(*number);
}
