//! Keeps a cache equal to the API server, by list and watch.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::StreamExt;
use tokio::sync::Notify;

use crate::{
    ApiError, Key, Meta, Partial, Resource, View,
    api::{Api, JSON},
    handover::Event,
    journal::Journal,
    json::{self, Value},
    meta::version_of,
};

const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
const HEALTHY_WATCH: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(30);

/// A cache, whatever its view.
pub(crate) trait Mirror: Send + Sync {
    fn progress(&self) -> &Arc<Progress>;
    /// Gives the object's key and version.
    fn upsert(&self, json: &Value) -> Result<(Key, u64), serde_json::Error>;
    fn remove(&self, key: &Key);
    fn retain(&self, keys: &BTreeSet<Key>);
    fn test(&self, key: &Key, test: &dyn Fn(Option<&Meta>) -> bool) -> bool;
}

/// The resource version that a cache has reached; 0 until its first list.
#[derive(Default)]
pub(crate) struct Progress {
    version: AtomicU64,
    moved: Notify,
}

impl Progress {
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Relaxed)
    }

    pub fn is_synced(&self) -> bool {
        self.version() > 0
    }

    fn reach(&self, version: u64) {
        self.version.store(version.max(1), Ordering::Relaxed);
        self.moved.notify_waiters();
    }

    pub async fn until(&self, holds: impl Fn() -> bool) {
        crate::waiting::until(&self.moved, holds).await;
    }
}

/// It ends soon after the last user of its cache has gone.
pub(crate) struct Informer {
    pub api: Api,
    pub journal: Journal,
    pub resource: Resource,
    pub mirror: Weak<dyn Mirror>,
    pub wants_only_metadata: bool,
    /// Cuts a wait short.
    pub kinds_added: Arc<Notify>,
}

impl Informer {
    pub async fn run(self) {
        let (mut resume_from, mut delay) = (None, Duration::ZERO);
        while self.mirror.strong_count() > 0 {
            let began = tokio::time::Instant::now();
            resume_from = self.follow(resume_from).await.unwrap_or(None);
            // Only watches that keep ending at once make the next one wait.
            if began.elapsed() >= HEALTHY_WATCH {
                delay = Duration::ZERO;
            }
            if !delay.is_zero() {
                crate::first_of(tokio::time::sleep(delay), self.kinds_added.notified()).await;
            }
            delay = (delay * 2).clamp(FIRST_RETRY, LAST_RETRY);
        }
    }

    async fn list(&self) -> Result<u64, ApiError> {
        let reply =
            self.api.get(self.resource.path(""), if self.wants_only_metadata { METADATA_LIST } else { JSON }).await;
        let mirror = self.mirror.upgrade().ok_or_else(|| ApiError::local("the cache is gone"))?;
        if reply.as_ref().is_err_and(ApiError::is_not_found) {
            // A kind that is not installed has no objects.
            mirror.retain(&BTreeSet::new());
            mirror.progress().reach(1);
        }
        let list = reply?;
        let items = json::items(&list["items"]).iter();
        mirror.retain(&items.filter_map(|item| self.upsert(&*mirror, item).ok()).map(|(key, _)| key).collect());
        mirror.progress().reach(version_of(&list));
        Ok(version_of(&list))
    }

    /// Gives the version from which another watch can go on, if there is one.
    async fn follow(&self, resume_from: Option<u64>) -> Result<Option<u64>, ApiError> {
        let mut version = match resume_from {
            Some(version) => version,
            None => self.list().await?,
        };
        let path = format!("{}?watch=true&timeoutSeconds=0&resourceVersion={version}", self.resource.path(""));
        let mut events = self.api.watch(path, if self.wants_only_metadata { METADATA } else { JSON }).await?;
        while let Some(event) = events.next().await {
            let Some(mirror) = self.mirror.upgrade() else { break };
            version = match event {
                Event::Written(object) => self.upsert(&*mirror, &object)?.1,
                Event::Deleted(object) => {
                    let metadata = &object["metadata"];
                    let [namespace, name, uid] = ["namespace", "name", "uid"].map(|key| json::text(&metadata[key]));
                    mirror.remove(&Key::new(namespace, name));
                    self.journal.forget(uid);
                    version_of(&object)
                }
                Event::Bookmark(object) => version_of(&object),
                Event::Failed => return Ok(None),
            };
            mirror.progress().reach(version);
        }
        Ok(Some(version))
    }

    fn upsert(&self, mirror: &dyn Mirror, json: &Value) -> Result<(Key, u64), serde_json::Error> {
        mirror.upsert(json).or_else(|error| {
            let unreadable = Partial::read(json)?;
            let subject = unreadable.reference_as(&self.resource);
            self.journal.warn(Some(subject), format!("it is ignored, as it cannot be read: {error}"));
            mirror.remove(&unreadable.key());
            Ok((unreadable.key(), unreadable.metadata.resource_version))
        })
    }
}
