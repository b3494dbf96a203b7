//! What one trigger read at a poll, kept for an explanation.

use towtank_metrics::MetricStore;
use towtank_runtime::{Timestamp, duration, elapsed};

use super::{
    Scaler, Target,
    gauge::{Activation, Measurement},
    in_thousandths,
    source::Source,
};

#[derive(Debug)]
pub struct Sighting {
    metric: String,
    read: Result<Measurement, String>,
    pub target: Target,
    activation: Activation,
    is_cached: bool,
    /// When a cron trigger's window next opens or closes.
    edge: Option<Timestamp>,
}

impl Scaler {
    pub fn sighting(&self, read: &Result<Measurement, String>, store: &MetricStore) -> Sighting {
        Sighting {
            metric: self.metric.clone(),
            read: read.clone(),
            target: self.target,
            activation: self.gauge.activation,
            is_cached: self.use_cached_metrics,
            edge: matches!(self.source, Source::Window { .. }).then(|| self.next_change(store)).flatten(),
        }
    }
}

impl Sighting {
    /// Its value, if it is active.
    pub fn backlog(&self) -> Option<f64> {
        self.read.as_ref().ok().filter(|measured| measured.is_active).map(|measured| in_thousandths(measured.value))
    }

    /// `started` is when the run did. Under a formula, a trigger's own activation has no say.
    pub fn describe(&self, started: Timestamp, feeds_formula: bool) -> String {
        let metric = &self.metric;
        let Measurement { value, found, is_active, in_flight, partitions } = match &self.read {
            Ok(measured) => *measured,
            Err(error) => return format!("{metric} fails: {error}"),
        };
        let (value, found) = (in_thousandths(value), in_thousandths(found));
        if let Some(edge) = self.edge.map(|edge| duration::format(elapsed(started, edge))) {
            return match is_active {
                true => format!("{metric}: its cron window is open until {edge}, with desiredReplicas {value}"),
                false => format!("{metric}: its cron window is closed until {edge}"),
            };
        }
        let mut line = format!("{metric} reads {found}");
        if let Some((count, are_counted)) = in_flight {
            line += &format!(" ({} {} in flight)", if are_counted { "with" } else { "without" }, in_thousandths(count));
        }
        if !feeds_formula {
            line += &match (self.activation, is_active) {
                (_, true) => ", and is active".to_owned(),
                (Activation::Above(limit), _) => {
                    format!(", and is inactive: its activation threshold is {limit}, which it must exceed")
                }
                (Activation::From(limit), _) => format!(", and is inactive: its activation threshold is {limit}"),
                (Activation::Always, _) => String::new(),
            };
        }
        if let Some(count) = partitions.filter(|_| value != found) {
            line +=
                &format!("; for its {count} partitions it reports {value}, which is {} a replica", self.target.amount);
        }
        if self.is_cached {
            line += "; with useCachedMetrics the HPA sees only what a poll has read";
        }
        line
    }
}
