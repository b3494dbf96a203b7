//! What the jobs of a load are like: `each`, and the entries of `mix`.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc, time::Duration};

use fastrand::Rng;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned},
};
use towtank_runtime::{HumanDuration, Quantity, json::Value, names};

use super::{Extras, LONGEST, MOST_GPUS, MOST_PODS, Shape};
use crate::{error::Result, input::Document};

/// The 95th percentile of the standard normal distribution.
const Z_95: f64 = 1.644_853_626_951_472;
/// In bytes. No container runs in less, so whoever writes less has meant another unit.
pub(super) const LEAST_MEMORY: f64 = 1e6;

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Traits {
    pub weight: Option<f64>,
    namespace: OneOf<Arc<str>>,
    queue: OneOf<Arc<str>>,
    priority: OneOf<Arc<str>>,
    pods: OneOf<u32>,
    gpus: OneOf<u32>,
    #[schemars(with = "Value")]
    cpu: OneOf<Quantity>,
    #[schemars(with = "Value")]
    memory: OneOf<Quantity>,
    duration: OneOf<Length>,
    /// Its pods make progress only while all of them run.
    gang: OneOf<bool>,
    /// Work up to the last checkpoint outlives an eviction. With `0s`, all of it does.
    checkpoint_every: OneOf<HumanDuration>,
    node_selector: OneOf<BTreeMap<String, String>>,
    #[serde(skip)]
    pub warning: Option<String>,
}

impl Traits {
    /// The `each` of a step.
    pub fn common_to(step: &Document) -> Result<Self> {
        Ok(step.get("each").map(|each| Self::unweighted(&each)).transpose()?.unwrap_or_default())
    }

    pub fn unweighted(document: &Document) -> Result<Self> {
        let traits = Self::read(document)?;
        match traits.weight {
            Some(_) => Err(document.error("weight", "only an entry of `mix` has a weight")),
            None => Ok(traits),
        }
    }

    pub fn read(document: &Document) -> Result<Self> {
        let mut traits: Self = document.read()?;
        traits.check().map_err(|(key, cause)| document.error(key, format!("{key}: {cause}")))?;
        let tiny = traits.memory.0.iter().find(|amount| !amount.is_zero() && amount.as_f64() < LEAST_MEMORY);
        traits.warning = tiny.map(|amount| {
            let ((file, line), bytes) = (document.place("memory").file_and_line(), amount.as_f64());
            format!("{file}:{line}: each pod asks for only {bytes} bytes of memory; write a unit such as Mi or Gi")
        });
        Ok(traits)
    }

    fn check(&self) -> Result<(), (&'static str, String)> {
        if self.weight.is_some_and(|weight| !(0.0..1e15).contains(&weight)) {
            return Err(("weight", "it must not be negative".to_owned()));
        }
        self.namespace.check("namespace", |name| check_namespace(name))?;
        self.queue.check("queue", |name| check_name(name))?;
        self.priority.check("priority", |name| check_name(name))?;
        self.pods.check("pods", |pods| check_pods(*pods))?;
        self.gpus.check("gpus", |gpus| check_gpus(*gpus))?;
        self.node_selector.check("nodeSelector", |labels| {
            labels.iter().try_for_each(|(key, value)| check_key(key).and_then(|()| check_label_value(value)))
        })?;
        self.cpu.check("cpu", |amount| check_amount(*amount))?;
        self.memory.check("memory", |amount| check_amount(*amount))
    }

    pub fn has_duration(&self) -> bool {
        !self.duration.0.is_empty()
    }

    /// The number of pods, unless that is left open or to chance.
    pub fn fixed_pods(&self) -> Option<u32> {
        self.pods.0.first().copied().filter(|_| self.pods.0.len() == 1)
    }

    /// It always takes as many draws, so a change to one trait leaves the others of every job as they were.
    pub fn draw(&self, rng: &mut Rng) -> Shape {
        let chances = [rng.f64(), rng.f64()];
        // One more draw from `rng` would change every later job of the loads that users have stored.
        let aside = &mut Rng::with_seed(chances[0].to_bits());
        Shape {
            namespace: self.namespace.draw(rng),
            queue: self.queue.draw(rng),
            priority: self.priority.draw(rng),
            pods: self.pods.draw(rng),
            gpus: self.gpus.draw(rng),
            cpu: self.cpu.draw(rng),
            memory: self.memory.draw(rng),
            duration: self.duration.draw(rng).map(|length| length.at(chances)),
            gang: self.gang.draw(aside),
            checkpoint_every: self.checkpoint_every.draw(aside).map(|every| every.0),
            extras: self
                .node_selector
                .draw(aside)
                .and_then(|node_selector| Extras { node_selector, ..Extras::default() }.if_any()),
        }
    }
}

pub(super) fn check_namespace(name: &str) -> Result<(), String> {
    let is_valid = names::dns_label(name).is_empty();
    require(is_valid, || format!("{name:?} is no name of a namespace: use lower-case letters, digits and hyphens"))
}

