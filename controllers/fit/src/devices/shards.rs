//! A map that is cheap to clone, and cheap to change afterwards.

use std::{borrow::Borrow, collections::BTreeMap, hash::Hash, sync::Arc};

use towtank_runtime::fingerprint;

const SHARDS: usize = 64;

/// A change to a clone copies one shard.
#[derive(Clone)]
pub struct Shards<K, V>(Arc<[Arc<BTreeMap<K, V>>; SHARDS]>);

impl<K, V> Default for Shards<K, V> {
    fn default() -> Self {
        let empty = Arc::new(BTreeMap::new());
        Self(Arc::new(std::array::from_fn(|_| empty.clone())))
    }
}

impl<K: Ord + Clone, V: Clone> Shards<K, V> {
    pub fn get<Q: Ord + Hash + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.0[fingerprint(key) as usize % SHARDS].get(key)
    }

    /// The part that holds this key, or would.
    pub fn shard_mut<Q: Hash + ?Sized>(&mut self, key: &Q) -> &mut BTreeMap<K, V>
    where
        K: Borrow<Q>,
    {
        Arc::make_mut(&mut Arc::make_mut(&mut self.0)[fingerprint(key) as usize % SHARDS])
    }

    /// In no order that means anything.
    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.0.iter().flat_map(|shard| shard.values())
    }
}
