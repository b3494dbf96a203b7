//! What NodeOverlays do to a catalogue.
//!
//! Follows `getOverlaidOfferings` and the checks for conflicts in `controllers/nodeoverlay/controller.go`.

use std::sync::Arc;

use towtank_runtime::{Labels, View};

use crate::{
    api::{NODE_POOL_LABEL, NodeOverlay},
    catalog::{Catalog, InstanceTypeOption},
    requirements::Requirements,
    type_set::TypeSet,
};

/// For each market, the types that an overlay is about. `pool` are the labels that a NodePool gives its nodes.
fn reach(overlay: &NodeOverlay, catalog: &Catalog, pool: &Labels) -> Vec<TypeSet> {
    let requirements = Requirements::from_terms(&overlay.spec.requirements);
    let mut of_pool = requirements.iter().filter(|(key, _)| &***key == NODE_POOL_LABEL || !catalog.is_well_known(key));
    let suits_pool = of_pool.all(|(key, requirement)| requirement.admits(pool.get(key)));
    let mut types = catalog.all().filtered(|_| suits_pool);
    catalog.keep_matching(&mut types, &requirements);
    let markets = catalog.markets.iter().map(|market| {
        let suits = market.suits(|key| requirements.get(key));
        market.available.filtered(|index| suits && types.contains(index))
    });
    markets.collect()
}

fn anywhere(reach: &[TypeSet], catalog: &Catalog) -> TypeSet {
    let mut types = catalog.all().emptied();
    reach.iter().for_each(|some| types.unite(some));
    types
}

/// The heaviest first, and then by name descending.
pub fn sort(overlays: &mut [Arc<NodeOverlay>]) {
    overlays.sort_by(|a, b| (b.spec.weight, b.name()).cmp(&(a.spec.weight, a.name())));
}

/// Whether two of one weight set the price of one offering, or one resource of one type.
pub fn conflict(a: &NodeOverlay, b: &NodeOverlay, catalog: &Catalog, pool: &Labels) -> bool {
    if a.spec.weight != b.spec.weight {
        return false;
    }
    let (of_a, of_b) = (reach(a, catalog, pool), reach(b, catalog, pool));
    let in_price = a.sets_price() && b.sets_price() && of_a.iter().zip(&of_b).any(|(a, b)| a.overlaps(b));
    let share_a_resource = a.spec.capacity.keys().any(|name| b.spec.capacity.contains_key(name));
    in_price || (share_a_resource && anywhere(&of_a, catalog).overlaps(&anywhere(&of_b, catalog)))
}

/// Of the sorted overlays, the first that has a say on a price or a resource decides it.
pub fn apply(listed: &Catalog, pool: &Labels, overlays: &[Arc<NodeOverlay>]) -> Catalog {
    let mut catalog = listed.clone();
    for overlay in overlays.iter().rev() {
        let reach = reach(overlay, listed, pool);
        for (market, types) in catalog.markets.iter_mut().zip(&reach) {
            for index in types.iter() {
                let price = market.list_price(&listed.types[index]).and_then(|price| overlay.price_for(price));
                market.overlaid.extend(price.map(|price| (index, price)));
            }
        }
        for index in anywhere(&reach, listed).iter().filter(|_| !overlay.spec.capacity.is_empty()) {
            // Whatever makes a real node offer these, such as a device plugin, is taken to be there.
            let machine = &mut Arc::make_mut(&mut catalog.types)[index];
            let mut size = std::mem::take(&mut machine.spec);
            size.capacity.extend(overlay.spec.capacity.clone());
            size.allocatable.extend(overlay.spec.capacity.clone());
            *machine = InstanceTypeOption::new(size);
        }
    }
    catalog
}
