//! Reads a ScaledObject's triggers, for its polls and for its HPA, with the fallback and the formula applied.
//!
//! Upstream: `getScaledObjectState` and `GetScaledObjectMetrics` in `pkg/scaling/scale_handler.go`, and
//! `GetMetricsWithFallback` in `pkg/fallback/fallback.go`.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use towtank_metrics::{ExternalMetrics, MetricStore};
use towtank_runtime::{Key, LabelSelector, Timestamp, Topic};

use crate::{
    api::{Fallback, Health, OBJECT_LABEL, ObjectSpec},
    formula::Formula,
    happened::Active,
    scalers::{Scalers, Sighting, Target, in_thousandths},
};

pub const COMPOSITE_METRIC: &str = "composite-metric";

/// The one metric that `scalingModifiers` puts in place of the triggers' own.
pub struct Composite {
    formula: Formula,
    pub target: Target,
    activation: f64,
}

impl Composite {
    pub fn of(spec: &ObjectSpec) -> Result<Option<Self>, String> {
        let Some(modifiers) = spec.modifiers() else { return Ok(None) };
        let invalid = |part: &str, cause: &str| format!("error validating {part} in ScalingModifiers\n{cause}");
        if modifiers.formula.is_empty() {
            return Err("error ScalingModifiers.Formula is mandatory".into());
        }
        if modifiers.target.is_empty() {
            return Err(invalid("formula", "formula is given but target is empty"));
        }
        let names: Vec<_> =
            spec.triggers.iter().filter(|one| !one.is_resource()).map(|one| one.name.as_str()).collect();
        let formula = Formula::parse(&modifiers.formula, &names).map_err(|error| invalid("formula", &error))?;
        let target = modifiers.target.parse().ok().filter(|target| *target > 0.0).ok_or_else(|| {
            invalid("target", "error converting target for scalingModifiers (string->float) to valid target")
        })?;
        let activation = match modifiers.activation_target.as_str() {
            "" => 0.0,
            text => text
                .parse()
                .map_err(|_| format!("scalingModifiers.ActivationTarget parsing error: {text:?} is not a number"))?,
        };
        Ok(Some(Self { formula, target: Target::new(target, &modifiers.metric_type), activation }))
    }
}

pub struct ScalersCache {
    pub scalers: Scalers,
    pub composite: Option<Composite>,
    pub fallback: Option<Fallback>,
    /// The target's, which a fallback's value depends on.
    pub replicas: i32,
    pub ready_replicas: usize,
    /// For each external scaler, its failures in a row.
    failures: Vec<i32>,
    /// For each external scaler with `useCachedMetrics`, what the last poll read.
    cached: Vec<Option<Result<f64, String>>>,
}

#[derive(Clone, Copy)]
enum Reading {
    Measured(f64),
    Fallback(f64),
}

/// What one poll found.
#[derive(Default)]
pub struct ScaledObjectState {
    pub is_active: bool,
    /// The metrics of the active triggers, and what each of them reads.
    pub active: Vec<(String, Active)>,
    pub errors: Vec<String>,
    pub falls_back: bool,
    pub sightings: Vec<Sighting>,
    /// What the formula gives, and what it must exceed to be active.
    pub formula: Option<(f64, f64)>,
    /// Whether the HPA will now be told something else.
    pub cache_changed: bool,
}

impl Reading {
    fn value(self) -> f64 {
        let (Self::Measured(value) | Self::Fallback(value)) = self;
        in_thousandths(value)
    }
}

impl ScalersCache {
    /// Failures go on counting from `health`, as the status holds it.
    pub fn new(spec: &ObjectSpec, scalers: Scalers, health: &BTreeMap<String, Health>) -> Result<Self, String> {
        let past = |metric| health.get(metric).map_or(0, |health| health.number_of_failures);
        // Upstream takes a formula's target as a whole number here, and has no fallback if it is none.
        let usable = spec.modifiers().is_none_or(|modifiers| modifiers.target.parse::<i64>().is_ok());
        Ok(Self {
            composite: Composite::of(spec)?,
            fallback: spec.fallback.filter(|_| usable),
            replicas: 0,
            ready_replicas: 0,
            failures: scalers.external.iter().map(|scaler| past(&scaler.metric)).collect(),
            cached: vec![None; scalers.external.len()],
            scalers,
        })
    }

    pub fn poll(&mut self, store: &MetricStore) -> ScaledObjectState {
        let (mut state, mut readings) = (ScaledObjectState::default(), Vec::new());
        for index in 0..self.scalers.external.len() {
            let measured = self.scalers.external[index].read(store);
            state.sightings.push(self.scalers.external[index].sighting(&measured, store));
            let active = measured.as_ref().ok().filter(|one| one.is_active).map(|one| one.found);
            let reading = self.judge(index, measured.map(|one| one.value));
            let scaler = &self.scalers.external[index];
            if scaler.use_cached_metrics {
                let record = Some(reading.clone().map(Reading::value));
                state.cache_changed |= self.cached[index] != record;
                self.cached[index] = record;
            }
            match &reading {
                Ok(Reading::Fallback(_)) => {
                    state.falls_back = true;
                    state.active.push((scaler.metric.clone(), Active::Fallback { metric: scaler.metric.clone() }));
                }
                Ok(Reading::Measured(_)) => {
                    state.active.extend(active.map(|found| (scaler.metric.clone(), scaler.describe(found, store))));
                }
                Err(error) => state.errors.push(error.clone()),
            }
            readings.push(reading);
        }
        if let Some(composite) = &self.composite {
            let value = combine(composite, &readings);
            state.formula = value.filter(|_| !state.falls_back).map(|value| (value, composite.activation));
            let value = value.filter(|value| state.errors.is_empty() && *value > composite.activation);
            state.active = Vec::from_iter(value.map(|value| (COMPOSITE_METRIC.into(), Active::Formula(value))));
        }
        // With only cpu and memory triggers, nothing could wake the target again.
        state.is_active = !state.active.is_empty() || self.scalers.external.is_empty();
        state
    }

