//! Running sums over holders, so that a queue's status costs no pass over them.

use super::Holder;
use crate::quota::{Amount, Charges};

#[derive(Default)]
pub struct Tally {
    pub reserving: Sum,
    pub admitted: Sum,
}

#[derive(Default)]
pub struct Sum {
    pub workloads: i32,
    pub quota: Charges,
}

impl Tally {
    /// With a `sign` of -1 it takes the holder out.
    pub(super) fn count(&mut self, holder: &Holder, sign: i32) {
        for sum in [Some(&mut self.reserving), holder.admitted.then_some(&mut self.admitted)].into_iter().flatten() {
            sum.workloads += sign;
            for (cell, amount) in &holder.usage.quota {
                *sum.quota.entry(*cell).or_default() += amount * Amount::from(sign);
            }
        }
    }
}
