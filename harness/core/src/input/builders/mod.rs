//! Builders for what is otherwise written in YAML.
//!
//! Each only collects the keys of that YAML, which the same reader then checks, so both ways have the same errors.

mod faults;
mod pod_run;
mod pool;

use std::time::Duration;

pub use faults::{ApiFaults, Fault};
pub use pod_run::PodRun;
pub use pool::Pool;
use serde_json::{Value, json};
use towtank_runtime::duration;

/// A `T`, or the same in YAML as a `&str`.
pub trait OrYaml<T> {
    #[doc(hidden)]
    fn into_yaml(self) -> String;
}

impl<T, S: AsRef<str> + ?Sized> OrYaml<T> for &S {
    fn into_yaml(self) -> String {
        self.as_ref().to_owned()
    }
}

/// How an argument is written in YAML.
trait Written {
    fn written(self) -> Value;
}

impl Written for &str {
    fn written(self) -> Value {
        self.into()
    }
}

impl Written for u32 {
    fn written(self) -> Value {
        self.into()
    }
}

impl Written for u8 {
    fn written(self) -> Value {
        self.into()
    }
}

impl Written for f64 {
    /// JSON has no NaN, and a null would pass for an absent key.
    fn written(self) -> Value {
        if self.is_finite() { self.into() } else { self.to_string().into() }
    }
}

impl Written for Duration {
    fn written(self) -> Value {
        duration::format(self).into()
    }
}

fn span(min: Duration, max: Duration) -> Value {
    json!({"min": min.written(), "max": max.written()})
}

/// Methods that each set one key.
macro_rules! setters {
    ($builder:ident: $($(#[$doc:meta])* $method:ident($argument:ident: $type:ty) => $key:literal;)*) => {
        impl $builder {
            $(
                $(#[$doc])*
                pub fn $method(self, $argument: $type) -> Self {
                    self.set($key, $crate::input::builders::Written::written($argument))
                }
            )*

            /// Sets any key of the YAML form, such as one that has no method here.
            pub fn set(mut self, key: &str, value: impl Into<serde_json::Value>) -> Self {
                self.0.insert(key.to_owned(), value.into());
                self
            }
        }

        impl $crate::input::builders::OrYaml<$builder> for $builder {
            fn into_yaml(self) -> String {
                format!("{:#}", serde_json::Value::Object(self.0))
            }
        }
    };
}
use setters;

type Keys = serde_json::Map<String, Value>;

/// Adds an entry to the map at `key`.
fn add_entry(keys: &mut Keys, key: &str, name: &str, value: &str) {
    match keys.get_mut(key) {
        Some(Value::Object(map)) => map.insert(name.to_owned(), value.into()),
        _ => keys.insert(key.to_owned(), json!({name: value})),
    };
}
