//! A node's dominant resource share: how much of what could be lent to it is borrowed.
//!
//! Follows `dominantResourceShare`, `calculateLendable` and `CompareDRS` in `pkg/cache/scheduler/fair_sharing.go`.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::{Amount, NodeId, Tree};

#[derive(Clone, Copy, Debug)]
pub struct DominantResourceShare {
    /// Thousandths of the lendable amount, for the resource where that is highest.
    ratio: f64,
    weight: f64,
    pub borrows: bool,
}

impl DominantResourceShare {
    pub fn weighted(&self) -> f64 {
        if self.ratio == 0.0 { 0.0 } else { self.ratio / self.weight }
    }

    /// As a status shows it. A borrower of weight 0 has the highest integer.
    pub fn rounded(&self) -> i64 {
        self.weighted().ceil() as i64
    }
}

impl Ord for DominantResourceShare {
    fn cmp(&self, other: &Self) -> Ordering {
        let (mine, theirs) = (self.weighted(), other.weighted());
        if mine.is_infinite() && theirs.is_infinite() {
            self.ratio.total_cmp(&other.ratio)
        } else {
            mine.total_cmp(&theirs)
        }
    }
}

impl PartialOrd for DominantResourceShare {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for DominantResourceShare {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for DominantResourceShare {}

impl Tree {
    /// It depends on no usage but the node's own.
    pub fn share(&self, id: NodeId) -> DominantResourceShare {
        let (node, names) = (self.node(id), &self.flavor_resources);
        let mut share = DominantResourceShare { ratio: 0.0, weight: node.weight, borrows: false };
        let Some(parent) = node.parent else { return share };
        let borrowed = || node.resource_nodes.iter().filter(|(_, it)| it.is_declared && it.usage > it.quota);
        for (fr, _) in borrowed() {
            let in_any_flavor = borrowed().filter(|(other, _)| names.resource(**other) == names.resource(*fr));
            let amount: Amount = in_any_flavor.map(|(_, it)| it.usage - it.quota).sum();
            share.borrows = true;
            if let Some(lendable) = self.node(parent).lendable.get(fr).filter(|lendable| **lendable > 0.0) {
                share.ratio = share.ratio.max(amount as f64 * 1000.0 / lendable);
            }
        }
        share
    }

    pub(super) fn calculate_lendable(&mut self) {
        for cohort in Vec::from_iter(self.cohorts()) {
            let mut by_resource: BTreeMap<&str, Amount> = BTreeMap::new();
            for fr in self.node(self.root(cohort)).resource_nodes.keys() {
                *by_resource.entry(self.flavor_resources.resource(*fr)).or_default() +=
                    self.potential_available(cohort, *fr);
            }
            let frs = self.node(cohort).resource_nodes.keys();
            let lendable = frs.map(|fr| (*fr, by_resource[self.flavor_resources.resource(*fr)] as f64)).collect();
            self.nodes[cohort.0].lendable = lendable;
        }
    }
}
