//! What differs from kind to kind.
//!
//! A write runs: decoding, `default`, mutating admission (and `default` again if a webhook ran), the server's own
//! metadata, the separation of spec and status, `prepare`, the generation, metadata validation and `validate`, validating
//! admission, storage. A view's objects are converted just after `default`, so the later steps are the stored resource's.

use bytes::Bytes;
use towtank_machinery::hooks::Operation;
use towtank_machinery::json::Value;

use crate::context::Context;
use crate::error::{ApiError, ApiResult, FieldError};
use crate::resource::Resource;

pub trait Strategy: Send + Sync {
    fn default(&self, _object: &mut Value) {}

    /// For an object whose spec has its defaults already.
    fn default_besides_spec(&self, _object: &mut Value) {}

    /// Finishes an object that is about to be validated.
    ///
    /// With a status subresource, this much is already done: on create, `status` is removed unless
    /// `keeps_status_on_create`; on update it is the old one; on a status write, `spec` is the old one.
    fn prepare(&self, _write: &Write<'_>, _object: &mut Value) -> ApiResult<()> {
        Ok(())
    }

    fn keeps_status_on_create(&self) -> bool {
        false
    }

    fn raises_generation(&self, object: &Value, old: &Value) -> bool {
        object.get("spec") != old.get("spec")
    }

    /// Checks all but `metadata`.
    fn validate(&self, _write: &Write<'_>, _object: &Value, _errors: &mut Vec<FieldError>) {}

    /// The seconds that a deletion waits, given those that the caller asked for. `None` for a kind that never waits.
    fn grace_period(&self, _object: &Value, _requested: Option<i64>) -> Option<i64> {
        None
    }

    /// Adjusts an object that has just got its `deletionTimestamp` and lingers.
    fn mark_deleted(&self, _object: &mut Value) {}

    /// Whether something besides `metadata.finalizers` keeps a deleted object.
    fn holds_deletion(&self, _object: &Value) -> bool {
        false
    }

    /// The value of one of `Resource::selectable_fields`.
    fn field(&self, object: &Value, name: &str) -> String {
        match name.split('.').try_fold(object, |value, key| value.get(key)) {
            Some(Value::String(text)) => text.to_string(),
            Some(value @ (Value::Bool(_) | Value::Number(_))) => value.to_string(),
            _ => String::new(),
        }
    }

    /// A Table's `columnDefinitions`. `None` gives the name and the creation time.
    fn columns(&self) -> Option<Vec<Value>> {
        None
    }

    fn cells(&self, _object: &Value, _now: jiff::Timestamp) -> Vec<Value> {
        Vec::new()
    }

    /// The `conditions` of the object's row in a Table.
    fn row_conditions(&self, _object: &Value) -> Option<Value> {
        None
    }

    /// Converts a view's object. The result has the stored resource's `apiVersion`.
    fn to_stored(&self, object: Value) -> Value {
        object
    }

    /// The reverse of `to_stored`.
    fn to_served(&self, stored: Value) -> Value {
        stored
    }

    /// Serves what stores no object of its own: a subresource without the verb `update`, or a resource without `watch`.
    fn call(&self, _cx: &Context<'_>, _call: Call<'_>) -> ApiResult<Payload> {
        Err(ApiError::method_not_allowed())
    }
}

/// The strategy of a kind that is only stored.
pub struct Plain;

impl Strategy for Plain {}

/// A create, update or delete in progress.
pub struct Write<'a> {
    pub cx: &'a Context<'a>,
    pub resource: &'a Resource,
    /// The one in the URL, which differs from `resource` for a view.
    pub requested: &'a Resource,
    pub operation: Operation,
    /// Empty for a cluster-scoped object.
    pub namespace: &'a str,
    /// Empty for the object itself, which includes a write through `scale`.
    pub subresource: &'a str,
    /// The stored object, unless this is a create.
    pub old: Option<&'a Value>,
    /// Whether a Job's labels are still those that it took from its template for want of its own.
    pub inherits_labels: std::cell::Cell<bool>,
}

pub struct Call<'a> {
    pub resource: &'a Resource,
    /// `create`, `get` or `list`.
    pub verb: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub subresource: &'a str,
    pub query: &'a [(String, String)],
    /// For `create`, the decoded body, with its `apiVersion` and `kind`.
    pub body: Value,
}

pub enum Payload {
    Json(u16, Value),
    Raw { code: u16, content_type: &'static str, body: Bytes },
    Stream { content_type: &'static str, body: crate::Body },
}
