//! What a system adds to an API server, as plain handlers.
//!
//! The harness mounts them in process on the fake and over HTTPS for a real server. A handler answers from caches: it
//! never waits, and never calls the API server.

use std::sync::Arc;

use crate::json::Value;

#[derive(Clone, Default)]
pub struct Extensions {
    /// Whole `CustomResourceDefinition` objects.
    pub crds: Vec<Value>,
    pub admission: Vec<AdmissionHook>,
    pub conversions: Vec<ConversionHook>,
    pub apis: Vec<AggregatedApi>,
}

impl Extensions {
    pub fn extend(&mut self, other: Extensions) {
        self.crds.extend(other.crds);
        self.admission.extend(other.admission);
        self.conversions.extend(other.conversions);
        self.apis.extend(other.apis);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Create,
    Update,
    Delete,
}

#[derive(Clone)]
pub struct AdmissionHook {
    /// As it appears in `admission webhook "vjob.kb.io" denied the request`.
    pub name: String,
    pub group: String,
    /// Objects sent in another version are converted to this one for the hook.
    pub version: String,
    /// Plural names, with any subresource: `jobs`, `workloads/status`.
    pub resources: Vec<String>,
    pub operations: Vec<Operation>,
    pub handler: AdmissionHandler,
}

pub type Mutator = dyn Fn(&AdmissionRequest<'_>, &mut Value) -> Result<(), Denial> + Send + Sync;
/// Gives the warnings for an object that it accepts.
pub type Validator = dyn Fn(&AdmissionRequest<'_>, &Value) -> Result<Vec<String>, Denial> + Send + Sync;

#[derive(Clone)]
pub enum AdmissionHandler {
    Mutate(Arc<Mutator>),
    Validate(Arc<Validator>),
}

/// What a hook is told besides the object, which for a deletion is the stored one.
pub struct AdmissionRequest<'a> {
    pub operation: Operation,
    /// Empty for a cluster-scoped object.
    pub namespace: &'a str,
    /// Empty for the object itself.
    pub subresource: &'a str,
    pub username: &'a str,
    pub dry_run: bool,
    pub old: Option<&'a Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Denial {
    pub code: u16,
    pub message: String,
}

impl Denial {
    pub fn forbidden(message: impl Into<String>) -> Self {
        Self { code: 403, message: message.into() }
    }
}

/// Takes an object and the version wanted (`v1beta2`). The caller sets `apiVersion` on the result.
pub type Converter = dyn Fn(Value, &str) -> Result<Value, String> + Send + Sync;

#[derive(Clone)]
pub struct ConversionHook {
    /// The name of the CRD: `clusterqueues.kueue.x-k8s.io`.
    pub crd: String,
    pub convert: Arc<Converter>,
}

/// Gives the body of a 200 reply.
pub type Reader = dyn Fn(&ApiRead<'_>) -> Result<Value, Denial> + Send + Sync;

/// One version of a read-only API group. Whoever mounts it serves its discovery and authorises its callers.
#[derive(Clone)]
pub struct AggregatedApi {
    pub group: String,
    pub version: String,
    pub resources: Vec<AggregatedResource>,
    pub read: Arc<Reader>,
}

#[derive(Clone, Debug)]
pub struct AggregatedResource {
    /// The plural name, with any subresource: `clusterqueues/pendingworkloads`.
    pub name: String,
    pub kind: String,
    pub namespaced: bool,
    pub verbs: Vec<String>,
}

/// A GET of an aggregated API. The parts that its path lacks are empty.
pub struct ApiRead<'a> {
    pub namespace: &'a str,
    pub resource: &'a str,
    pub name: &'a str,
    pub subresource: &'a str,
    pub query: &'a [(String, String)],
}

impl ApiRead<'_> {
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}
