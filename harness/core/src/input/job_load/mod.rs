//! Load: Jobs that arrive as time passes, drawn from the seed or replayed from a trace.

mod rate;
mod stream;
mod template;
mod trace;
mod traits;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fastrand::Rng;
#[cfg(feature = "cli")]
pub(crate) use stream::Keys as StreamKeys;
use stream::Stream;
pub(crate) use template::Template;
use towtank_runtime::{Quantity, json::Value, names};
#[cfg(feature = "cli")]
pub(crate) use trace::Keys as TraceKeys;
use trace::Trace;

use super::Document;
use crate::error::Result;

const MOST_JOBS: usize = 1_000_000;
const MOST_PODS: u32 = 100_000;
const MOST_GPUS: u32 = 1_024;
/// How long a job may run, and how late it may arrive.
const LONGEST: Duration = crate::input::limits::LONGEST_WAIT;
/// With a number after it, a name must still fit the label that a Job's pods get.
const LONGEST_NAME: usize = 50;

/// A `jobs` or `trace` step, read and checked.
#[derive(Clone)]
pub(crate) struct JobLoad {
    /// What its Jobs are named after, and what its draws depend on besides the seed.
    pub name: String,
    pub template: Arc<Template>,
    origin: Origin,
}

#[derive(Clone)]
enum Origin {
    Stream(Arc<Stream>),
    Trace(Arc<Trace>),
}

/// One Job to come.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Arrival {
    /// From the step.
    pub after: Duration,
    pub name: String,
    /// What a trace calls it, where that is no name for a Job.
    pub written_name: Option<String>,
    pub shape: Shape,
}

/// What sets one Job apart from the template. The amounts are of one pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Shape {
    pub namespace: Option<Arc<str>>,
    pub queue: Option<Arc<str>>,
    pub priority: Option<Arc<str>>,
    pub pods: Option<u32>,
    pub gpus: Option<u32>,
    pub cpu: Option<Quantity>,
    pub memory: Option<Quantity>,
    pub duration: Option<Duration>,
    pub gang: Option<bool>,
    pub checkpoint_every: Option<Duration>,
    pub extras: Option<Arc<Extras>>,
}

/// What few jobs' pods have.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Extras {
    pub node_selector: BTreeMap<String, String>,
    /// A label of nodes, and the values of which it must have one.
    pub gpu_types: Option<(String, Vec<String>)>,
    /// Extended resources besides whole GPUs.
    pub resources: BTreeMap<String, u64>,
    /// Fields of a pod's spec, as a dump has them.
    pub spec: Option<Value>,
}

impl JobLoad {
    /// The argument of a `jobs` step.
    pub fn read_streams(argument: &Document) -> Result<Vec<Self>> {
        argument.one_or_many().iter().map(stream::read).collect()
    }

    /// The argument of a `trace` step.
    pub fn read_traces(argument: &Document) -> Result<Vec<Self>> {
        argument.one_or_many().iter().map(trace::read).collect()
    }

    /// In order of time. Nothing of the cluster goes in, so every configuration gets the same.
    pub fn arrivals(&self, rng: Rng) -> Vec<Arrival> {
        match &self.origin {
            Origin::Stream(stream) => stream.arrivals(&self.name, rng),
            Origin::Trace(trace) => trace.arrivals(rng),
        }
    }

    pub fn warnings(&self) -> &[String] {
        match &self.origin {
            Origin::Stream(stream) => &stream.warnings,
            Origin::Trace(trace) => &trace.warnings,
        }
    }
}

impl Shape {
    /// What it leaves open comes from `other`.
    fn or(self, other: Self) -> Self {
        Self {
            namespace: self.namespace.or(other.namespace),
            queue: self.queue.or(other.queue),
            priority: self.priority.or(other.priority),
            pods: self.pods.or(other.pods),
            gpus: self.gpus.or(other.gpus),
            cpu: self.cpu.or(other.cpu),
            memory: self.memory.or(other.memory),
            duration: self.duration.or(other.duration),
            gang: self.gang.or(other.gang),
            checkpoint_every: self.checkpoint_every.or(other.checkpoint_every),
            extras: match (self.extras, other.extras) {
                (Some(own), Some(other)) => Arc::unwrap_or_clone(own).or(Arc::unwrap_or_clone(other)).if_any(),
                (own, other) => own.or(other),
            },
        }
    }
}

impl Extras {
    fn or(self, other: Self) -> Self {
        Self {
            node_selector: other.node_selector.into_iter().chain(self.node_selector).collect(),
            gpu_types: self.gpu_types.or(other.gpu_types),
            resources: other.resources.into_iter().chain(self.resources).collect(),
            spec: self.spec.or(other.spec),
        }
    }

    fn if_any(self) -> Option<Arc<Self>> {
        (self != Self::default()).then(|| Arc::new(self))
    }
}

fn read_name(document: &Document, written: Option<String>, default: &str) -> Result<String> {
    let name = written.unwrap_or_else(|| default.to_owned());
    if name.len() > LONGEST_NAME || !names::dns_label(&name).is_empty() {
        let error = document.error("name", format!("{name:?} cannot start the name of a Job"));
        return Err(error.help(format!("use at most {LONGEST_NAME} lower-case letters, digits and hyphens")));
    }
    Ok(name)
}
