//! Pods' usage, metrics and queues, as the scenario has set them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use towtank_objects::{Pod, PodPhase};
use towtank_runtime::{CPU, Cache, Clock, Key, LabelSelector, Labels, MEMORY, Manager, Timestamp, Topic, View};

use crate::{
    MetricSetting, QueueSetting, UsageSetting,
    curves::{MessageQueue, QueueState, Ramp},
    usage::{Load, Sample, UsageOutlook, belongs_to, is_serving, workload_of},
};

/// Clones share the values.
#[derive(Clone)]
pub struct MetricStore(Arc<Shared>);

struct Shared {
    clock: Clock,
    pods: Cache<Pod>,
    state: Mutex<State>,
    changes: Topic<()>,
    adapter: OnceLock<Box<dyn ExternalMetrics>>,
}

#[derive(Default)]
struct State {
    /// By workload.
    usage: BTreeMap<Key, Load>,
    metrics: BTreeMap<String, BTreeMap<Labels, Ramp>>,
    queues: BTreeMap<String, MessageQueue>,
    errors: BTreeMap<String, String>,
    /// For each workload and container that was given a load, whether it has run since.
    loaded: BTreeMap<(Key, String), bool>,
    /// The metrics and queues that something has asked for.
    read: BTreeSet<String>,
    /// Those whose partitions would have capped a trigger, had the scenario given them.
    uncapped: BTreeSet<String>,
}

/// A system that answers for some external metrics itself, as KEDA does for those of its ScaledObjects.
pub trait ExternalMetrics: Send + Sync {
    /// `None` if the metric is not its own.
    fn read(
        &self,
        store: &MetricStore,
        namespace: &str,
        name: &str,
        selector: &LabelSelector,
    ) -> Option<Result<f64, String>>;

    /// As [`MetricStore::next_change`].
    fn next_change(&self, store: &MetricStore, namespace: &str, selector: &LabelSelector) -> Option<Timestamp>;
}

impl MetricStore {
    pub fn new(manager: &Manager) -> Self {
        Self(Arc::new(Shared {
            clock: manager.clock().clone(),
            pods: manager.cache(),
            state: Mutex::default(),
            changes: Topic::default(),
            adapter: OnceLock::new(),
        }))
    }

    /// As in Kubernetes, there is room for one. A second is dropped.
    pub fn serve_external_metrics(&self, adapter: impl ExternalMetrics + 'static) {
        self.0.adapter.get_or_init(|| Box::new(adapter));
    }

    /// Says that some value has jumped or changed course.
    pub fn changes(&self) -> &Topic<()> {
        &self.0.changes
    }

    pub fn now(&self) -> Timestamp {
        self.0.clock.now()
    }

    pub fn set_usage(&self, setting: &UsageSetting) {
        let container = setting.container.as_deref().unwrap_or_default();
        let resources = [(CPU, setting.cpu), (MEMORY, setting.memory)];
        let resources = resources.into_iter().filter_map(|(name, amount)| Some((name, container, amount?)));
        let metrics = setting.metrics.iter().map(|(name, amount)| (name.as_str(), "", *amount));
        let workload = key(setting.namespace.as_deref(), &setting.workload);
        self.change(|state| {
            let has_run = state.loaded.entry((workload.clone(), container.into())).or_default();
            *has_run = *has_run || self.is_running(&workload, container);
            let workload = state.usage.entry(workload).or_default();
            for (name, container, amount) in resources.chain(metrics) {
                let usage = workload.entry((name.into(), container.into())).or_default();
                usage.amount.head_for(amount.as_f64(), self.now(), self.0.clock.after(setting.over.0));
                usage.per_pod = setting.per_pod;
            }
        });
    }

    pub fn set_metric(&self, setting: &MetricSetting) {
        self.change(|state| {
            state.set_error(&setting.name, setting.error.as_deref());
            if let Some(value) = setting.value {
                state.queues.remove(&setting.name);
                let series = state.metrics.entry(setting.name.clone()).or_default().entry(setting.labels.clone());
                series.or_default().head_for(value.as_f64(), self.now(), self.0.clock.after(setting.over.0));
            }
        });
    }

