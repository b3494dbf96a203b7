//! The shared copy of all objects of a kind, and the changes to it.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
    sync::Arc,
};

use parking_lot::RwLock;

use crate::{
    Context, Inbox, Key, Meta, Topic, View,
    informer::{Mirror, Progress},
    json::{Text, Value},
};

/// Lists come in the order of namespace and name.
pub struct Cache<T>(pub(crate) Arc<Store<T>>);

pub(crate) struct Store<T> {
    content: RwLock<Content<T>>,
    changes: Topic<Change<T>>,
    progress: Arc<Progress>,
}

type Index<T> = BTreeMap<String, BTreeMap<Key, Arc<T>>>;

struct Content<T> {
    by_namespace: BTreeMap<String, BTreeMap<Text, Arc<T>>>,
    by_owner: Index<T>,
    by_link: Index<T>,
}

/// One of the two is always there. An object replaced by another of its name is a deletion and then an addition.
pub struct Change<T> {
    pub old: Option<Arc<T>>,
    pub new: Option<Arc<T>>,
}

impl<T> Change<T> {
    /// The new state or, after a deletion, the last.
    pub fn latest(&self) -> &Arc<T> {
        self.new.as_ref().or(self.old.as_ref()).expect("a change has an old or a new state")
    }

    pub fn states(&self) -> impl Iterator<Item = &Arc<T>> {
        self.old.iter().chain(&self.new)
    }

    /// Whether the object came or went, or `part` of it changed.
    pub fn alters<'a, P: PartialEq>(&'a self, part: impl Fn(&'a T) -> P) -> bool {
        self.old.as_deref().map(&part) != self.new.as_deref().map(&part)
    }
}

impl<T: View> Cache<T> {
    pub fn get(&self, key: &Key) -> Option<Arc<T>> {
        self.find(&key.namespace, &key.name)
    }

    /// The namespace is empty for a cluster-scoped kind.
    pub fn find(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.0.content.read().find(namespace, name).cloned()
    }

