//! Where a scaler's value comes from.

use regex::Regex;
use towtank_metrics::MetricStore;
use towtank_runtime::{LabelSelector, Timestamp, cron::Schedule};

use super::{
    Scaler,
    cluster::Probe,
    gauge::{Measurement, Operation},
    in_thousandths,
    live::Query,
};
use crate::happened::Active;

/// Where there are `names`, the first of those metrics or queues that the scenario has set comes before all else.
pub enum Source {
    Named(Vec<String>),
    /// Several queues.
    Listed {
        names: Vec<String>,
        listed: Vec<String>,
        operation: Operation,
    },
    /// The queues whose names match.
    Matching {
        names: Vec<String>,
        pattern: Regex,
        operation: Operation,
    },
    Cluster {
        names: Vec<String>,
        probe: Probe,
    },
    Window {
        start: Schedule,
        end: Schedule,
        replicas: f64,
    },
    /// A real server, and its latest answer.
    Live {
        query: Query,
        answer: Result<f64, String>,
    },
}

impl Source {
    pub fn names_mut(&mut self) -> Option<&mut Vec<String>> {
        match self {
            Self::Named(names)
            | Self::Listed { names, .. }
            | Self::Matching { names, .. }
            | Self::Cluster { names, .. } => Some(names),
            Self::Window { .. } | Self::Live { .. } => None,
        }
    }

    fn first_set(&self, store: &MetricStore) -> Option<&String> {
        let names = match self {
            Self::Named(names) | Self::Listed { names, .. } | Self::Cluster { names, .. } => names,
            // A pattern can be a queue's name, and still match others.
            Self::Matching { names, pattern, .. } => {
                let is_matched = |name: &str| pattern.is_match(name) && store.queue(name).is_some();
                return names.iter().find(|name| !is_matched(name) && is_set(name, store));
            }
            Self::Window { .. } | Self::Live { .. } => return None,
        };
        names.iter().find(|name| is_set(name, store))
    }

    /// The scenario's metrics and queues that it reads now.
    fn inputs(&self, store: &MetricStore) -> Vec<String> {
        match (self.first_set(store), self) {
            (Some(name), _) => vec![name.clone()],
            (None, Self::Listed { listed, .. }) => listed.clone(),
            (None, Self::Matching { pattern, .. }) => {
                store.queue_names().into_iter().filter(|name| pattern.is_match(name)).collect()
            }
            (None, _) => Vec::new(),
        }
    }

    /// The name to set, if it reads 0 for want of one.
    pub fn unfed(&self, store: &MetricStore) -> Option<&String> {
        let wanted = match self {
            Self::Named(names) => names.first(),
            Self::Listed { listed, .. } if !listed.iter().any(|name| is_set(name, store)) => listed.first(),
            _ => None,
        };
        wanted.filter(|_| self.first_set(store).is_none())
    }
}

fn is_set(name: &str, store: &MetricStore) -> bool {
    store.read(name, &LabelSelector::default()).is_some()
}

impl Scaler {
    pub fn read(&self, store: &MetricStore) -> Result<Measurement, String> {
        let inputs = self.source.inputs(store);
        let each = inputs.iter().map(|name| self.read_one(name, store)).collect::<Result<Vec<_>, _>>()?;
        let measured = match (&self.source, each.as_slice()) {
            (_, [only]) => *only,
            (Source::Named(_), _) => self.gauge.measure(0.0),
            (Source::Listed { operation, .. } | Source::Matching { operation, .. }, _) => {
                self.gauge.measure(operation.combine(&each.iter().map(|one| one.value).collect::<Vec<_>>()))
            }
            (Source::Cluster { probe, .. }, _) => self.gauge.measure(probe.read()?),
            (Source::Window { start, end, replicas }, _) => {
                let (start, end) = (start.next_after(store.now()), end.next_after(store.now()));
                let is_open = end.is_some() && start.is_none_or(|start| Some(start) >= end);
                self.gauge.measure(if is_open { *replicas } else { 0.0 })
            }
            (Source::Live { answer, .. }, _) => self.gauge.measure(answer.clone()?),
        };
        let partitions = |matters: bool| {
            let counts = inputs.iter().map(|name| store.partitions(name, matters));
            counts.sum::<Option<u32>>().filter(|count| *count > 0)
        };
        Ok(self.gauge.cap(measured, self.target.amount, partitions))
    }

    fn read_one(&self, name: &str, store: &MetricStore) -> Result<Measurement, String> {
        let value = store.read(name, &LabelSelector::default()).unwrap_or(Ok(0.0))?;
        Ok(store.queue(name).map_or_else(|| self.gauge.measure(value), |queue| self.gauge.measure_queue(&queue)))
    }

    pub(super) fn next_change(&self, store: &MetricStore) -> Option<Timestamp> {
        match &self.source {
            Source::Window { start, end, .. } => {
                [start, end].iter().filter_map(|edge| edge.next_after(store.now())).min()
            }
            Source::Live { .. } => Some(store.now()),
            other => other.inputs(store).iter().find_map(|name| store.next_change(name)),
        }
    }

    /// For a value that makes it active.
    pub fn describe(&self, value: f64, store: &MetricStore) -> Active {
        if matches!(self.source, Source::Window { .. }) {
            return Active::CronWindow;
        }
        let name = self.source.first_set(store).unwrap_or(&self.metric);
        Active::Value { name: name.clone(), value: in_thousandths(value) }
    }
}
