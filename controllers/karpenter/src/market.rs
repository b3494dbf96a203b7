//! Where and how a size can be bought.

use std::collections::BTreeMap;

use towtank_cloud::CapacityType;
use towtank_objects::ZONE_LABEL;
use towtank_runtime::Labels;

use crate::{api::CAPACITY_TYPE_LABEL, catalog::InstanceTypeOption, requirements::Requirement, type_set::TypeSet};

pub const RESERVATION_ID_LABEL: &str = "karpenter.k8s.aws/capacity-reservation-id";
pub const RESERVATION_LABELS: [&str; 3] = [
    RESERVATION_ID_LABEL,
    "karpenter.k8s.aws/capacity-reservation-type",
    "karpenter.k8s.aws/capacity-reservation-interruptible",
];
/// A reservation is paid for already. Upstream divides its price by this, which keeps sizes in order.
const RESERVED_DISCOUNT: f64 = 1e7;

/// One capacity type in one zone, or one capacity reservation.
#[derive(Clone)]
pub struct Market {
    pub zone: String,
    /// Its machines are in no zone.
    pub is_regional: bool,
    pub capacity_type: CapacityType,
    pub labels: Labels,
    /// The labels that only other markets give.
    pub lacks: &'static [&'static str],
    /// The types that are sold here and not known to be out of stock.
    pub available: TypeSet,
    /// By type, the prices that NodeOverlays have set.
    pub overlaid: BTreeMap<usize, f64>,
    /// How many more machines its reservation holds.
    pub reserved_left: usize,
}

/// One type in one market.
#[derive(Clone, Copy)]
pub struct Offering<'a> {
    /// Of the type, in the catalogue.
    pub index: usize,
    pub machine: &'a InstanceTypeOption,
    pub market: &'a Market,
    /// An hour's, as Karpenter weighs it.
    pub price: f64,
}

impl Market {
    pub fn new(zone: &str, capacity_type: CapacityType, available: TypeSet) -> Self {
        Self {
            zone: zone.to_owned(),
            is_regional: false,
            capacity_type,
            labels: [(ZONE_LABEL, zone), (CAPACITY_TYPE_LABEL, capacity_type.as_str())].into(),
            lacks: &[],
            available,
            overlaid: BTreeMap::new(),
            reserved_left: 0,
        }
    }

    pub fn reservation(&self) -> Option<&str> {
        self.labels.get(RESERVATION_ID_LABEL)
    }

    pub fn suits<'a>(&self, requirement: impl Fn(&str) -> Option<&'a Requirement>) -> bool {
        self.labels.iter().all(|(key, value)| requirement(key).is_none_or(|requirement| requirement.has(value)))
            && self.lacks.iter().all(|key| requirement(key).is_none_or(Requirement::accepts_absence))
    }

    /// What the cloud charges. A reserved machine costs what an on-demand one does.
    pub fn charge(&self, machine: &InstanceTypeOption) -> Option<f64> {
        let kind =
            if self.capacity_type == CapacityType::Reserved { CapacityType::OnDemand } else { self.capacity_type };
        machine.spec.prices.get(&kind).copied()
    }

    /// Before any NodeOverlay.
    pub fn list_price(&self, machine: &InstanceTypeOption) -> Option<f64> {
        Some(self.charge(machine)? / if self.capacity_type == CapacityType::Reserved { RESERVED_DISCOUNT } else { 1.0 })
    }

    /// Whether or not it is in stock.
    pub fn offering<'a>(&'a self, index: usize, machine: &'a InstanceTypeOption) -> Option<Offering<'a>> {
        let price = self.overlaid.get(&index).copied().or_else(|| self.list_price(machine))?;
        Some(Offering { index, machine, market: self, price })
    }
}

impl<'a> Offering<'a> {
    /// A launch takes the lowest: by price, then spot, then in a zone, then by name.
    pub fn rank(&self) -> (f64, bool, bool, &'a str) {
        (self.price, self.market.capacity_type != CapacityType::Spot, self.market.is_regional, &self.machine.spec.name)
    }
}
