//! Requests to the API server.
//!
//! A write returns once every cache of its kind shows it, so a controller never acts twice on a stale copy.

use std::{sync::Arc, time::Duration};

use futures::stream::BoxStream;
use http::Method;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::oneshot;
use towtank_machinery::handover::{Content, Event, Request, Response};

use crate::{
    Addressed, Context, Key, Meta, Object, ObjectRef, Resource, View,
    json::{self, Value, json},
    meta::version_of,
};

pub(crate) const JSON: &str = "application/json";
/// Only a broken watch makes a write wait this long for its caches.
const CACHE_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// The HTTP status, or 0 if no usable reply came.
    pub code: u16,
    pub reason: String,
    pub message: String,
}

impl ApiError {
    pub fn local(message: impl ToString) -> Self {
        Self { code: 0, reason: String::new(), message: message.to_string() }
    }

    pub fn is_not_found(&self) -> bool {
        self.code == 404
    }

    pub fn is_conflict(&self) -> bool {
        self.code == 409 && !self.is_already_exists()
    }

    pub fn is_already_exists(&self) -> bool {
        self.reason == "AlreadyExists"
    }

    /// Whether the same request may succeed later although nothing else has changed.
    fn is_passing(&self, is_of_metrics: bool) -> bool {
        // This is how an adapter says that a metric has no value, which lasts until its source changes.
        let is_verdict = self.reason == "InternalError" && is_of_metrics;
        self.is_conflict() || matches!(self.code, 0 | 429 | 500..) && !is_verdict
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        Self::local(error)
    }
}

/// The way to an API server, real or not.
pub trait Transport: Send + Sync {
    fn send(&self, request: Request) -> oneshot::Receiver<Response>;

    /// Whether a read sent now is sure to meet no other request, and no injected fault.
    fn is_clear(&self) -> bool {
        false
    }
}

#[derive(Clone)]
pub(crate) struct Api {
    pub transport: Arc<dyn Transport>,
    /// The User-Agent, and so the field manager.
    pub agent: &'static str,
    pub setback: Arc<Mutex<Option<ApiError>>>,
}

impl Api {
    pub async fn get(&self, target: String, accept: &'static str) -> Result<Value, ApiError> {
        let is_of_metrics = target.contains("metrics.k8s.io/");
        whole(self.accept(self.exchange(Method::GET, target, accept, None).await, is_of_metrics)?)
    }

    pub async fn watch(&self, target: String, accept: &'static str) -> Result<BoxStream<'static, Event>, ApiError> {
        match self.accept(self.exchange(Method::GET, target, accept, None).await, false)? {
            Content::Watch(events) => Ok(events),
            Content::Whole(_) => Err(ApiError::local("the reply is not a watch")),
        }
    }

    pub async fn send(
        &self,
        method: Method,
        path: String,
        content_type: &'static str,
        body: Value,
    ) -> Result<Value, ApiError> {
        whole(self.accept(self.exchange(method, path, content_type, Some(body)).await, false)?)
    }

    async fn exchange(
        &self,
        method: Method,
        target: String,
        media_type: &'static str,
        body: Option<Value>,
    ) -> Response {
        let traced = tracing::event_enabled!(tracing::Level::DEBUG).then(|| format!("{method} {target}"));
        let sent = self.transport.send(Request { method, target, agent: self.agent, media_type, body });
        let response = sent.await.unwrap_or_else(|_| Response::refusal(0, "the cluster has stopped"));
        if let Some(request) = traced {
            tracing::debug!(agent = self.agent, status = response.code, "{request}");
        }
        response
    }

    fn accept(&self, Response { code, content }: Response, is_of_metrics: bool) -> Result<Content, ApiError> {
        if (200..300).contains(&code) {
            return Ok(content);
        }
        let status = whole(content)?;
        let text = |key: &str| json::text(&status[key]).to_owned();
        let error = ApiError { code, reason: text("reason"), message: text("message") };
        if error.is_passing(is_of_metrics) {
            *self.setback.lock() = Some(error.clone());
        }
        Err(error)
    }
}

fn whole(content: Content) -> Result<Value, ApiError> {
    match content {
        Content::Whole(body) => Ok(body),
        Content::Watch(_) => Err(ApiError::local("the reply is a watch")),
    }
}

/// A bare [`Value`] is a merge patch.
pub enum Patch {
    Merge(Value),
    /// For built-in kinds only. It merges conditions by type.
    Strategic(Value),
    Json(Value),
}

impl From<Value> for Patch {
    fn from(patch: Value) -> Self {
        Self::Merge(patch)
    }
}

/// Makes a merge or strategic patch fail with a conflict if the object has changed since it was read.
pub fn if_unchanged(object: &impl View, mut patch: Value) -> Value {
    let version = json::digits(object.meta().resource_version);
    json::object_at(&mut patch, &["metadata"]).insert("resourceVersion".into(), version.into());
    patch
}

/// How to delete. Dependants go in the background unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delete {
    Gracefully,
    WithGrace(i64),
    Foreground,
    Orphan,
}