    pub fn set_queue(&self, setting: &QueueSetting) {
        self.change(|state| {
            state.set_error(&setting.name, setting.error.as_deref());
            state.metrics.remove(&setting.name);
            let queue = state.queues.entry(setting.name.clone()).or_default();
            queue.catch_up(self.now());
            queue.level = setting.length.map_or(queue.level, |length| length as f64) + setting.add.unwrap_or(0) as f64;
            queue.in_flight = setting.in_flight.map_or(queue.in_flight, |count| count as f64);
            queue.partitions = setting.partitions.or(queue.partitions);
            queue.fill_rate = setting.fill_rate.unwrap_or(queue.fill_rate);
            queue.drain_rate = setting.drain_rate.unwrap_or(queue.drain_rate);
            queue.taken_at_start = setting.taken_at_start.map_or(queue.taken_at_start, |count| count as f64);
            if let Some(consumer) = &setting.consumer {
                let consumer = key(setting.namespace.as_deref(), consumer);
                queue.set_serving(&self.serving(&consumer));
                queue.consumer = Some(consumer);
            }
        });
    }

    /// A word on each setting that has had no effect.
    pub fn unapplied(&self) -> Vec<String> {
        let state = self.0.state.lock();
        let idle = state
            .loaded
            .iter()
            .filter(|((workload, container), has_run)| !**has_run && !self.is_running(workload, container));
        let loads = idle.map(|((workload, container), _)| match container.as_str() {
            "" => format!("the load of {workload} has applied to no pod"),
            _ => format!("the load of {workload} has applied to no pod with a container {container}"),
        });
        let names: BTreeSet<&String> =
            state.metrics.keys().chain(state.queues.keys()).chain(state.errors.keys()).collect();
        let unread = names.into_iter().filter(|name| !state.read.contains(*name));
        let noun = |name| if state.queues.contains_key(name) { "queue" } else { "metric" };
        let uncapped = state.uncapped.iter().map(|name| {
            format!(
                "KEDA caps replicas at the partitions of {name}, which are not known: give `partitions` in a queue step"
            )
        });
        loads.chain(unread.map(|name| format!("nothing has read the {} {name}", noun(name)))).chain(uncapped).collect()
    }

    fn is_running(&self, workload: &Key, container: &str) -> bool {
        let pods = self.0.pods.in_namespace(&workload.namespace);
        let mut running = pods.iter().filter(|pod| pod.status.phase == PodPhase::Running);
        running.any(|pod| belongs_to(pod, workload) && has_container(pod, container))
    }

