//! Builders for the unit tests.

use std::sync::Arc;

use serde_json::Value;
use towtank_runtime::{Timestamp, View};

pub fn view<T: View>(object: Value) -> Arc<T> {
    Arc::new(T::parse(object.to_string().as_bytes()).unwrap())
}

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}
