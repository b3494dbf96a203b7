//! Scalers: what a trigger measures, and against which thresholds.

mod azure;
mod cluster;
mod gauge;
mod generic;
pub mod live;
mod parameters;
mod replies;
mod resolve;
mod sighting;
mod source;
mod table;
mod web;

use std::collections::BTreeMap;

use towtank_metrics::MetricStore;
use towtank_runtime::{
    Context, EventType, ObjectRef, Quantity, Timestamp,
    cron::Schedule,
    json::{Value, json},
};

use self::{
    gauge::Gauge,
    live::{Network, Query},
    parameters::Parameters,
    source::Source,
};
pub use self::{
    resolve::{Resolver, SOURCES_OF_PARAMETERS, may_mend},
    sighting::Sighting,
};
use crate::{api::Trigger, holdup::Holdup};

/// The scalers of one ScaledObject or ScaledJob.
#[derive(Default)]
pub struct Scalers {
    pub external: Vec<Scaler>,
    /// The HPA's metrics for cpu and memory triggers.
    pub resources: Vec<Value>,
}

pub struct Scaler {
    /// `s0-azure-queue-orders`
    pub metric: String,
    pub target: Target,
    pub use_cached_metrics: bool,
    gauge: Gauge,
    source: Source,
}

#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub amount: f64,
    pub per_replica: bool,
}

/// What the code for one type of trigger works out.
struct Blueprint {
    metric: String,
    target: f64,
    /// Of a scaler that ignores the trigger's.
    metric_type: Option<&'static str>,
    gauge: Gauge,
    source: Source,
}

impl Blueprint {
    fn new(metric: String, target: f64, activation: f64, source: Source) -> Self {
        Self { metric, target, metric_type: None, gauge: Gauge::above(activation), source }
    }
}

impl Target {
    pub fn new(amount: f64, metric_type: &str) -> Self {
        Self { amount: in_thousandths(amount), per_replica: metric_type != "Value" }
    }

    pub fn to_json(self) -> Value {
        let amount = Quantity::from_milli((self.amount * 1000.0).round() as i64);
        if self.per_replica {
            json!({"type": "AverageValue", "averageValue": amount})
        } else {
            json!({"type": "Value", "value": amount})
        }
    }
}

/// What is left of a value as a metric.
pub fn in_thousandths(value: f64) -> f64 {
    (value * 1000.0) as i64 as f64 / 1000.0
}

impl Scalers {
    /// `feed_formula` says that the triggers' own targets do not matter.
    pub async fn build(
        resolver: &Resolver<'_>,
        network: &Network,
        triggers: &[Trigger],
        feed_formula: bool,
    ) -> Result<Self, String> {
        let (cx, owner, mut scalers) = (resolver.cx, &resolver.owner, Self::default());
        for (index, trigger) in triggers.iter().enumerate() {
            let added = resolver.parameters(trigger, feed_formula).await.and_then(|parameters| {
                let added = scalers.add(index, &parameters, resolver, network);
                parameters.unmodelled.take().iter().for_each(|what| cx.not_modelled(owner, what));
                added
            });
            match &added {
                Ok(()) => cx.event(
                    owner,
                    EventType::Normal,
                    "KEDAScalersStarted",
                    format!("Scaler {} is built", trigger.kind),
                ),
                Err(error) => cx.event(owner, EventType::Warning, "KEDAScalerFailed", error),
            }
            added?;
        }
        for scaler in &scalers.external {
            if let Source::Cluster { probe, .. } = &scaler.source {
                probe.synced().await;
            }
        }
        Ok(scalers)
    }

    fn add(
        &mut self,
        index: usize,
        parameters: &Parameters<'_>,
        resolver: &Resolver<'_>,
        network: &Network,
    ) -> Result<(), String> {
        let trigger = parameters.trigger;
        let parsing = |what: &str, error| format!("error parsing {what} metadata: {error}");
        if trigger.is_resource() {
            self.resources.push(resource_metric(parameters).map_err(|error| parsing(&trigger.kind, error))?);
            return Ok(());
        }
        if trigger.metric_type == "Utilization" {
            return Err(
                "error getting scaler metric type: 'Utilization' metric type is unsupported for external metrics, \
                allowed values are 'Value' or 'AverageValue'"
                    .into(),
            );
        }
        let Blueprint { metric, target, metric_type, gauge, mut source } = match trigger.kind.as_str() {
            "azure-servicebus" => azure::service_bus(parameters).map_err(|error| parsing("azure service bus", error)),
            "azure-queue" => azure::storage_queue(parameters).map_err(|error| parsing("azure queue", error)),
            "prometheus" => web::prometheus(parameters, network).map_err(|error| parsing("prometheus", error)),
            "metrics-api" => web::metrics_api(parameters, network).map_err(|error| parsing("metric API", error)),
            "cron" => cron(parameters).map_err(|error| parsing("cron", error)),
            _ => generic::other(parameters, resolver),
        }?;
        let metric = format!("s{index}-{}", metric.replace(['/', '.', ':', '%', '(', ')'], "-"));
        if let Some(names) = source.names_mut() {
            names.splice(0..0, Some(trigger.name.clone()).filter(|name| !name.is_empty()));
            names.push(metric.clone());
        }
        self.external.push(Scaler {
            metric,
            target: Target::new(target, metric_type.unwrap_or(&trigger.metric_type)),
            gauge,
            use_cached_metrics: trigger.use_cached_metrics,
            source,
        });
        Ok(())
    }

