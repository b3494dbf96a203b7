//! Makes the catalogue of a node class: its sizes, its markets and their labels.

use towtank_cloud::CapacityType;
use towtank_runtime::Labels;

use super::Provider;
use crate::{
    api::{NodeClassRef, REGION_LABEL},
    catalog::{Catalog, Vocabulary},
    market::{Market, RESERVATION_LABELS},
    node_class::NodeClass,
    zones::Zones,
};

impl Provider {
    pub(super) fn build(&self, reference: &NodeClassRef, class: Option<&dyn NodeClass>, zones: &Zones) -> Catalog {
        let (profile, is_plain) = (self.profile(reference), self.is_plain());
        let mut sizes = match () {
            () if !self.manages(reference) => Vec::new(),
            () if self.is_built_in() => self
                .cloud
                .catalogue(profile.cloud(), class.map_or(profile.cloud().node_defaults, NodeClass::node_settings)),
            () => self.config.instance_types.clone(),
        };
        let mut vocabulary = Vocabulary::default();
        if reference.profile().is_some() {
            vocabulary.of_types.extend(profile.labels.size_keys());
        }
        if self.is_built_in() {
            vocabulary.restricted_domains = profile.labels.restricted_domains;
            let extra = class.map(NodeClass::labels).unwrap_or_default();
            if is_plain {
                let of_zone = (profile.labels.of_zone)(zones.names.first().map_or("", String::as_str));
                let keys = extra.iter().map(|(key, _)| *key).chain(profile.labels.choices.iter().map(|(key, _)| *key));
                vocabulary.open.extend(keys.chain(of_zone.keys()).map(str::to_owned));
            } else {
                vocabulary.choices = profile.labels.choices;
                vocabulary.of_types.extend(extra.iter().map(|(key, _)| (*key).to_owned()));
                let present: Labels = extra.iter().filter_map(|(key, value)| Some((*key, (*value)?))).collect();
                sizes.iter_mut().for_each(|size| size.labels.extend(&present));
            }
        }
        if let Some(class) = class {
            sizes = sizes.into_iter().filter_map(|size| class.shape(size)).collect();
        }
        let mut names = zones.names.clone();
        names.extend(
            profile
                .regional_zone
                .filter(|zone| !is_plain && !zones.names.iter().any(|it| it == zone))
                .map(str::to_owned),
        );
        let mut catalog = Catalog::new(sizes, &names, vocabulary);
        if class.is_some_and(NodeClass::can_reserve) {
            catalog.markets.iter_mut().for_each(|market| market.lacks = &RESERVATION_LABELS);
        }
        for reservation in class.map(|class| self.reservations(class)).unwrap_or_default() {
            let Some(index) = catalog.find(&reservation.instance_type) else { continue };
            let mut market =
                Market::new(&reservation.zone, CapacityType::Reserved, catalog.all().filtered(|it| it == index));
            market.labels.extend(RESERVATION_LABELS.into_iter().zip([reservation.id.as_str(), "default", "false"]));
            market.reserved_left = reservation.count;
            catalog.markets.push(market);
        }
        for market in catalog.markets.iter_mut().filter(|_| self.is_built_in()) {
            market.is_regional = profile.regional_zone == Some(&market.zone);
            for (key, on_demand, spot) in profile.labels.capacity_type {
                market.labels.insert(key, if market.capacity_type == CapacityType::Spot { spot } else { on_demand });
            }
            market.labels.insert(REGION_LABEL, (profile.cloud().region_of)(&market.zone).unwrap_or(&zones.region));
            if !is_plain {
                market.labels.extend(&(profile.labels.of_zone)(&market.zone));
            }
        }
        catalog
    }
}
