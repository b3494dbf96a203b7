//! A test's own function of an object.

use std::{fmt, panic::Location, sync::Arc};

use serde::de::DeserializeOwned;
use towtank_runtime::json::{Value, text};

use crate::{
    error::{Error, Result},
    text::secrets::{is_secret_kind, without_quotations},
};

type Test = dyn Fn(&Value) -> Result<bool> + Send + Sync;

/// It prints as the place where it was written, since a closure has no other name.
#[derive(Clone)]
pub(crate) struct Predicate {
    test: Arc<Test>,
    written_at: &'static Location<'static>,
}

impl Predicate {
    pub fn new<K: DeserializeOwned>(
        written_at: &'static Location<'static>,
        test: impl Fn(&K) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { test: Arc::new(move |object| Ok(test(&read_as(object)?))), written_at }
    }

    pub fn holds_for(&self, object: &Value) -> Result<bool> {
        (self.test)(object)
    }
}

impl fmt::Display for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the predicate at {}:{}", self.written_at.file(), self.written_at.line())
    }
}

impl fmt::Debug for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// An object as a type of the test's.
pub(crate) fn read_as<K: DeserializeOwned>(object: &Value) -> Result<K> {
    serde_path_to_error::deserialize(serde_json::Value::from(object)).map_err(|error| {
        let (kind, name, cause) = (text(&object["kind"]), text(&object["metadata"]["name"]), error.to_string());
        let cause = if is_secret_kind(kind) { without_quotations(&cause, |_| false) } else { cause };
        Error::input(format!("{kind} {name} cannot be read as `{}`: {cause}", std::any::type_name::<K>()))
    })
}
