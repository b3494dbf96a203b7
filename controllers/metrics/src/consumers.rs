//! Keeps each queue's count of ready consumers.

use std::{collections::BTreeMap, sync::Arc};

use towtank_objects::Pod;
use towtank_runtime::{ApiError, Context, Controller, Feed, Key, Queue, View, Wake};

use crate::{
    MetricStore,
    usage::{is_serving, workload_of},
};

pub struct Consumers {
    store: MetricStore,
    pods: Feed<Pod>,
    /// The UIDs of each workload's pods that have become ready since it was last counted.
    started: BTreeMap<Key, Vec<String>>,
}

impl Consumers {
    pub fn new(cx: &Context, store: MetricStore) -> Self {
        Self {
            store,
            pods: cx.feed().only(|change| serves(&change.old) != serves(&change.new)),
            started: BTreeMap::new(),
        }
    }
}

fn serves(pod: &Option<Arc<Pod>>) -> bool {
    pod.as_deref().is_some_and(is_serving)
}

impl Controller for Consumers {
    /// A workload.
    type Key = Key;

    fn observe(&mut self, queue: &mut Queue<Key>) {
        for change in self.pods.drain() {
            let workload = workload_of(change.latest());
            self.store.mark_applied(&workload, change.latest());
            if serves(&change.new) {
                self.started.entry(workload.clone()).or_default().push(change.latest().uid().to_owned());
            }
            queue.add(workload);
        }
    }

    async fn reconcile(&mut self, workload: &Key) -> Result<Wake, ApiError> {
        self.store.recount(workload, &self.started.remove(workload).unwrap_or_default());
        Ok(Wake::OnChange)
    }
}
