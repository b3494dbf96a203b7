//! The HorizontalPodAutoscaler controller.
//!
//! Upstream syncs each HPA every 15 s. Here a sync runs at those same times, but only if it could differ from the last.

mod history;
mod measure;
mod outcome;
mod proposal;
mod reckoning;
mod standstill;
mod sync;
mod types;

use std::{collections::BTreeMap, time::Duration};

use towtank_metrics::{MetricStore, Rhythm, Targets};
use towtank_objects::Pod;
use towtank_runtime::{
    ApiError, Context, Controller, Feed, Inbox, Key, LabelSelector, Manager, Queue, View, Wake, later,
};

use self::{
    history::{History, Moment},
    reckoning::Reckoning,
    standstill::Standstill,
    sync::Pass,
    types::Hpa,
};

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
    standstill: Option<Standstill>,
}

impl Tracked {
    /// Has it sync when it is next due.
    fn wake(&mut self, key: &Key, queue: &mut Queue<Key>) {
        self.standstill = None;
        queue.add_at(key.clone(), self.rhythm.request());
    }
}

/// An empty namespace means all.
fn in_namespace<'a>(
    hpas: &'a mut BTreeMap<Key, Tracked>,
    namespace: &'a str,
) -> impl Iterator<Item = (&'a Key, &'a mut Tracked)> {
    hpas.range_mut(Key::new(namespace, "")..)
        .take_while(move |(key, _)| namespace.is_empty() || key.namespace == namespace)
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
                standstill: None,
            });
            tracked.target.clone_from(&hpa.spec.scale_target_ref.name);
            tracked.wake(&key, queue);
        }
        for change in self.pods.drain() {
            for (key, tracked) in in_namespace(&mut self.tracked, change.latest().namespace()) {
                let selector = self.selectors.get(key);
                if selector.is_some_and(|selector| change.states().any(|pod| selector.matches(&pod.metadata.labels))) {
                    tracked.wake(key, queue);
                }
                // A pod that it does not select can still share the load of those that it does.
                tracked.standstill.take_if(|still| change.states().any(|pod| still.outlook.depends_on(pod)));
            }
        }
        for changed in self.targets.drain() {
            in_namespace(&mut self.tracked, &changed.namespace)
                .filter(|(_, tracked)| changed.namespace.is_empty() || tracked.target == changed.name)
                .for_each(|(key, tracked)| tracked.wake(key, queue));
        }
        let everywhere = (!self.store_changes.drain().is_empty()).then(String::new);
        for namespace in std::mem::take(&mut self.unsettled).into_iter().chain(everywhere) {
            in_namespace(&mut self.tracked, &namespace).for_each(|(key, tracked)| tracked.wake(key, queue));
        }
    }

    async fn reconcile(&mut self, key: &Key) -> Result<Wake, ApiError> {
        let (Some(hpa), Some(tracked)) = (self.hpas.get(key), self.tracked.get_mut(key)) else {
            return Ok(Wake::OnChange);
        };
        let Some(previous) = tracked.rhythm.begin() else { return Ok(tracked.rhythm.due().into()) };
        let now = self.cx.now();
        if let Some(still) = tracked.standstill.as_ref().filter(|still| still.holds(&hpa, now) && self.cx.is_alone()) {
            return Ok(still.next_change(now).map(|time| tracked.rhythm.request_from(time)).into());
        }
        tracked.history.catch_up(previous);
        let (selector, neighbours) = (self.selectors.get(key).cloned(), self.pods.in_namespace(&key.namespace));
        let mut pass = Pass {
            cx: &self.cx,
            store: &self.store,
            targets: &mut self.targets,
            hpa: &hpa,
            history: &mut tracked.history,
            selectors: &mut self.selectors,
            neighbours: &neighbours,
            pods: Vec::new(),
            status: hpa.status.clone(),
            verdict: None,
            steps: Default::default(),
            next_change: None,
            follows_usage: false,
        };
        pass.run().await;
        let Pass { mut status, pods, verdict, steps, mut next_change, mut follows_usage, .. } = pass;
        // So that a holdup dates from its own start.
        if !std::mem::replace(&mut tracked.is_held_up, verdict.is_some()) && verdict.is_some() {
            self.cx.clear_verdict(&hpa);
        }
        self.cx.set_verdict(&hpa, Reckoning { hpa: hpa.clone(), holdup: verdict, steps });
        if self.selectors.get(key) != selector.as_ref() {
            self.unsettled.push(key.namespace.to_string());
        }
        // Conditions that are shared with the old status need not be written out to be compared.
        if status.conditions == hpa.status.conditions {
            status.conditions = hpa.status.conditions.clone();
        }
        // As upstream, a failure waits for the next sync.
        if self.cx.update_status(&hpa, &hpa.status, &status).await.is_err() || self.cx.take_setback().is_some() {
            (next_change, follows_usage) = (Some(self.cx.now()), false);
        }
        // A late sync counts the times of its verdict from another phase.
        let is_repeatable = follows_usage && self.cx.now() == later(previous, SYNC_PERIOD);
        let earlier = tracked.standstill.take();
        let written = self.hpas.get(key).filter(|written| is_repeatable && written.status == status);
        tracked.standstill = written.map(|written| Standstill {
            hpa: written,
            synced: now,
            outlook: earlier.map_or_else(|| self.store.usage_outlook(&pods, &neighbours), |earlier| earlier.outlook),
            expires: tracked.history.next_expiry(Moment { now }, &hpa.spec),
        });
        Ok(next_change.map(|time| tracked.rhythm.request_from(time)).into())
    }
}
