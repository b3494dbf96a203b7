//! A node's dominant resource share: how much of what could be lent to it is borrowed.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::{Amount, NodeId, Tree};

#[derive(Clone, Copy, Debug)]
pub struct Share {
    /// Thousandths of the lendable amount, for the resource where that is highest.
    ratio: f64,
    weight: f64,
    pub borrows: bool,
}

impl Share {
    fn weighted(&self) -> f64 {
        if self.ratio == 0.0 { 0.0 } else { self.ratio / self.weight }
    }

    /// As a status shows it. A borrower of weight 0 has the highest integer.
    pub fn rounded(&self) -> i64 {
        self.weighted().ceil() as i64
    }

    pub fn compare(&self, other: &Share) -> Ordering {
        let (mine, theirs) = (self.weighted(), other.weighted());
        if mine.is_infinite() && theirs.is_infinite() {
            self.ratio.total_cmp(&other.ratio)
        } else {
            mine.total_cmp(&theirs)
        }
    }
}

impl Tree {
    pub fn share(&self, id: NodeId) -> Share {
        let node = self.node(id);
        let mut share = Share { ratio: 0.0, weight: node.weight, borrows: false };
        let Some(parent) = node.parent else { return share };
        let mut borrowed: BTreeMap<&str, Amount> = BTreeMap::new();
        for (cell, account) in node.accounts.iter().filter(|(_, account)| account.usage > account.quota) {
            *borrowed.entry(self.cells.resource(*cell)).or_default() += account.usage - account.quota;
        }
        let known_cells = &self.node(self.root(id)).accounts;
        for (resource, amount) in borrowed {
            let cells = known_cells.keys().filter(|cell| self.cells.resource(**cell) == resource);
            let lendable: Amount = cells.map(|cell| self.ceiling(parent, *cell)).sum();
            share.borrows = true;
            if lendable > 0 {
                share.ratio = share.ratio.max(amount as f64 * 1000.0 / lendable as f64);
            }
        }
        share
    }
}