/// Of a LocalQueue or a WorkloadPriorityClass, which a label must hold.
pub(super) fn check_name(name: &str) -> Result<(), String> {
    let is_valid = names::subdomain(name).is_empty() && names::label_value(name).is_empty();
    require(is_valid, || format!("{name:?} is no name of an object: use at most 63 of a-z, 0-9, `-` and `.`"))
}

/// Of a label or a resource.
pub(super) fn check_key(key: &str) -> Result<(), String> {
    require(names::qualified_name(key).is_empty(), || format!("{key:?} is no name such as example.com/model"))
}

pub(super) fn check_label_value(value: &str) -> Result<(), String> {
    let is_valid = names::label_value(value).is_empty();
    require(is_valid, || format!("{value:?} is no value of a label: use at most 63 letters, digits, `-`, `_` and `.`"))
}

pub(super) fn check_pods(pods: u32) -> Result<(), String> {
    require((1..=MOST_PODS).contains(&pods), || format!("a job has from 1 to {MOST_PODS} pods, not {pods}"))
}

pub(super) fn check_gpus(gpus: u32) -> Result<(), String> {
    require(gpus <= MOST_GPUS, || format!("a pod has at most {MOST_GPUS} GPUs, not {gpus}"))
}

pub(super) fn check_amount(amount: Quantity) -> Result<(), String> {
    require(!amount.is_negative(), || format!("{amount} is negative"))
}

fn require(holds: bool, cause: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(cause()) }
}

/// A value, or a list of equally likely ones. It is empty if the key is absent.
#[derive(Clone)]
struct OneOf<T>(Vec<T>);

impl<T: Clone> OneOf<T> {
    fn draw(&self, rng: &mut Rng) -> Option<T> {
        self.0.get((rng.f64() * self.0.len() as f64) as usize).cloned()
    }

    fn check<K>(&self, key: K, check: impl Fn(&T) -> Result<(), String>) -> Result<(), (K, String)> {
        self.0.iter().try_for_each(check).map_err(|cause| (key, cause))
    }
}

impl<T> Default for OneOf<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for OneOf<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = match Value::deserialize(deserializer)? {
            Value::Array(values) if values.is_empty() => return Err(de::Error::custom("the list is empty")),
            Value::Array(values) => values,
            value => vec![value].into(),
        };
        values.iter().map(T::deserialize).collect::<Result<_, _>>().map(Self).map_err(de::Error::custom)
    }
}

impl<T: JsonSchema> JsonSchema for OneOf<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("OneOf{}", T::schema_name()).into()
    }

    fn json_schema(types: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [types.subschema_for::<T>(), types.subschema_for::<Vec<T>>()]})
    }
}

/// How long a job runs, in seconds.
#[derive(Clone, Copy)]
enum Length {
    Even { min: f64, max: f64 },
    LogNormal { median: f64, sigma: f64, max: f64 },
}

impl Length {
    fn at(self, [first, second]: [f64; 2]) -> Duration {
        let seconds = match self {
            Self::Even { min, max } => min + ((max - min) * first).round(),
            Self::LogNormal { median, sigma, max } => {
                // The Box-Muller transform.
                let normal = (-2.0 * (1.0 - first).ln()).sqrt() * (std::f64::consts::TAU * second).cos();
                (median * (sigma * normal).exp()).round().max(1.0).min(max)
            }
        };
        Duration::from_secs_f64(seconds).min(LONGEST)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Spread {
    min: Option<HumanDuration>,
    max: Option<HumanDuration>,
    median: Option<HumanDuration>,
    p95: Option<HumanDuration>,
}

impl JsonSchema for Length {
    fn schema_name() -> Cow<'static, str> {
        "Length".into()
    }

    fn json_schema(types: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [types.subschema_for::<HumanDuration>(), types.subschema_for::<Spread>()]})
    }
}

impl<'de> Deserialize<'de> for Length {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = Value::deserialize(deserializer)?;
        let bounds = if written.is_object() {
            let Spread { min, max, median, p95 } = Spread::deserialize(&written).map_err(de::Error::custom)?;
            [min, max, median, p95]
        } else {
            let fixed = HumanDuration::deserialize(&written).map_err(de::Error::custom)?;
            [Some(fixed), Some(fixed), None, None]
        };
        if bounds.iter().flatten().any(|bound| bound.0 > LONGEST) {
            return Err(de::Error::custom("a job runs for at most 10 years"));
        }
        match bounds.map(|bound| bound.map(|bound| bound.0.as_secs_f64())) {
            [Some(min), Some(max), None, None] if min <= max => Ok(Self::Even { min, max }),
            [None, max, Some(median), Some(p95)] if 0.0 < median && median <= p95 && p95 <= max.unwrap_or(p95) => {
                let max = max.unwrap_or(LONGEST.as_secs_f64());
                Ok(Self::LogNormal { median, sigma: (p95 / median).ln() / Z_95, max })
            }
            _ => Err(de::Error::custom("write {min, max}, {median, p95} or {median, p95, max}, in rising order")),
        }
    }
}
