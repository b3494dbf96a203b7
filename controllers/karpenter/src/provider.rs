//! Karpenter's side of the cloud: which catalogue a pool has, and what is known to be out of stock.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use towtank_cloud::{CapacityType, Cloud, NodeSettings, Profile, ProviderLabels, Refusal, RefusalKind};
use towtank_runtime::{Clock, Timestamp};

use crate::{
    Config,
    catalog::{Catalog, InstanceTypeOption, Offering},
    node_class::NodeClass,
};

#[derive(Clone)]
pub struct Provider {
    pub config: Arc<Config>,
    pub cloud: Cloud,
    memory: Arc<Mutex<Memory>>,
}

#[derive(Default)]
struct Memory {
    /// Until when an instance type is unavailable in a zone and capacity type.
    unavailable_offerings: BTreeMap<(String, String, CapacityType), Timestamp>,
    catalogs: BTreeMap<NodeSettings, Arc<Catalog>>,
}

impl Provider {
    pub fn new(config: &Config, cloud: &Cloud) -> Self {
        Self { config: Arc::new(config.clone()), cloud: cloud.clone(), memory: Arc::default() }
    }

    /// The cloud whose sizes are on offer; none if the user has listed their own.
    pub fn built_in(&self) -> Option<&'static Profile> {
        self.config.instance_types.is_empty().then(Profile::fallback)
    }

    /// A node class changes nothing about sizes other than its cloud's.
    pub fn heeds(&self, class: &dyn NodeClass) -> bool {
        self.built_in().is_some_and(|profile| std::ptr::eq(profile, class.profile()))
    }

    pub fn catalog(&self, class: Option<&dyn NodeClass>, now: Timestamp) -> Arc<Catalog> {
        let Memory { unavailable_offerings, catalogs } = &mut *self.memory.lock();
        if unavailable_offerings.values().any(|until| *until <= now) {
            unavailable_offerings.retain(|_, until| now < *until);
            catalogs.clear();
        }
        let class = class.filter(|class| self.heeds(*class));
        let settings = class.map_or(Profile::fallback().node_defaults, NodeClass::node_settings);
        let build = || {
            let (types, labels) = match self.built_in() {
                Some(profile) => (self.cloud.catalogue(profile, settings), &profile.karpenter.labels),
                None => (self.config.instance_types.clone(), &ProviderLabels::PLAIN),
            };
            let in_stock = |name: &str, zone: &str, kind| {
                !unavailable_offerings.contains_key(&(name.to_owned(), zone.to_owned(), kind))
            };
            Arc::new(Catalog::new(types, &self.config.zones(Profile::fallback()), labels, in_stock))
        };
        catalogs.entry(settings).or_insert_with(build).clone()
    }

    /// Leaves out a refused offering and, where the provider does, the larger sizes of its series. Says for how long.
    pub fn mark_unavailable(&self, catalog: &Catalog, refused: Offering, refusal: &Refusal, clock: &Clock) -> Duration {
        let profile = &Profile::fallback().karpenter;
        let period = profile.failure(refusal.kind).unavailable_for;
        let zones = match refusal.kind {
            RefusalKind::OutOfStock => vec![refused.market.zone.clone()],
            RefusalKind::Quota => self.config.zones(Profile::fallback()),
        };
        let series = profile.series_label.and_then(|key| Some((key, refused.machine.labels.get(key)?)));
        let concerned = |machine: &&InstanceTypeOption| {
            let related = series.is_some_and(|(key, series)| machine.labels.get(key) == Some(series));
            machine.spec.name == refused.machine.spec.name
                || (related && machine.capacity.cpu >= refused.machine.capacity.cpu)
        };
        let mut memory = self.memory.lock();
        for machine in catalog.types.iter().filter(concerned) {
            for zone in &zones {
                let offering = (machine.spec.name.clone(), zone.clone(), refused.market.capacity_type);
                memory.unavailable_offerings.insert(offering, clock.after(period));
            }
        }
        memory.catalogs.clear();
        period
    }

    /// Upstream holds its unavailable offerings only in memory, so they do not outlive a crash.
    pub fn forget(&self) {
        *self.memory.lock() = Memory::default();
    }

    /// When an unavailable offering can next be tried again.
    pub fn next_restock(&self, now: Timestamp) -> Option<Timestamp> {
        self.memory.lock().unavailable_offerings.values().copied().filter(|until| now < *until).min()
    }
}