    pub fn list(&self) -> Vec<Arc<T>> {
        self.0.content.read().by_namespace.values().flat_map(BTreeMap::values).cloned().collect()
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<T>> {
        values(self.0.content.read().by_namespace.get(namespace))
    }

    /// Those with this UID among their `ownerReferences`.
    pub fn owned_by(&self, uid: &str) -> Vec<Arc<T>> {
        values(self.0.content.read().by_owner.get(uid))
    }

    /// Those whose [`View::link`] is this.
    pub fn linked_to(&self, link: &str) -> Vec<Arc<T>> {
        values(self.0.content.read().by_link.get(link))
    }

    pub fn len(&self) -> usize {
        self.0.content.read().by_namespace.values().map(BTreeMap::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.content.read().by_namespace.is_empty()
    }

    /// Whether the first list has arrived. It has for every cache that a controller asked for when it was made.
    pub fn is_synced(&self) -> bool {
        self.0.progress.is_synced()
    }

    /// Waits for the first list, for a cache that was asked for later.
    pub async fn synced(&self) {
        self.0.progress.until(|| self.is_synced()).await;
    }
}

fn values<K, T>(bucket: Option<&BTreeMap<K, Arc<T>>>) -> Vec<Arc<T>> {
    bucket.map(|bucket| bucket.values().cloned().collect()).unwrap_or_default()
}

/// A cache with one controller's unread changes, which it must drain in every `observe`.
pub struct Feed<T> {
    cache: Cache<T>,
    inbox: Inbox<Change<T>>,
}

impl<T: View> Feed<T> {
    /// What the cache holds already comes first, as additions.
    pub(crate) fn new(cache: Cache<T>, cx: &Context) -> Self {
        let backlog = cache.list().into_iter().map(|object| Change { old: None, new: Some(object) }).collect();
        Self { inbox: cache.0.changes.subscribe_with(cx, backlog), cache }
    }

    pub fn drain(&self) -> Vec<Change<T>> {
        self.inbox.drain()
    }
}

impl<T> Deref for Feed<T> {
    type Target = Cache<T>;

    fn deref(&self) -> &Cache<T> {
        &self.cache
    }
}

impl<T: View> Store<T> {
    pub(crate) fn new() -> Self {
        let content = Content { by_namespace: BTreeMap::new(), by_owner: BTreeMap::new(), by_link: BTreeMap::new() };
        Self { content: RwLock::new(content), changes: Topic::default(), progress: Arc::default() }
    }
}

impl<T: View> Mirror for Store<T> {
    fn progress(&self) -> &Arc<Progress> {
        &self.progress
    }

    fn upsert(&self, json: &Value) -> Result<(Key, u64), serde_json::Error> {
        let new = Arc::new(T::read(json)?);
        let (key, version) = (new.key(), new.meta().resource_version);
        let known = self.content.read().find(&key.namespace, &key.name).cloned();
        match known {
            Some(known) if known.uid() != new.uid() => self.remove(&key),
            Some(known) if known.meta().resource_version == version => return Ok((key, version)),
            _ => {}
        }
        let old = self.content.write().insert(&key, &new);
        self.changes.publish(Change { old, new: Some(new) });
        Ok((key, version))
    }

    fn remove(&self, key: &Key) {
        let old = self.content.write().remove(key);
        if old.is_some() {
            self.changes.publish(Change { old, new: None });
        }
    }

    fn retain(&self, keys: &BTreeSet<Key>) {
        let held: Vec<Key> =
            self.content.read().by_namespace.values().flat_map(BTreeMap::values).map(View::key).collect();
        held.iter().filter(|key| !keys.contains(key)).for_each(|key| self.remove(key));
    }

    fn test(&self, key: &Key, test: &dyn Fn(Option<&Meta>) -> bool) -> bool {
        test(self.content.read().find(&key.namespace, &key.name).map(View::meta))
    }
}

impl<T: View> Content<T> {
    fn find(&self, namespace: &str, name: &str) -> Option<&Arc<T>> {
        self.by_namespace.get(namespace)?.get(name)
    }

    fn insert(&mut self, key: &Key, new: &Arc<T>) -> Option<Arc<T>> {
        let old = put(&mut self.by_namespace, &key.namespace, &key.name, new);
        if let Some(old) = &old
            && (old.link() != new.link() || old.meta().owner_references != new.meta().owner_references)
        {
            self.unindex(key, old);
        }
        for owner in &new.meta().owner_references {
            put(&mut self.by_owner, &owner.uid, key, new);
        }
        if !new.link().is_empty() {
            put(&mut self.by_link, new.link(), key, new);
        }
        old
    }

    fn remove(&mut self, key: &Key) -> Option<Arc<T>> {
        let old = take(&mut self.by_namespace, &key.namespace, &key.name)?;
        self.unindex(key, &old);
        Some(old)
    }

    fn unindex(&mut self, key: &Key, old: &T) {
        for owner in &old.meta().owner_references {
            take(&mut self.by_owner, &owner.uid, key);
        }
        take(&mut self.by_link, old.link(), key);
    }
}

/// Copies neither key when the entry exists, as it mostly does.
fn put<K: Ord + Clone, V: Clone>(
    map: &mut BTreeMap<String, BTreeMap<K, V>>,
    outer: &str,
    inner: &K,
    value: &V,
) -> Option<V> {
    let bucket = match map.get_mut(outer) {
        Some(bucket) => bucket,
        None => map.entry(outer.to_owned()).or_default(),
    };
    match bucket.get_mut(inner) {
        Some(slot) => Some(std::mem::replace(slot, value.clone())),
        None => bucket.insert(inner.clone(), value.clone()),
    }
}

fn take<K: Ord, V>(map: &mut BTreeMap<String, BTreeMap<K, V>>, outer: &str, inner: &K) -> Option<V> {
    let bucket = map.get_mut(outer)?;
    let taken = bucket.remove(inner);
    if bucket.is_empty() {
        map.remove(outer);
    }
    taken
}

impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Clone for Change<T> {
    fn clone(&self) -> Self {
        Self { old: self.old.clone(), new: self.new.clone() }
    }
}

#[cfg(test)]
mod tests {
    use crate::json::json;

    use super::*;
    use crate::objects::Pod;

    #[test]
    fn indexes_follow_an_object_that_moves_and_goes() {
        let cache = Cache(Arc::new(Store::<Pod>::new()));
        let write = |version: &str, owner: &str, node: &str| {
            let metadata =
                json!({"name": "a", "namespace": "n", "resourceVersion": version, "ownerReferences": [{"uid": owner}]});
            cache.0.upsert(&json!({"metadata": metadata, "spec": {"nodeName": node}})).unwrap();
        };
        let counts =
            || [cache.owned_by("x").len(), cache.owned_by("y").len(), cache.linked_to("node").len(), cache.len()];
        write("1", "x", "");
        assert_eq!(counts(), [1, 0, 0, 1]);
        write("2", "y", "node");
        assert_eq!(counts(), [0, 1, 1, 1]);
        cache.0.retain(&BTreeSet::new());
        assert_eq!(counts(), [0, 0, 0, 0]);
    }
}