    /// For a pod that runs, or has until now.
    pub(crate) fn mark_applied(&self, workload: &Key, pod: &Pod) {
        let mut state = self.0.state.lock();
        let own =
            state.loaded.range_mut((workload.clone(), String::new())..).take_while(|((key, _), _)| key == workload);
        own.for_each(|((_, container), has_run)| *has_run |= has_container(pod, container));
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.0.state.lock());
        self.0.changes.publish(());
    }

    /// A queue's length, or the sum of the matching series of a metric. `None` if the scenario has set neither.
    pub fn read(&self, name: &str, selector: &LabelSelector) -> Option<Result<f64, String>> {
        let (mut state, now) = (self.0.state.lock(), self.now());
        if !state.read.contains(name) {
            state.read.insert(name.to_owned());
        }
        if let Some(error) = state.errors.get(name) {
            return Some(Err(error.clone()));
        }
        if let Some(queue) = state.queues.get(name) {
            return Some(Ok(queue.length(now)));
        }
        let series = state.metrics.get(name)?.iter();
        let matching = series.filter(|(labels, _)| labels.is_empty() || selector.matches(labels));
        matching.map(|(_, ramp)| ramp.at(now)).reduce(|sum, value| sum + value).map(Ok)
    }

    pub(crate) fn read_external(
        &self,
        namespace: &str,
        name: &str,
        selector: &LabelSelector,
    ) -> Option<Result<f64, String>> {
        let adapted = self.0.adapter.get().and_then(|adapter| adapter.read(self, namespace, name, selector));
        adapted.or_else(|| self.read(name, selector))
    }

    pub fn queue(&self, name: &str) -> Option<QueueState> {
        self.0.state.lock().queues.get(name).map(|queue| queue.state(self.now()))
    }

    /// If they are unknown and that `matters`, the end of the run says so.
    pub fn partitions(&self, name: &str, matters: bool) -> Option<u32> {
        let mut state = self.0.state.lock();
        let partitions = state.queues.get(name).and_then(|queue| queue.partitions);
        if matters && partitions.is_none() {
            state.uncapped.insert(name.to_owned());
        }
        partitions
    }

    pub fn queue_names(&self) -> Vec<String> {
        self.0.state.lock().queues.keys().cloned().collect()
    }

    /// When a metric or queue next reads differently with no word on [`MetricStore::changes`]: now, while it moves.
    pub fn next_change(&self, name: &str) -> Option<Timestamp> {
        let (state, now) = (self.0.state.lock(), self.now());
        let moves = state.queues.get(name).is_some_and(|queue| queue.is_moving(now))
            || state.metrics.get(name).is_some_and(|series| series.values().any(|ramp| ramp.is_moving(now)));
        (moves && !state.errors.contains_key(name)).then_some(now)
    }

    pub fn next_external_change(&self, namespace: &str, name: &str, selector: &LabelSelector) -> Option<Timestamp> {
        let adapted = self.0.adapter.get().and_then(|adapter| adapter.next_change(self, namespace, selector));
        adapted.into_iter().chain(self.next_change(name)).min()
    }

    pub fn next_usage_change(&self, pods: &[Arc<Pod>]) -> Option<Timestamp> {
        let (state, now) = (self.0.state.lock(), self.now());
        let mut usages = pods.iter().filter_map(|pod| state.usage.get(&workload_of(pod))).flat_map(BTreeMap::values);
        usages.any(|usage| usage.amount.is_moving(now)).then_some(now)
    }

    /// For pods of one namespace, all of whose pods are the `neighbours`.
    pub fn usage_outlook(&self, pods: &[Arc<Pod>], neighbours: &[Arc<Pod>]) -> UsageOutlook {
        UsageOutlook::new(&self.0.state.lock().usage, pods, neighbours)
    }

    /// The wanted pods that run and have a load, in one namespace or, if that is empty, in all.
    pub(crate) fn samples(&self, namespace: &str, wanted: impl Fn(&Pod) -> bool) -> Vec<Sample> {
        let state = self.0.state.lock();
        if state.usage.is_empty() {
            return Vec::new();
        }
        let pods = if namespace.is_empty() { self.0.pods.list() } else { self.0.pods.in_namespace(namespace) };
        Sample::all(&state.usage, &pods, wanted, self.now())
    }

    /// Tells the queues that a workload's ready pods have changed, `started` being the UIDs of the new ones.
    pub(crate) fn recount(&self, workload: &Key, started: &[String]) {
        let mut state = self.0.state.lock();
        for queue in state.queues.values_mut().filter(|queue| queue.consumer.as_ref() == Some(workload)) {
            queue.catch_up(self.now());
            started.iter().for_each(|pod| queue.hand_to(pod));
            queue.set_serving(&self.serving(workload));
            self.0.changes.publish(());
        }
    }

    fn serving(&self, workload: &Key) -> BTreeSet<String> {
        let pods = self.0.pods.in_namespace(&workload.namespace);
        pods.iter().filter(|pod| is_serving(pod) && belongs_to(pod, workload)).map(|pod| pod.uid().to_owned()).collect()
    }
}

impl State {
    fn set_error(&mut self, name: &str, error: Option<&str>) {
        match error {
            Some(error) => self.errors.insert(name.into(), error.into()),
            None => self.errors.remove(name),
        };
    }
}

fn key(namespace: Option<&str>, name: &str) -> Key {
    Key::new(namespace.unwrap_or("default"), name)
}

fn has_container(pod: &Pod, name: &str) -> bool {
    name.is_empty() || pod.spec.containers.iter().chain(&pod.spec.init_containers).any(|it| it.name == name)
}
