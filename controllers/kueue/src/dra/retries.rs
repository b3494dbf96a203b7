//! When a refused Workload is looked at again.
//!
//! Kueue watches no template: its reconcile fails, and is retried with controller-runtime's backoff. A retry can only
//! come out differently after a change, so there is a timer only then.

use std::{collections::BTreeMap, time::Duration};

use towtank_objects::{DeviceClass, ResourceClaimTemplate, ResourceSlice};
use towtank_runtime::{Context, Feed, Key, Timestamp, elapsed, later, time::next_retry};

const FIRST_BACKOFF: Duration = Duration::from_millis(5);
const LAST_BACKOFF: Duration = Duration::from_secs(1000);

pub struct Retries {
    templates: Feed<ResourceClaimTemplate>,
    classes: Feed<DeviceClass>,
    slices: Feed<ResourceSlice>,
    /// With the time of the first failure.
    failing: BTreeMap<Key, Timestamp>,
}

#[derive(Default)]
pub struct Changes {
    /// Whether any template, class or slice has changed.
    pub is_any: bool,
    pub retries: Vec<(Key, Timestamp)>,
    /// Whether the class behind an extended resource may be another.
    pub moves_extended_resources: bool,
}

impl Retries {
    pub fn new(cx: &Context) -> Self {
        Self { templates: cx.feed(), classes: cx.feed(), slices: cx.feed(), failing: BTreeMap::new() }
    }

    pub fn set(&mut self, workload: &Key, fails: bool, now: Timestamp) {
        match fails {
            true => _ = self.failing.entry(workload.clone()).or_insert(now),
            false => _ = self.failing.remove(workload),
        }
    }

    pub fn drain(&self, cx: &Context) -> Changes {
        let classes = self.classes.drain();
        if classes.len() + self.templates.drain().len() + self.slices.drain().len() == 0 {
            return Changes::default();
        }
        let next = |(key, since): (&Key, &Timestamp)| {
            (key.clone(), later(*since, next_retry(elapsed(*since, cx.now()), FIRST_BACKOFF, LAST_BACKOFF)))
        };
        let mut states = classes.iter().flat_map(|change| change.states());
        Changes {
            is_any: true,
            retries: self.failing.iter().map(next).collect(),
            moves_extended_resources: states.any(|class| class.spec.extended_resource_name.is_some()),
        }
    }
}
