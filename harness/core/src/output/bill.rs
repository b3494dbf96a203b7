//! What the fake cloud's machines have cost.

use std::{collections::BTreeSet, fmt};

use serde::Serialize;
use towtank_cloud::Charge;
use towtank_runtime::{Timestamp, duration, elapsed};

use crate::text::{Column, aligned};

/// As cloud providers reckon it.
const HOURS_A_MONTH: f64 = 730.0;

/// What machines have cost, from launch to termination, in the currency of their prices. It prints as a table by pool.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Bill {
    machines: Vec<Machine>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Machine {
    node: String,
    pool: String,
    instance_type: String,
    zone: String,
    capacity_type: &'static str,
    /// Nothing for an unpriced machine, as is its cost.
    hourly_price: Option<f64>,
    from_seconds: f64,
    /// Nothing while it runs.
    until_seconds: Option<f64>,
    hours: f64,
    cost: Option<f64>,
}

impl Machine {
    fn new(charge: Charge, started: Timestamp, now: Timestamp) -> Self {
        let seconds = |time| duration::seconds(elapsed(started, time));
        Self {
            hours: charge.time_by(now).as_secs_f64() / 3_600.0,
            cost: charge.cost_by(now),
            from_seconds: seconds(charge.from),
            until_seconds: charge.until.map(seconds),
            hourly_price: charge.hourly_price,
            capacity_type: charge.capacity_type.as_str(),
            node: charge.node,
            pool: charge.pool,
            instance_type: charge.instance_type,
            zone: charge.zone,
        }
    }
}

impl Bill {
    pub(crate) fn new(charges: Vec<Charge>, started: Timestamp, now: Timestamp) -> Self {
        Self { machines: charges.into_iter().map(|charge| Machine::new(charge, started, now)).collect() }
    }

    /// The cost of all its machines that have a price.
    pub fn total(&self) -> f64 {
        self.machines.iter().fold(0.0, |sum, machine| sum + machine.cost.unwrap_or(0.0))
    }

    /// What the machines that still run cost by the hour.
    pub fn hourly(&self) -> f64 {
        self.running().fold(0.0, |sum, machine| sum + machine.hourly_price.unwrap_or(0.0))
    }

    /// How many of its machines have no price, and so are in neither sum.
    pub fn unpriced(&self) -> usize {
        self.machines.iter().filter(|machine| machine.hourly_price.is_none()).count()
    }

    /// The part for one node pool or Karpenter NodePool.
    #[must_use]
    pub fn of_pool(&self, name: &str) -> Self {
        Self { machines: self.machines.iter().filter(|machine| machine.pool == name).cloned().collect() }
    }

    fn running(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(|machine| machine.until_seconds.is_none())
    }
}

impl fmt::Display for Bill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pools: BTreeSet<&str> = self.machines.iter().map(|machine| machine.pool.as_str()).collect();
        let mut rows: Vec<(&str, Self)> = pools.into_iter().map(|pool| (pool, self.of_pool(pool))).collect();
        if rows.len() != 1 {
            rows.push(("(all)", self.clone()));
        }
        let mut lines =
            vec![["POOL", "NODE-HOURS", "COST", "NODES NOW", "HOURLY NOW", "MONTHLY NOW"].map(String::from).to_vec()];
        for (name, bill) in rows {
            let hours = bill.machines.iter().fold(0.0, |sum, machine| sum + machine.hours);
            let (cost, nodes, hourly) = (bill.total(), bill.running().count(), bill.hourly());
            let monthly = hourly * HOURS_A_MONTH;
            let money = |amount: String| match bill.unpriced() {
                0 => amount,
                unpriced if unpriced == bill.machines.len() => "unpriced".to_owned(),
                _ => format!("{amount} + unpriced"),
            };
            lines.push(vec![
                name.to_owned(),
                format!("{hours:.2}"),
                money(format!("{cost:.2}")),
                nodes.to_string(),
                money(format!("{hourly:.4}")),
                money(format!("{monthly:.2}")),
            ]);
        }
        f.write_str(&aligned(lines.iter(), |index| if index == 0 { Column::Left(0) } else { Column::Right(8) }))
    }
}
