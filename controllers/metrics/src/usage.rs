//! How a workload's load is shared among its pods, and what the metrics APIs report of it.

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use towtank_objects::{Container, Pod, PodPhase};
use towtank_runtime::{CPU, Key, MEMORY, Timestamp, View, json::Text};

use crate::curves::Ramp;

/// One workload's load, by resource or metric and container. An empty container is the first.
pub type Load = BTreeMap<(Text, Text), Usage>;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub amount: Ramp,
    pub per_pod: bool,
}

impl Usage {
    /// What one pod uses, given how many serve if it is one of them.
    fn share(&self, time: Timestamp, among: Option<usize>) -> f64 {
        match among {
            _ if self.per_pod => self.amount.at(time),
            Some(serving) => self.amount.at(time) / serving as f64,
            None => 0.0,
        }
    }
}

/// What one pod uses now.
pub struct Sample {
    pub pod: Arc<Pod>,
    /// By resource or metric and container. The pods of a workload share them.
    amounts: Rc<[((Text, Text), f64)]>,
}

impl Sample {
    /// For those of the wanted pods that run and have a load. `pods` holds whole namespaces.
    pub fn all(
        loads: &BTreeMap<Key, Load>,
        pods: &[Arc<Pod>],
        wanted: impl Fn(&Pod) -> bool,
        now: Timestamp,
    ) -> Vec<Self> {
        let (mut serving, mut chosen) = (BTreeMap::new(), Vec::new());
        for pod in pods {
            let (workload, serves) = ((pod.namespace(), workload_name(pod)), is_serving(pod));
            *serving.entry(workload).or_insert(0) += usize::from(serves);
            if pod.status.phase == PodPhase::Running && wanted(pod) {
                chosen.push((pod, (workload, serves)));
            }
        }
        let alike = chosen.chunk_by(|(_, one), (_, other)| one == other).filter_map(|alike| {
            let (_, (workload, serves)) = alike[0];
            let (load, among) = (loads.get(&Key::new(workload.0, workload.1))?, serves.then(|| serving[&workload]));
            let amounts: Rc<[_]> = load.iter().map(|(key, usage)| (key.clone(), usage.share(now, among))).collect();
            Some(alike.iter().map(move |(pod, _)| Self { pod: Arc::clone(pod), amounts: amounts.clone() }))
        });
        alike.flatten().collect()
    }

    pub fn metric(&self, name: &str) -> Option<f64> {
        self.amount(name, "")
    }

    pub fn has_resources(&self) -> bool {
        self.amounts.iter().any(|((name, _), _)| name == CPU || name == MEMORY)
    }

    /// Cores or bytes. A container uses no more than its limit.
    pub fn resource(&self, name: &str, container: &Container) -> f64 {
        let is_first = self.pod.spec.containers.first().is_some_and(|first| first.name == container.name);
        let wanted = self.amount(name, &container.name).or(self.amount(name, "").filter(|_| is_first)).unwrap_or(0.0);
        let limit = container.resources.limits.get(name).filter(|limit| !limit.is_zero());
        limit.map_or(wanted, |limit| wanted.min(limit.as_f64()))
    }

    /// A quick test, which errs towards no, that each container uses the same in both pods.
    pub fn is_like(&self, other: &Self) -> bool {
        let (own, others) = (&self.pod.spec, &other.pod.spec);
        Rc::ptr_eq(&self.amounts, &other.amounts)
            && own.containers == others.containers
            && own.init_containers == others.init_containers
    }

    fn amount(&self, name: &str, container: &str) -> Option<f64> {
        self.amounts.iter().find(|(key, _)| key.0 == name && key.1 == container).map(|(_, amount)| *amount)
    }
}

/// What some pods will use, for as long as no load is set and no pod that it depends on changes.
pub struct UsageOutlook {
    workloads: Vec<Key>,
    /// Each resource or metric, with the number of pods that serve it.
    usages: Vec<(Text, Usage, usize)>,
}

impl UsageOutlook {
    /// `neighbours` are all the pods of the namespace.
    pub(crate) fn new(loads: &BTreeMap<Key, Load>, pods: &[Arc<Pod>], neighbours: &[Arc<Pod>]) -> Self {
        let mut workloads: Vec<_> = pods.iter().map(|pod| workload_of(pod)).collect();
        workloads.sort();
        workloads.dedup();
        let mut usages = Vec::new();
        for (workload, load) in workloads.iter().filter_map(|workload| loads.get_key_value(workload)) {
            let serving = neighbours.iter().filter(|pod| is_serving(pod) && belongs_to(pod, workload)).count();
            usages.extend(load.iter().map(|((name, _), usage)| (name.clone(), *usage, serving)));
        }
        Self { workloads, usages }
    }

    pub fn depends_on(&self, pod: &Pod) -> bool {
        self.workloads.iter().any(|workload| belongs_to(pod, workload))
    }

    pub fn is_moving(&self, now: Timestamp) -> bool {
        self.usages.iter().any(|(_, usage, _)| usage.amount.is_moving(now))
    }

    /// Whether the metrics APIs, which round, report the same at both times.
    pub fn reads_alike(&self, reported: Reported<'_>, one: Timestamp, other: Timestamp) -> bool {
        let (Reported::Resource(name) | Reported::Metric(name)) = reported;
        let rounded = if matches!(reported, Reported::Resource(MEMORY)) { kibibytes } else { thousandths };
        self.usages.iter().filter(|(known, ..)| known == name).all(|(_, usage, serving)| {
            let at = |time| rounded(usage.share(time, Some(*serving).filter(|count| *count > 0)));
            at(one) == at(other)
        })
    }
}

/// A part of pods' usage, by the API that reports it.
#[derive(Clone, Copy)]
pub enum Reported<'a> {
    Resource(&'a str),
    Metric(&'a str),
}

/// Rounded down, so that the shares of a total never add up to more than it.
pub fn thousandths(value: f64) -> i64 {
    (value * 1000.0 + 1e-6).floor() as i64
}

pub fn kibibytes(bytes: f64) -> i64 {
    (bytes / 1024.0).round() as i64
}

pub fn is_serving(pod: &Pod) -> bool {
    pod.is_active() && pod.is_ready()
}

pub fn workload_of(pod: &Pod) -> Key {
    Key::new(pod.namespace(), workload_name(pod))
}

pub fn belongs_to(pod: &Pod, workload: &Key) -> bool {
    workload.namespace == pod.namespace() && workload.name == workload_name(pod)
}

/// The name by which a scenario knows a pod: its ScaledJob's, its Deployment's, its controller's or its own.
fn workload_name(pod: &Pod) -> &str {
    let owner = pod.controller().map_or(pod.name(), |owner| &owner.name);
    let hash = pod.label("pod-template-hash").or_else(|| pod.label("rollouts-pod-template-hash"));
    let deployment = hash.and_then(|hash| owner.strip_suffix(hash)?.strip_suffix('-'));
    pod.label("scaledjob.keda.sh/name").or(deployment).unwrap_or(owner)
}
