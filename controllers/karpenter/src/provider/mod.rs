//! Karpenter's side of the cloud: which catalogue a pool has, and what is known to be out of stock.

mod listing;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use towtank_cloud::{CapacityType, Cloud, KarpenterProfile, Profile, RefusalKind};
use towtank_runtime::{Clock, Labels, Timestamp};

use crate::{
    Config,
    api::{NodeClassRef, NodeOverlay, NodePool},
    catalog::{Catalog, InstanceTypeOption},
    config::CapacityReservation,
    market::{Offering, RESERVATION_ID_LABEL},
    node_class::NodeClass,
    overlay,
    requirements::Requirements,
    zones::{Named, Zones},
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
    named: Named,
    /// Those in force, the heaviest first.
    overlays: Vec<Arc<NodeOverlay>>,
    catalogs: BTreeMap<Recipe, Arc<Catalog>>,
    /// By the labels of the pool, too.
    overlaid: BTreeMap<(Recipe, Labels), Arc<Catalog>>,
}

/// All that a catalogue depends on: the node class's kind and its settings, and the zones.
type Recipe = (String, String, Zones);

impl Provider {
    pub fn new(config: &Config, cloud: &Cloud) -> Self {
        Self { config: Arc::new(config.clone()), cloud: cloud.clone(), memory: Arc::default() }
    }

    /// Whether the cloud's own sizes are on offer, and not a list of the user's.
    pub fn is_built_in(&self) -> bool {
        self.config.instance_types.is_empty()
    }

    /// Without the provider's agents, extra labels and spot notice.
    fn is_plain(&self) -> bool {
        !self.is_built_in() || self.cloud.config().provider == Some(towtank_cloud::Provider::Plain)
    }

    /// Karpenter ignores a pool whose class is not of its provider's kind. The user's sizes may be any other provider's.
    pub fn manages(&self, class: &NodeClassRef) -> bool {
        class.profile().is_some() || (!self.is_built_in() && class.misspelt().is_none())
    }

