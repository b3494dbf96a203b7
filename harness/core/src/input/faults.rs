//! What is to go wrong: in the cloud, in pods, and between controllers and the API server.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use towtank_cloud::{Fault, PodRun};
use towtank_runtime::HumanDuration;

use super::Document;
use crate::error::Result;

/// What goes wrong for controllers. Each number is a chance from 0 to 1, drawn for each request that it can strike.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct ApiFaults {
    /// An update or patch is refused with 409.
    pub conflicts: f64,
    /// A request is refused with 429.
    pub throttling: f64,
    /// A request is refused with 500.
    pub errors: f64,
    /// A write is done, and its sender is told of a timeout.
    pub lost_replies: f64,
    /// A write makes every open watch end with 410.
    pub expired_watches: f64,
    /// A write is done, and its sender crashes before it hears so.
    pub crashes: f64,
    /// Each write takes up to this long.
    pub latency: HumanDuration,
    /// The controllers or systems that are struck; all if absent.
    pub controllers: Vec<String>,
    /// How long this lasts; until the next such step if absent.
    #[serde(rename = "for")]
    pub duration: Option<HumanDuration>,
}

impl ApiFaults {
    /// What `--faults` turns on: enough that most runs meet each.
    pub fn mixed() -> Self {
        Self {
            conflicts: 0.03,
            throttling: 0.02,
            errors: 0.02,
            lost_replies: 0.02,
            expired_watches: 0.005,
            crashes: 0.01,
            latency: HumanDuration(Duration::from_millis(20)),
            ..Self::default()
        }
    }

    /// The key of a number that is no chance.
    fn out_of_range(&self) -> Option<&'static str> {
        let chances = [
            ("conflicts", self.conflicts),
            ("throttling", self.throttling),
            ("errors", self.errors),
            ("lostReplies", self.lost_replies),
            ("expiredWatches", self.expired_watches),
            ("crashes", self.crashes),
        ];
        chances.into_iter().find(|(_, chance)| !(0.0..=1.0).contains(chance)).map(|(key, _)| key)
    }
}

pub(crate) fn read_api_faults(document: &Document) -> Result<ApiFaults> {
    let faults: ApiFaults = document.read()?;
    match faults.out_of_range() {
        Some(key) => Err(document.error(key, format!("`{key}` is a chance, from 0 to 1"))),
        None => Ok(faults),
    }
}

pub(crate) fn read_faults(document: &Document) -> Result<Vec<Fault>> {
    let read = |item: &Document| {
        let fault: Fault = item.read()?;
        fault.check().map_err(|(path, cause)| item.error(&path, cause)).map(|()| fault)
    };
    document.one_or_many().iter().map(read).collect()
}

pub(crate) fn read_pod_runs(document: &Document) -> Result<Vec<PodRun>> {
    document.one_or_many().iter().map(Document::read).collect()
}
