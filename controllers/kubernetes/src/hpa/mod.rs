//! The HorizontalPodAutoscaler controller.
//!
//! Upstream syncs each HPA every 15 s. Here a sync runs at those same times, but only if it could differ from the last.

mod history;
mod measure;
mod outcome;
mod proposal;
mod reckoning;
mod sync;
mod types;

use std::{collections::BTreeMap, time::Duration};

use towtank_metrics::{MetricStore, Rhythm, Targets};
use towtank_objects::Pod;
use towtank_runtime::{ApiError, Context, Controller, Feed, Inbox, Key, LabelSelector, Manager, Queue, View, Wake};

use self::{history::History, reckoning::Reckoning, sync::Pass, types::Hpa};

const SYNC_PERIOD: Duration = Duration::from_secs(15);

pub fn install(manager: &Manager, store: &MetricStore) {
    let store = store.clone();
    manager.add("hpa", move |cx| Autoscaler {
        hpas: cx.feed(),
        pods: cx.feed().only_beside(&cx.cache::<Hpa>()),
        targets: Targets::new(&cx),
        store_changes: store.changes().subscribe(&cx),
        store: store.clone(),
        tracked: BTreeMap::new(),
        selectors: BTreeMap::new(),
        unsettled: Vec::new(),
        cx: cx.with_event_source("horizontal-pod-autoscaler"),
    });
}

struct Autoscaler {
    cx: Context,
    hpas: Feed<Hpa>,
    pods: Feed<Pod>,
    targets: Targets,
    store: MetricStore,
    store_changes: Inbox<()>,
    tracked: BTreeMap<Key, Tracked>,
    selectors: BTreeMap<Key, LabelSelector>,
    /// Namespaces in which an HPA has taken or given up pods, which another may share.
    unsettled: Vec<String>,
}

struct Tracked {
    rhythm: Rhythm,
    history: History,
    target: String,
    is_held_up: bool,
}

/// Has each HPA that `affected` picks sync when it is next due. An empty namespace means all.
fn wake(
    hpas: &mut BTreeMap<Key, Tracked>,
    queue: &mut Queue<Key>,
    namespace: &str,
    affected: impl Fn(&Key, &Tracked) -> bool,
) {
    let candidates = hpas.range_mut(Key::new(namespace, "")..);
    for (key, tracked) in candidates.take_while(|(key, _)| namespace.is_empty() || key.namespace == namespace) {
        if affected(key, tracked) {
            queue.add_at(key.clone(), tracked.rhythm.request());
        }
    }
}

impl Controller for Autoscaler {
    type Key = Key;

    fn observe(&mut self, queue: &mut Queue<Key>) {
        for change in self.hpas.drain().into_iter().filter(|change| change.alters(|hpa| &hpa.spec)) {
            let key = change.latest().key();
            let Some(hpa) = &change.new else {
                self.tracked.remove(&key);
                self.unsettled.extend(self.selectors.remove(&key).map(|_| key.namespace.into()));
                continue;
            };
            if !self.tracked.contains_key(&key) {
                self.cx.set_verdict(hpa, Reckoning { hpa: hpa.clone(), holdup: None, steps: Default::default() });
            }
            let tracked = self.tracked.entry(key.clone()).or_insert_with(|| Tracked {
                rhythm: Rhythm::new(self.cx.clock(), SYNC_PERIOD),
                history: History::default(),
                target: String::new(),
                is_held_up: false,
            });
            tracked.target.clone_from(&hpa.spec.scale_target_ref.name);
            queue.add_at(key, tracked.rhythm.request());
        }
        for change in self.pods.drain() {
            wake(&mut self.tracked, queue, change.latest().namespace(), |key, _| {
                let selector = self.selectors.get(key);
                selector.is_some_and(|selector| change.states().any(|pod| selector.matches(&pod.metadata.labels)))
            });
        }
        for changed in self.targets.drain() {
            wake(&mut self.tracked, queue, &changed.namespace, |_, tracked| {
                changed.namespace.is_empty() || tracked.target == changed.name
            });
        }
        let everywhere = (!self.store_changes.drain().is_empty()).then(String::new);
        for namespace in std::mem::take(&mut self.unsettled).into_iter().chain(everywhere) {
            wake(&mut self.tracked, queue, &namespace, |_, _| true);
        }
    }

    async fn reconcile(&mut self, key: &Key) -> Result<Wake, ApiError> {
        let (Some(hpa), Some(tracked)) = (self.hpas.get(key), self.tracked.get_mut(key)) else {
            return Ok(Wake::OnChange);
        };
        let Some(previous) = tracked.rhythm.begin() else { return Ok(tracked.rhythm.due().into()) };
        tracked.history.catch_up(previous);
        let selector = self.selectors.get(key).cloned();
        let mut pass = Pass {
            cx: &self.cx,
            store: &self.store,
            targets: &mut self.targets,
            hpa: &hpa,
            history: &mut tracked.history,
            selectors: &mut self.selectors,
            pods: self.pods.in_namespace(&key.namespace),
            status: hpa.status.clone(),
            verdict: None,
            steps: Default::default(),
            next_change: None,
        };
        pass.run().await;
        let Pass { status, verdict, steps, mut next_change, .. } = pass;
        // So that a holdup dates from its own start.
        if !std::mem::replace(&mut tracked.is_held_up, verdict.is_some()) && verdict.is_some() {
            self.cx.clear_verdict(&hpa);
        }
        self.cx.set_verdict(&hpa, Reckoning { hpa: hpa.clone(), holdup: verdict, steps });
        if self.selectors.get(key) != selector.as_ref() {
            self.unsettled.push(key.namespace.to_string());
        }
        // As upstream, a failure waits for the next sync.
        if self.cx.update_status(&hpa, &hpa.status, &status).await.is_err() || self.cx.take_setback().is_some() {
            next_change = Some(self.cx.now());
        }
        Ok(next_change.map(|time| tracked.rhythm.request_from(time)).into())
    }
}