    /// What the HPA is told.
    fn metric(&mut self, name: &str, store: &MetricStore) -> Result<f64, String> {
        let mut readings = Vec::new();
        for index in 0..self.scalers.external.len() {
            let scaler = &self.scalers.external[index];
            if self.composite.is_some() || scaler.metric.eq_ignore_ascii_case(name) {
                let raw = self.cached[index].clone().unwrap_or_else(|| scaler.read(store).map(|one| one.value));
                readings.push(self.judge(index, raw));
            }
        }
        let value = match (&self.composite, readings.first()) {
            (_, None) => return Err(format!("no matching metrics found for {name}")),
            (Some(composite), _) => combine(composite, &readings),
            (None, Some(only)) => only.clone().ok().map(Reading::value),
        };
        value.ok_or_else(|| format!("metric:{name} encountered error"))
    }

    /// Counts a failure, and past the threshold gives the value that makes the HPA ask for the fallback's replicas.
    fn judge(&mut self, index: usize, raw: Result<f64, String>) -> Result<Reading, String> {
        let Some(fallback) = self.fallback else { return raw.map(Reading::Measured) };
        // Counting on past the threshold would change nothing, and keep the cluster from ever resting.
        let most = fallback.failure_threshold.saturating_add(1);
        self.failures[index] = if raw.is_ok() { 0 } else { self.failures[index].saturating_add(1).min(most) };
        if raw.is_ok() || self.failures[index] <= fallback.failure_threshold {
            return raw.map(Reading::Measured);
        }
        let target = self.composite.as_ref().map_or(self.scalers.external[index].target, |composite| composite.target);
        let total = target.amount * f64::from(fallback.replicas(self.replicas));
        match self.ready_replicas {
            _ if target.per_replica => Ok(Reading::Fallback(total)),
            0 => Err("error performing fallback".into()),
            ready => Ok(Reading::Fallback(total / ready as f64)),
        }
    }

    pub fn is_falling_back(&self) -> bool {
        self.fallback.is_some_and(|fallback| self.failures.iter().any(|count| *count > fallback.failure_threshold))
    }

    /// Upstream reports it only where there is a fallback.
    pub fn health(&self) -> BTreeMap<String, Health> {
        let counts = self.scalers.metric_names().into_iter().zip(&self.failures).filter(|_| self.fallback.is_some());
        let status = |count| if count == 0 { "Happy" } else { "Failing" }.to_owned();
        counts.map(|(metric, count)| (metric, Health { number_of_failures: *count, status: status(*count) })).collect()
    }

    pub fn next_change(&self, store: &MetricStore) -> Option<Timestamp> {
        let threshold = self.fallback.map_or(0, |fallback| fallback.failure_threshold);
        let counting = self.failures.iter().any(|count| (1..=threshold).contains(count));
        if counting { Some(store.now()) } else { self.scalers.next_change(store) }
    }
}

/// One trigger's fallback stands for the whole formula.
fn combine(composite: &Composite, readings: &[Result<Reading, String>]) -> Option<f64> {
    if let Some(fallback) = readings.iter().flatten().find(|reading| matches!(reading, Reading::Fallback(_))) {
        return Some(fallback.value());
    }
    let values = readings.iter().map(|reading| reading.clone().ok().map(Reading::value)).collect::<Option<Vec<_>>>()?;
    Some(in_thousandths(composite.formula.evaluate(&values)))
}

/// KEDA's metrics server: the caches of all ScaledObjects, shared with their controller.
#[derive(Clone, Default)]
pub struct MetricsServer {
    pub caches: Arc<Mutex<BTreeMap<Key, ScalersCache>>>,
    /// The objects whose health a request of the HPA has changed.
    pub health_changes: Topic<Key>,
}

fn selected(namespace: &str, selector: &LabelSelector) -> Option<Key> {
    let term = selector.match_expressions.iter().find(|term| term.key == OBJECT_LABEL);
    let name = selector.match_labels.get(OBJECT_LABEL).or_else(|| term?.values.first().map(String::as_str))?;
    Some(Key::new(namespace, name))
}

impl ExternalMetrics for MetricsServer {
    fn read(
        &self,
        store: &MetricStore,
        namespace: &str,
        name: &str,
        selector: &LabelSelector,
    ) -> Option<Result<f64, String>> {
        let (key, mut all) = (selected(namespace, selector)?, self.caches.lock());
        let cache = all.get_mut(&key)?;
        let before = cache.failures.clone();
        let value = cache.metric(name, store);
        if cache.failures != before {
            self.health_changes.publish(key);
        }
        Some(value)
    }

    fn next_change(&self, store: &MetricStore, namespace: &str, selector: &LabelSelector) -> Option<Timestamp> {
        self.caches.lock().get(&selected(namespace, selector)?)?.next_change(store)
    }
}