/// The server's reply to a write.
pub struct Written {
    pub json: Value,
}

impl Written {
    pub fn name(&self) -> &str {
        json::text(&self.json["metadata"]["name"])
    }

    pub fn uid(&self) -> &str {
        json::text(&self.json["metadata"]["uid"])
    }

    pub fn parse<T: View>(&self) -> Result<T, ApiError> {
        Ok(T::read(&self.json)?)
    }
}

impl Context {
    /// The last passing failure that a request met in this reconcile.
    ///
    /// A loop that makes do without an answer must not then sleep until the next change, as upstream's would run again.
    pub fn take_setback(&self) -> Option<ApiError> {
        self.api.setback.lock().take()
    }

    /// Reads past the caches: discovery, a `scale`, an aggregated API.
    pub async fn get(&self, path: &str) -> Result<Value, ApiError> {
        self.api.get(path.to_owned(), JSON).await
    }

    /// `apiVersion` and `kind` are filled in.
    pub async fn create(&self, resource: &Resource, mut object: Value) -> Result<Written, ApiError> {
        let fields = json::object_at(&mut object, &[]);
        fields.insert("apiVersion".into(), resource.api_version.as_ref().into());
        fields.insert("kind".into(), resource.kind.as_ref().into());
        let path = resource.path(json::text(&object["metadata"]["namespace"]));
        let reply = self.api.send(Method::POST, path, JSON, object).await?;
        self.shown(resource, reply).await
    }

    pub async fn patch(&self, target: &impl Addressed, patch: impl Into<Patch>) -> Result<Written, ApiError> {
        self.patch_part(target.reference(), "", patch.into()).await
    }

    pub async fn patch_status(&self, target: &impl Addressed, patch: impl Into<Patch>) -> Result<Written, ApiError> {
        self.patch_part(target.reference(), "/status", patch.into()).await
    }

    /// A forced server-side apply of a status under a field manager's name, provided that the object has not changed.
    pub async fn apply_status(&self, object: &impl Object, manager: &str, status: Value) -> Result<Written, ApiError> {
        let target = object.reference();
        let applied = json!({
            "apiVersion": target.resource.api_version, "kind": target.resource.kind,
            "metadata": {"name": object.name(), "namespace": object.namespace()}, "status": status,
        });
        let path = format!("{}/status?fieldManager={manager}&force=true", target.path());
        let reply =
            self.api.send(Method::PATCH, path, "application/apply-patch+yaml", if_unchanged(object, applied)).await?;
        self.shown(&target.resource, reply).await
    }

    /// Writes what differs between two statuses, if anything does, provided that the object has not changed.
    pub async fn update_status<S: Serialize + PartialEq + Sync>(
        &self,
        object: &impl Object,
        old: &S,
        new: &S,
    ) -> Result<(), ApiError> {
        if old != new {
            let status = json::merge_diff(&json::to_value(old)?, &json::to_value(new)?);
            self.patch_status(object, if_unchanged(object, json!({"status": status}))).await?;
        }
        Ok(())
    }

    pub async fn scale(&self, target: &impl Addressed, replicas: i32) -> Result<Written, ApiError> {
        self.patch_part(target.reference(), "/scale", json!({"spec": {"replicas": replicas}}).into()).await
    }

    /// A PUT of the object or, with `part` such as `/finalize`, of a subresource.
    pub async fn replace(&self, target: &impl Addressed, part: &str, object: &Value) -> Result<Written, ApiError> {
        let target = target.reference();
        let reply = self.api.send(Method::PUT, target.path() + part, JSON, object.clone()).await?;
        self.shown(&target.resource, reply).await
    }

