//! Looks up what pods need, and remembers who waits for what. A kind is watched only once a pod needs one of it.

use std::collections::{BTreeMap, BTreeSet};

use towtank_objects::Pod;
use towtank_runtime::{Context, Feed, Key, Raw, View};

use super::needs::{Assumed, Defect, Lack, Need, NeededKind};
use crate::disks::Mounts;

pub(super) struct Supplies {
    assumed: Assumed,
    mounts: Mounts,
    feeds: BTreeMap<NeededKind, Feed<Raw>>,
    /// The pods that wait for each object.
    waiting: BTreeMap<(NeededKind, Key), BTreeSet<Key>>,
}

impl Supplies {
    pub fn new(assumed: Assumed, mounts: Mounts) -> Self {
        Self { assumed, mounts, feeds: BTreeMap::new(), waiting: BTreeMap::new() }
    }

    pub async fn watch(&mut self, cx: &Context, kinds: BTreeSet<NeededKind>) {
        for kind in kinds {
            self.feeds.entry(kind).or_insert_with(|| cx.feed_of(&kind.resource())).synced().await;
            self.mounts.synced().await;
        }
    }

    /// The pods for which something has changed.
    pub fn drain(&mut self) -> Vec<Key> {
        let mut pods = Vec::new();
        for (kind, feed) in &self.feeds {
            let changed = feed.drain().into_iter().map(|change| (*kind, change.latest().key()));
            pods.extend(changed.filter_map(|object| self.waiting.remove(&object)).flatten());
        }
        let claims = self.mounts.drain().into_iter().map(|claim| (NeededKind::PersistentVolumeClaim, claim));
        pods.extend(claims.filter_map(|claim| self.waiting.remove(&claim)).flatten());
        pods
    }

    /// The pod will be told of the next change to each object that it lacks.
    pub fn lacks(&mut self, pod: &Pod, needs: &[Need]) -> Vec<Lack> {
        let mut lacks = Vec::new();
        for need in needs {
            let object = Key::new(pod.namespace(), &need.name);
            let found = self.feeds.get(&need.kind).and_then(|feed| feed.get(&object));
            let is_assumed = found.is_none() && self.assumed.includes(need.kind, &object);
            let is_claim = need.kind == NeededKind::PersistentVolumeClaim;
            let unmountable =
                || is_claim.then(|| self.mounts.obstacle(pod, &object)).flatten().map(Defect::Unmountable);
            if let Some(defect) =
                need.defect(found.as_ref().map(|it| &it.json)).or_else(unmountable).filter(|_| !is_assumed)
            {
                self.waiting.entry((need.kind, object.clone())).or_default().insert(pod.key());
                lacks.push(Lack { need: need.clone(), object, defect });
            }
        }
        lacks
    }
}
