//! Shares out the places in capacity reservations among the NodeClaims of one simulation.
//!
//! Follows `offeringsToReserve` and `FinalizeScheduling` in `controllers/provisioning/scheduling/nodeclaim.go`. Until it
//! launches, a NodeClaim holds a place in every reservation that it could use.

use std::collections::BTreeMap;

use super::{InflightNodeClaim, node_claim::Addition};
use crate::{
    api::{CAPACITY_TYPE_LABEL, RESERVED},
    market::RESERVATION_ID_LABEL,
    requirements::{Name, Requirement},
};

pub struct Reservations {
    /// A pod then waits for the next run rather than go without a place that may turn out to be free.
    is_strict: bool,
    held: BTreeMap<Name, usize>,
}

impl Reservations {
    pub fn new(is_strict: bool) -> Self {
        Self { is_strict, held: BTreeMap::new() }
    }

    /// Moves the NodeClaim's places to the reservations that would still suit it, or says that the pod must wait.
    pub fn admit(&mut self, inflight: &mut InflightNodeClaim, addition: &Addition) -> bool {
        let requirement = |key: &str| addition.changes.get(key).or_else(|| inflight.requirements.get(key));
        let (mut any_suits, mut places) = (false, Vec::new());
        for market in inflight.catalog.markets.iter().filter(|market| market.reserved_left > 0) {
            let suits = market.available.overlaps(&addition.types) && market.suits(requirement);
            let Some(id) = market.reservation().filter(|_| suits).map(Name::from) else { continue };
            any_suits = true;
            if inflight.reservations.contains(&id) || self.held.get(&id).is_none_or(|held| *held < market.reserved_left)
            {
                places.push(id);
            }
        }
        if self.is_strict && places.is_empty() && (any_suits || !inflight.reservations.is_empty()) {
            return false;
        }
        places.iter().for_each(|id| *self.held.entry(id.clone()).or_default() += 1);
        for id in std::mem::replace(&mut inflight.reservations, places) {
            self.held.entry(id).and_modify(|held| *held -= 1);
        }
        true
    }
}

/// A NodeClaim that holds places launches into one of them, or not at all.
pub fn pin(inflight: &mut InflightNodeClaim) {
    if !inflight.reservations.is_empty() {
        inflight.requirements.add(CAPACITY_TYPE_LABEL.into(), Requirement::one_of([RESERVED]));
        inflight
            .requirements
            .add(RESERVATION_ID_LABEL.into(), Requirement::one_of(inflight.reservations.iter().cloned()));
    }
}