    /// Adds or removes a finalizer, unless that is done already or the object is gone.
    pub async fn set_finalizer(&self, object: &impl Object, finalizer: &str, present: bool) -> Result<(), ApiError> {
        if object.has_finalizer(finalizer) == present {
            return Ok(());
        }
        let others = object.meta().finalizers.iter().map(String::as_str).filter(|held| *held != finalizer);
        let finalizers: Vec<&str> = others.chain(present.then_some(finalizer)).collect();
        match self.patch(object, if_unchanged(object, json!({"metadata": {"finalizers": finalizers}}))).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    /// An object that is gone already counts as deleted.
    pub async fn delete(&self, target: &impl Addressed, how: Delete) -> Result<(), ApiError> {
        self.delete_reference(target.reference(), how).await
    }

    /// Deletes what has been kept long enough. Claims about it and its dependants then go by their last state.
    pub async fn retire(&self, target: &impl Addressed, how: Delete) -> Result<(), ApiError> {
        let target = target.reference();
        self.manager.journal().pages().retired.iter_mut().for_each(|uids| _ = uids.insert(target.uid.clone()));
        self.delete_reference(target, how).await
    }

    pub async fn bind(&self, pod: &impl Object, node: &str) -> Result<(), ApiError> {
        let binding = json!({
            "apiVersion": "v1", "kind": "Binding",
            "metadata": {"name": pod.name(), "uid": pod.uid()}, "target": {"kind": "Node", "name": node},
        });
        let (target, before) = (pod.reference(), pod.meta().resource_version);
        self.api.send(Method::POST, target.path() + "/binding", JSON, binding).await?;
        self.until_cached(&target, &|_, cached| cached.is_none_or(|cached| cached.resource_version > before)).await;
        Ok(())
    }

    /// Fails with 429 while a PodDisruptionBudget forbids it. A pod that is gone already counts as evicted.
    pub async fn evict(&self, pod: &impl Object) -> Result<(), ApiError> {
        self.evict_with_grace(pod, None).await
    }

    /// Without a grace period, the pod's own holds.
    pub async fn evict_with_grace(&self, pod: &impl Object, seconds: Option<i64>) -> Result<(), ApiError> {
        let mut eviction = json!({
            "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name(), "namespace": pod.namespace()},
        });
        if let Some(seconds) = seconds {
            eviction["deleteOptions"] = json!({"gracePeriodSeconds": seconds});
        }
        let target = pod.reference();
        match self.api.send(Method::POST, target.path() + "/eviction", JSON, eviction).await {
            Err(error) if !error.is_not_found() => return Err(error),
            _ => {}
        }
        let leaving = |cached: &Meta| cached.uid != target.uid || cached.deletion_timestamp.is_some();
        self.until_cached(&target, &|_, cached| cached.is_none_or(leaving)).await;
        Ok(())
    }

    async fn patch_part(&self, target: ObjectRef, part: &str, patch: Patch) -> Result<Written, ApiError> {
        let (content_type, body) = match patch {
            Patch::Merge(body) => ("application/merge-patch+json", body),
            Patch::Strategic(body) => ("application/strategic-merge-patch+json", body),
            Patch::Json(body) => ("application/json-patch+json", body),
        };
        let reply = self.api.send(Method::PATCH, target.path() + part, content_type, body).await?;
        self.shown(&target.resource, reply).await
    }

    async fn delete_reference(&self, target: ObjectRef, how: Delete) -> Result<(), ApiError> {
        let mut options = match how {
            Delete::Gracefully => json!({"propagationPolicy": "Background"}),
            Delete::WithGrace(seconds) => json!({"propagationPolicy": "Background", "gracePeriodSeconds": seconds}),
            Delete::Foreground => json!({"propagationPolicy": "Foreground"}),
            Delete::Orphan => json!({"propagationPolicy": "Orphan"}),
        };
        if !target.uid.is_empty() {
            options["preconditions"] = json!({"uid": target.uid});
        }
        let left = match self.api.send(Method::DELETE, target.path(), JSON, options).await {
            Ok(reply) => reply,
            Err(error) if error.is_not_found() => return Ok(()),
            Err(error) => return Err(error),
        };
        // The reply is a Status, or else the object.
        if left["metadata"]["deletionTimestamp"].is_null() {
            self.until_gone(&target).await;
        } else {
            self.until_shown(&target.resource, &left).await;
        }
        Ok(())
    }

    async fn shown(&self, resource: &Resource, json: Value) -> Result<Written, ApiError> {
        self.until_shown(resource, &json).await;
        Ok(Written { json })
    }

    async fn until_shown(&self, resource: &Resource, written: &Value) {
        let metadata = &written["metadata"];
        let [namespace, name, uid] = ["namespace", "name", "uid"].map(|key| json::shared_text(&metadata[key]));
        let target = ObjectRef { resource: resource.clone(), key: Key { namespace, name }, uid, owner: None };
        let released = metadata["deletionGracePeriodSeconds"] == 0 && json::items(&metadata["finalizers"]).is_empty();
        // Namespaces and CRDs are held by more than their metadata.
        if released && !matches!(&*resource.kind, "Namespace" | "CustomResourceDefinition") {
            self.until_gone(&target).await;
        } else {
            let written = version_of(written);
            self.until_cached(&target, &|version, _| version >= written).await;
        }
    }

    async fn until_gone(&self, target: &ObjectRef) {
        self.until_cached(target, &|_, cached| cached.is_none_or(|cached| cached.uid != target.uid)).await;
    }

    /// `shows` is given a cache's version and its copy of the target.
    async fn until_cached(&self, target: &ObjectRef, shows: &(dyn Fn(u64, Option<&Meta>) -> bool + Sync)) {
        for mirror in self.manager.mirrors(&target.resource) {
            let progress = mirror.progress();
            let holds = || mirror.test(&target.key, &|cached| shows(progress.version(), cached));
            if !holds() {
                // After the timeout the controller goes on with a stale copy, which costs a conflict at worst.
                let _ = tokio::time::timeout(CACHE_PATIENCE, progress.until(holds)).await;
            }
        }
    }
}
