//! One request's hold on the server: who asks, when, and the way to other objects.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use crate::error::ApiResult;
use crate::resource::Resource;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct User {
    pub name: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: std::collections::BTreeMap<String, Vec<String>>,
}

/// What a request asks to do. `resource` is empty when the path names none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attributes<'a> {
    pub verb: &'a str,
    pub path: &'a str,
    pub group: &'a str,
    pub version: &'a str,
    pub resource: &'a str,
    pub subresource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

/// The server is locked for as long as this lives, so what it reads stays true.
///
/// Objects are named by `Resource::storage` (`pods`, `priorityclasses.scheduling.k8s.io`) and have their stored form.
pub struct Context<'a> {
    pub options: &'a crate::Options,
    pub user: Arc<User>,
    pub now: Timestamp,
    /// The writes below change nothing while this is set.
    pub dry_run: bool,
}

impl Context<'_> {
    pub fn resource(&self, storage: &str) -> Option<Arc<Resource>> {
        unimplemented!("{storage}")
    }

    /// Every served version of every resource, custom ones included.
    pub fn resources(&self) -> Vec<Arc<Resource>> {
        unimplemented!()
    }

    /// Parsed once for each version of the object, so it suits admission.
    pub fn get(&self, storage: &str, namespace: &str, name: &str) -> Option<Arc<Value>> {
        unimplemented!("{storage}{namespace}{name}")
    }

    /// An empty namespace lists all.
    pub fn list(&self, storage: &str, namespace: &str) -> Vec<Arc<Value>> {
        unimplemented!("{storage}{namespace}")
    }

    /// Runs the whole of a create, admission included. The object names its own namespace.
    pub fn create(&self, storage: &str, object: Value) -> ApiResult<Value> {
        unimplemented!("{storage}{object}")
    }

    /// Stores an object that exists as it is given: no admission, validation or change of generation.
    pub fn replace(&self, storage: &str, object: Value) -> ApiResult<Value> {
        unimplemented!("{storage}{object}")
    }

    /// Runs the whole of a DELETE, given its `DeleteOptions` (or null).
    pub fn delete(&self, storage: &str, namespace: &str, name: &str, options: &Value) -> ApiResult<()> {
        unimplemented!("{storage}{namespace}{name}{options}")
    }

    /// Adds a `Warning` header to the reply.
    pub fn warn(&self, text: impl Into<String>) {
        unimplemented!("{}", text.into())
    }

    /// From the seed.
    pub fn random(&self) -> u64 {
        unimplemented!()
    }

    /// `now` in whole seconds, as objects hold it.
    pub fn timestamp(&self) -> String {
        self.now.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
    }
}