    pub fn metric_names(&self) -> Vec<String> {
        self.external.iter().map(|scaler| scaler.metric.clone()).collect()
    }

    /// What to ask real servers, by the index of the scaler.
    pub fn queries(&self) -> BTreeMap<usize, Query> {
        let live = self.external.iter().enumerate().filter_map(|(index, scaler)| match &scaler.source {
            Source::Live { query, .. } => Some((index, query.clone())),
            _ => None,
        });
        live.collect()
    }

    pub fn store_answers(&mut self, answers: Vec<(usize, Result<f64, String>)>) {
        for (index, new) in answers {
            if let Source::Live { answer, .. } = &mut self.external[index].source {
                *answer = new;
            }
        }
    }

    pub fn next_change(&self, store: &MetricStore) -> Option<Timestamp> {
        self.external.iter().filter_map(|scaler| scaler.next_change(store)).min()
    }

    /// Whether an object of the cluster that a trigger reads has changed since the last call.
    pub fn take_changes(&self) -> bool {
        let changed =
            |scaler: &&Scaler| matches!(&scaler.source, Source::Cluster { probe, .. } if probe.take_changes());
        self.external.iter().filter(changed).count() > 0
    }

    /// Each trigger that reads 0 only because the scenario has given it nothing.
    pub fn unfed(&self, store: &MetricStore) -> Vec<Holdup> {
        let names = self.external.iter().filter_map(|scaler| scaler.source.unfed(store));
        names.map(|name| Holdup::Unfed { name: name.clone() }).collect()
    }
}

fn cron(parameters: &Parameters<'_>) -> Result<Blueprint, String> {
    let (start, end, zone) =
        (parameters.required("start")?, parameters.required("end")?, parameters.required("timezone")?);
    let replicas = parameters.integer("desiredReplicas", None)?;
    let parse = |which: &str, text: &str| match text.starts_with('@') {
        true => Err(format!("error parsing {which} schedule: parser does not accept descriptors: {text}")),
        false => Schedule::parse(text, Some(zone)).map_err(|error| format!("error parsing {which} schedule: {error}")),
    };
    let source = Source::Window { start: parse("start", start)?, end: parse("end", end)?, replicas };
    if start == end {
        return Err("start and end can not have exactly same time input".into());
    }
    if replicas == 0.0 {
        return Err("no desiredReplicas specified".into());
    }
    let spelt = |text: &str| text.replace(' ', "").replace('*', "x").replace('/', "Sl").replace('?', "Qm");
    Ok(Blueprint::new(format!("cron-{zone}-{}-{}", spelt(start), spelt(end)), 1.0, 0.0, source))
}

fn resource_metric(parameters: &Parameters<'_>) -> Result<Value, String> {
    let Trigger { kind, metric_type, .. } = parameters.trigger;
    if parameters.text("type").is_some() {
        let advice = "The 'type' setting is DEPRECATED and is removed in v2.18 - Use 'metricType' instead.";
        return Err(format!("scaler {kind} info: {advice}"));
    }
    let target = match metric_type.as_str() {
        "Utilization" => json!({"type": metric_type, "averageUtilization": parameters.integer("value", None)? as i32}),
        "AverageValue" => {
            let amount = parameters.required("value")?.parse::<Quantity>().map_err(|error| error.to_string())?;
            json!({"type": metric_type, "averageValue": amount})
        }
        other => {
            return Err(format!("unknown metric type: {other}, allowed values are 'Utilization' or 'AverageValue'"));
        }
    };
    Ok(match parameters.text("containerName") {
        Some(container) => {
            json!({"type": "ContainerResource", "containerResource": {"name": kind, "container": container, "target": target}})
        }
        None => json!({"type": "Resource", "resource": {"name": kind, "target": target}}),
    })
}

/// The start or the end of an object's polling.
pub fn announce_watch(cx: &Context, owner: &ObjectRef, started: bool) {
    let verb = if started { "Started" } else { "Stopped" };
    cx.event(owner, EventType::Normal, &format!("KEDAScalers{verb}"), format!("{verb} scalers watch"));
}
