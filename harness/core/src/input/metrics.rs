//! Settings of what workloads use, what metrics read and how queues fill.

use towtank_metrics::{MetricSetting, MetricStore, QueueSetting, UsageSetting};

use super::Document;
use crate::error::Result;

#[derive(Clone)]
pub(crate) enum MetricsChange {
    Usage(UsageSetting),
    Metric(MetricSetting),
    Queue(QueueSetting),
}

impl MetricsChange {
    /// `verb` is `load`, `metric` or `queue`.
    pub fn read(verb: &str, argument: &Document) -> Result<Self> {
        let change = match verb {
            "load" => Self::Usage(argument.read()?),
            "metric" => Self::Metric(argument.read()?),
            _ => Self::Queue(argument.read()?),
        };
        let checked = match &change {
            Self::Usage(setting) => setting.check(),
            Self::Metric(setting) => setting.check(),
            Self::Queue(setting) => setting.check(),
        };
        checked.map(|()| change).map_err(|(path, cause)| argument.error(&path, cause))
    }

    pub fn parse(verb: &str, yaml: &str) -> Result<Self> {
        Self::read(verb, &Document::inline(verb, yaml)?)
    }

    pub fn make(&self, load: &MetricStore) {
        match self {
            Self::Usage(setting) => load.set_usage(setting),
            Self::Metric(setting) => load.set_metric(setting),
            Self::Queue(setting) => load.set_queue(setting),
        }
    }
}
