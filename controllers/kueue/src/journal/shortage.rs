//! Who has the quota that a Workload lacks, and the limits that keep it from the rest.

use std::fmt;

use towtank_runtime::{Quantity, json::Text};

use super::{Few, Title};

/// Quota that could hold the request, but not with what is in use now.
#[derive(Debug)]
pub struct Shortage {
    pub resource: Text,
    pub flavor: Text,
    pub unused: Quantity,
    pub capacity: Quantity,
    /// The largest.
    pub holdings: Vec<Holding>,
    /// How many others there are, and what they hold.
    pub others: Option<(usize, Quantity)>,
    pub idle: Vec<(Idleness, Few<Title>)>,
    /// There if it keeps the queue from quota that its cohort has.
    pub borrowing_limit: Option<BorrowingLimit>,
    pub lenders: Vec<Lender>,
}

#[derive(Debug)]
pub struct Holding {
    pub title: Title,
    pub amount: Quantity,
    /// Its ClusterQueue, if that is another.
    pub elsewhere: Option<Text>,
}

/// Why a holder of quota does not run.
#[derive(Clone, Debug, PartialEq)]
pub enum Idleness {
    Stopping,
    AwaitsCheck(String),
    AwaitsTopology,
}

/// A ClusterQueue or a Cohort.
#[derive(Clone, Debug, PartialEq)]
pub struct QuotaOwner {
    pub is_cohort: bool,
    pub name: Text,
}

#[derive(Clone, Debug)]
pub struct BorrowingLimit {
    pub owner: QuotaOwner,
    pub limit: Quantity,
}

/// It keeps unused quota from its cohort.
#[derive(Clone, Debug)]
pub struct Lender {
    pub owner: QuotaOwner,
    pub unused: Quantity,
    pub lending_limit: Quantity,
}

/// Quota that would be too little even if nothing else used it.
#[derive(Clone, Debug)]
pub struct Ceiling {
    pub resource: Text,
    pub flavor: Text,
    pub nominal: Quantity,
    pub bound: Bound,
}

#[derive(Clone, Debug)]
pub enum Bound {
    NoCohort,
    BorrowingLimit(BorrowingLimit),
    /// With those that lend less than they have, and their `lendingLimit`.
    Lent {
        cohort: Text,
        amount: Quantity,
        limited: Vec<(QuotaOwner, Quantity)>,
    },
}

impl Shortage {
    pub(super) fn lines(&self) -> Vec<String> {
        let Self { resource, flavor, unused, capacity, .. } = self;
        let holdings = self.holdings.iter().map(|Holding { title, amount, elsewhere }| match elsewhere {
            Some(queue) => format!("{title} holds {amount} in {queue}"),
            None => format!("{title} holds {amount}"),
        });
        let named: Vec<_> =
            holdings.chain(self.others.map(|(count, sum)| format!("{count} more hold {sum}"))).collect();
        let mut lines =
            vec![format!("{unused} of {capacity} {resource} free in flavor {flavor}: {}", named.join(", "))];
        lines.extend(self.idle.iter().map(|(idleness, holders)| {
            let (hold, wait) = (holders.word("holds", "hold"), holders.word("it waits", "they wait"));
            match idleness {
                Idleness::Stopping => format!("{holders} {hold} quota, though evicted, until the job has stopped"),
                Idleness::AwaitsCheck(check) => {
                    format!("{holders} {hold} quota without running, while {wait} for admission check {check}")
                }
                Idleness::AwaitsTopology => {
                    format!("{holders} {hold} quota without running, while {wait} for room in the topology")
                }
            }
        }));
        lines.extend(self.borrowing_limit.iter().map(|limit| format!("its cohort has more, but {limit}")));
        lines.extend(self.lenders.iter().map(|Lender { owner, unused, lending_limit }| {
            format!("{owner} keeps {unused} unused, as its lendingLimit is {lending_limit}")
        }));
        lines
    }
}

impl fmt::Display for QuotaOwner {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", if self.is_cohort { "Cohort" } else { "ClusterQueue" }, self.name)
    }
}

impl fmt::Display for BorrowingLimit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self { owner, limit } if owner.is_cohort => write!(f, "the borrowingLimit of {owner} is {limit}"),
            Self { limit, .. } => write!(f, "its borrowingLimit is {limit}"),
        }
    }
}

impl fmt::Display for Ceiling {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { resource, flavor, nominal, bound } = self;
        write!(f, "its nominalQuota of {resource} in flavor {flavor} is {nominal}, and ")?;
        match bound {
            Bound::NoCohort => f.write_str("it has no cohort to borrow from"),
            Bound::BorrowingLimit(limit) => limit.fmt(f),
            Bound::Lent { cohort, amount, limited } => {
                write!(f, "the rest of Cohort {cohort} lends {amount} in that flavor")?;
                limited.iter().try_for_each(|(owner, limit)| write!(f, "; the lendingLimit of {owner} is {limit}"))
            }
        }
    }
}
