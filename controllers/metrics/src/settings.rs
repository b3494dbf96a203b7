//! What a scenario can say about load.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::Deserialize;
use towtank_runtime::{HumanDuration, Labels, Quantity};

pub const MOST_PARTITIONS: u32 = 100_000;

/// What the pods of a workload use. What is left out stays as it was.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct UsageSetting {
    /// The name of a Deployment, StatefulSet, Job, ScaledJob or other owner of pods, or of a bare pod.
    pub workload: String,
    pub namespace: Option<String>,
    /// The container that uses the CPU and memory: the first, unless named.
    pub container: Option<String>,
    pub cpu: Option<Quantity>,
    pub memory: Option<Quantity>,
    /// Custom metrics of the pods, by name.
    #[serde(default)]
    pub metrics: BTreeMap<String, Quantity>,
    /// Whether the amounts are each pod's own, and not totals that the ready pods share.
    #[serde(default)]
    pub per_pod: bool,
    /// How long the amounts take to get there, in a straight line.
    #[serde(default)]
    pub over: HumanDuration,
}

/// An external or object metric, or the value behind a KEDA trigger.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MetricSetting {
    pub name: String,
    /// They tell apart the series of one name. A series with none matches every selector.
    #[serde(default)]
    pub labels: Labels,
    pub value: Option<Quantity>,
    /// How long the value takes to get there, in a straight line.
    #[serde(default)]
    pub over: HumanDuration,
    /// Reading fails with this message until the metric is set again.
    pub error: Option<String>,
}

/// A message queue. What is left out stays as it was.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct QueueSetting {
    pub name: String,
    pub length: Option<u64>,
    /// Messages that arrive now.
    pub add: Option<u64>,
    /// Messages that are taken but not acknowledged, besides those that the consumer's pods hold.
    pub in_flight: Option<u64>,
    /// A topic's partitions, which cap the replicas that Kafka and Event Hubs triggers ask for.
    pub partitions: Option<u32>,
    /// Messages that arrive each second.
    pub fill_rate: Option<f64>,
    /// The workload whose ready pods take messages.
    pub consumer: Option<String>,
    /// The consumer's.
    pub namespace: Option<String>,
    /// Messages that each ready pod takes each second.
    pub drain_rate: Option<f64>,
    /// Messages that each pod takes when it becomes ready. They are in flight for as long as it stays so.
    pub taken_at_start: Option<u64>,
    /// Reading fails with this message until the queue is set again.
    pub error: Option<String>,
}

/// The field at fault, and why.
type Checked = Result<(), (String, String)>;

fn require(holds: bool, field: &str, cause: &str) -> Checked {
    if holds { Ok(()) } else { Err((field.into(), cause.into())) }
}

impl UsageSetting {
    pub fn check(&self) -> Checked {
        require(!self.workload.is_empty(), "workload", "the workload needs a name")?;
        require(!self.workload.contains('/'), "workload", "write the name alone, with no kind or namespace")?;
        for (field, amount) in [("cpu", self.cpu), ("memory", self.memory)] {
            require(!amount.is_some_and(Quantity::is_negative), field, "usage cannot be negative")?;
        }
        let says_something = self.cpu.is_some() || self.memory.is_some() || !self.metrics.is_empty();
        require(says_something, "workload", "give the workload's cpu, memory or metrics")
    }
}

impl MetricSetting {
    pub fn check(&self) -> Checked {
        require(!self.name.is_empty(), "name", "the metric needs a name")?;
        require(self.value.is_some() != self.error.is_some(), "name", "give the metric either a value or an error")
    }
}

impl QueueSetting {
    pub fn check(&self) -> Checked {
        require(!self.name.is_empty(), "name", "the queue needs a name")?;
        for (field, rate) in [("fillRate", self.fill_rate), ("drainRate", self.drain_rate)] {
            let sane = rate.is_none_or(|rate| (0.0..=1e12).contains(&rate));
            require(sane, field, "a rate is from 0 to 1e12 messages a second")?;
        }
        let sane = self.partitions.is_none_or(|count| (1..=MOST_PARTITIONS).contains(&count));
        require(sane, "partitions", &format!("a queue has from 1 to {MOST_PARTITIONS} partitions"))?;
        let consumer = self.consumer.as_deref();
        require(!consumer.is_some_and(|name| name.contains('/')), "consumer", "write the name alone")?;
        let drains = self.drain_rate.is_some() || self.taken_at_start.is_some();
        require(consumer.is_some() || !drains, "name", "name the consumer whose pods take the messages")?;
        require(consumer.is_some() || self.namespace.is_none(), "namespace", "only a consumer has a namespace")
    }
}

fn ramp(over: HumanDuration) -> String {
    if over.0.is_zero() { String::new() } else { format!(" over {over}") }
}

/// These follow the subject's name in the timeline.
impl fmt::Display for UsageSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let resources = [("cpu", self.cpu), ("memory", self.memory)].into_iter();
        let amounts = resources.filter_map(|(name, amount)| Some(format!("{name} {}", amount?)));
        let amounts: Vec<_> =
            amounts.chain(self.metrics.iter().map(|(name, amount)| format!("{name} {amount}"))).collect();
        write!(f, "goes to {} {}{}", amounts.join(", "), if self.per_pod { "a pod" } else { "in all" }, ramp(self.over))
    }
}

impl fmt::Display for MetricSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.error {
            Some(error) => write!(f, "fails: {error}"),
            None => write!(f, "goes to {}{}", self.value.unwrap_or_default().as_f64(), ramp(self.over)),
        }
    }
}

impl fmt::Display for QueueSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let consumer = self.consumer.as_deref().unwrap_or_default();
        let parts = [
            self.length.map(|length| format!("holds {length}")),
            self.add.map(|count| format!("gains {count}")),
            self.in_flight.map(|count| format!("has {count} in flight")),
            self.partitions.map(|count| format!("has {count} partition{}", if count == 1 { "" } else { "s" })),
            self.fill_rate.map(|rate| format!("fills at {rate}/s")),
            self.drain_rate.map(|rate| format!("drains at {rate}/s for each pod of {consumer}")),
            self.taken_at_start.map(|count| format!("loses {count} to each new pod of {consumer}")),
            self.error.as_ref().map(|error| format!("fails: {error}")),
        ];
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        f.write_str(&if parts.is_empty() { "can be read".into() } else { parts.join(", ") })
    }
}