    /// A class of an unknown provider behaves as Azure's does.
    pub fn profile(&self, class: &NodeClassRef) -> &'static KarpenterProfile {
        class.profile().or(Profile::fallback().karpenter).expect("the fallback cloud has a provider for Karpenter")
    }

    pub fn spot_notice(&self, class: &NodeClassRef) -> Duration {
        let own = if self.is_plain() { Duration::ZERO } else { self.profile(class).cloud().spot_notice };
        self.cloud.config().spot_notice.map_or(own, |notice| notice.0)
    }

    /// Learns which cloud and region the cluster is in.
    pub fn serve(&self, pool: &NodePool) {
        let mut requirements = Requirements::from_terms(&pool.spec.template.spec.requirements);
        requirements.add_labels(&pool.spec.template.metadata.labels);
        self.note_zones(&requirements);
        if let Some(profile) = pool.spec.template.spec.node_class_ref.profile().filter(|_| self.is_built_in()) {
            self.cloud.serve_karpenter(profile.cloud());
        }
    }

    pub fn note_zones(&self, requirements: &Requirements) {
        self.memory.lock().named.note(requirements);
    }

    pub fn set_overlays(&self, overlays: Vec<Arc<NodeOverlay>>) {
        let mut memory = self.memory.lock();
        memory.overlays = overlays;
        memory.overlaid.clear();
    }

    pub fn reservations(&self, class: &dyn NodeClass) -> Vec<&CapacityReservation> {
        let all = self.config.capacity_reservations.iter().filter(|_| self.config.feature_gates.reserved_capacity);
        all.filter(|reservation| class.selects(reservation)).collect()
    }

    /// With everything in stock, and without NodeOverlays.
    pub fn listed(&self, reference: &NodeClassRef, class: Option<&dyn NodeClass>) -> Arc<Catalog> {
        self.with_recipe(reference, class).1
    }

    fn with_recipe(&self, reference: &NodeClassRef, class: Option<&dyn NodeClass>) -> (Recipe, Arc<Catalog>) {
        let mut memory = self.memory.lock();
        let zones = memory.named.zones(self.profile(reference), &self.config, &self.cloud);
        let recipe = (
            format!("{}/{}", reference.group, reference.kind),
            class.map(NodeClass::sizing).unwrap_or_default(),
            zones,
        );
        let build = |(.., zones): &Recipe| Arc::new(self.build(reference, class, zones));
        let catalog = memory.catalogs.entry(recipe.clone()).or_insert_with_key(build).clone();
        (recipe, catalog)
    }

    /// What can be bought now.
    pub fn catalog(
        &self,
        reference: &NodeClassRef,
        class: Option<&dyn NodeClass>,
        pool: Option<&NodePool>,
        now: Timestamp,
    ) -> Arc<Catalog> {
        let (recipe, mut catalog) = self.with_recipe(reference, class);
        let Memory { unavailable_offerings, overlays, overlaid, .. } = &mut *self.memory.lock();
        if let Some(labels) = pool.filter(|_| !overlays.is_empty()).map(NodePool::node_labels) {
            let apply = |(_, labels): &(Recipe, Labels)| Arc::new(overlay::apply(&catalog, labels, overlays));
            catalog = overlaid.entry((recipe, labels)).or_insert_with_key(apply).clone();
        }
        unavailable_offerings.retain(|_, until| now < *until);
        if unavailable_offerings.is_empty() && self.config.capacity_reservations.is_empty() {
            return catalog;
        }
        let mut catalog = Catalog::clone(&catalog);
        for (name, zone, kind) in unavailable_offerings.keys() {
            let Some(index) = catalog.find(name) else { continue };
            let markets = catalog.markets.iter_mut().filter(|it| it.zone == *zone && it.capacity_type == *kind);
            markets.for_each(|market| market.available.remove(index));
        }
        for market in &mut catalog.markets {
            let Some(used) = market.reservation().map(|id| self.cloud.count_labelled(RESERVATION_ID_LABEL, id)) else {
                continue;
            };
            market.reserved_left = market.reserved_left.saturating_sub(used);
            if market.reserved_left == 0 {
                market.available = market.available.emptied();
            }
        }
        Arc::new(catalog)
    }

    /// Leaves out a refused offering and, where the provider does, the larger sizes of its series. Says for how long.
    pub fn mark_refused(
        &self,
        profile: &KarpenterProfile,
        catalog: &Catalog,
        refused: Offering,
        kind: RefusalKind,
        clock: &Clock,
    ) -> Duration {
        let period = profile.failure(kind).unavailable_for;
        let series = profile.series_label.and_then(|key| Some((key, refused.machine.labels.get(key)?)));
        let is_larger = |machine: &&InstanceTypeOption| {
            series.is_some_and(|(key, series)| machine.labels.get(key) == Some(series))
                && machine.capacity.cpu >= refused.machine.capacity.cpu
        };
        for machine in catalog.types.iter().filter(is_larger).chain([refused.machine]) {
            for market in
                catalog.markets.iter().filter(|it| kind == RefusalKind::Quota || it.zone == refused.market.zone)
            {
                self.mark_unavailable(
                    &machine.spec.name,
                    &market.zone,
                    refused.market.capacity_type,
                    clock.after(period),
                );
            }
        }
        period
    }

    pub fn mark_unavailable(&self, size: &str, zone: &str, capacity_type: CapacityType, until: Timestamp) {
        self.memory.lock().unavailable_offerings.insert((size.to_owned(), zone.to_owned(), capacity_type), until);
    }

    /// Upstream holds its unavailable offerings only in memory, so they do not outlive a crash.
    pub fn forget(&self) {
        self.memory.lock().unavailable_offerings.clear();
    }

    /// When an unavailable offering can next be tried again.
    pub fn next_restock(&self, now: Timestamp) -> Option<Timestamp> {
        self.memory.lock().unavailable_offerings.values().copied().filter(|until| now < *until).min()
    }
}
