//! What keeps a holder from being preempted for a Workload that waits.

use std::fmt;

use towtank_runtime::{Quantity, json::Text};

use super::QuotaOwner;
use crate::{api::PreemptionPolicy, config::PreemptionStrategy};

/// Its `Display` reads on after `it may not preempt Job a: `.
#[derive(Clone, Debug, PartialEq)]
pub enum Protection {
    Never(Policy),
    Priority {
        policy: Policy,
        value: PreemptionPolicy,
        theirs: i64,
        mine: i64,
    },
    /// Under `LowerOrNewerEqualPriority`, with or without `SchedulerTimestampPreemptionBuffer`.
    NotNewer {
        is_buffered: bool,
    },
    WithinQuota(Box<WithinQuota>),
    InactiveQueue(Text),
    /// The preemptor would itself borrow.
    Borrowing(BorrowRule),
    Shares(Box<Shares>),
    /// The shares would allow it only once other victims were gone.
    WeighedOnce,
    /// It has room on the nodes through a ClusterQueue outside the preemptor's tree.
    OtherTree(Text),
    /// It has room on the nodes, but none of the quota that is contested.
    Uncontested,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Policy {
    WithinClusterQueue,
    ReclaimWithinCohort,
}

/// The holder's ClusterQueue, or a Cohort between that and the preemptor, borrows nothing that is contested.
#[derive(Clone, Debug, PartialEq)]
pub struct WithinQuota {
    pub owner: QuotaOwner,
    pub resource: Text,
    pub flavor: Text,
    pub usage: Quantity,
    pub quota: Quantity,
    /// A resource that it does borrow, and its flavor.
    pub borrows: Option<(Text, Text)>,
    /// It is so only once the other victims are gone.
    pub after_victims: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum BorrowRule {
    Never,
    NotLower { theirs: i64, mine: i64 },
    Threshold { theirs: i64, threshold: i32 },
}

/// Weighted, as a status shows them, and with the preemptor admitted.
#[derive(Clone, Debug, PartialEq)]
pub struct Shares {
    pub mine: (QuotaOwner, i64),
    pub theirs: (QuotaOwner, i64),
    pub theirs_without: i64,
    pub strategies: Vec<PreemptionStrategy>,
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::WithinClusterQueue => "withinClusterQueue",
            Self::ReclaimWithinCohort => "reclaimWithinCohort",
        })
    }
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Never(policy) => write!(f, "{policy} is Never in its own ClusterQueue"),
            Self::Priority { policy, value, theirs, mine } => {
                write!(f, "{policy} is {value:?}, and priority {theirs} is not lower than its own {mine}")
            }
            Self::NotNewer { is_buffered } => {
                f.write_str(
                    "withinClusterQueue is LowerOrNewerEqualPriority, and a holder of equal priority must be ",
                )?;
                f.write_str(if *is_buffered { "over 5m newer than it" } else { "newer than it" })
            }
            Self::WithinQuota(within) => within.fmt(f),
            Self::InactiveQueue(queue) => {
                write!(f, "ClusterQueue {queue} is inactive, so nothing is reclaimed from it")
            }
            Self::Borrowing(rule) => write!(f, "it would itself be borrowing, and {rule}"),
            Self::Shares(shares) => shares.fmt(f),
            Self::WeighedOnce => f.write_str(
                "fair sharing weighs each holder once, and its second strategy takes only one from a ClusterQueue",
            ),
            Self::OtherTree(queue) => write!(f, "ClusterQueue {queue} shares its nodes, but no cohort with it"),
            Self::Uncontested => {
                f.write_str("only holders of the quota that it needs are candidates, whatever room others take")
            }
        }
    }
}

impl fmt::Display for WithinQuota {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { owner, resource, flavor, usage, quota, borrows, after_victims } = self;
        match borrows {
            _ if *after_victims => write!(f, "after the other evictions {owner} would borrow no more")?,
            Some((other, its_flavor)) => write!(f, "{owner} borrows only {other} in flavor {its_flavor}")?,
            None => write!(f, "{owner} borrows nothing")?,
        }
        let kind = if owner.is_cohort { "quota" } else { "nominal quota" };
        write!(f, ", being within its {kind} with {usage} of {quota} {resource} in flavor {flavor}")
    }
}

impl fmt::Display for BorrowRule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Never => f.write_str("borrowWithinCohort is Never"),
            Self::NotLower { theirs, mine } => {
                write!(f, "borrowWithinCohort is LowerPriority: priority {theirs} is not lower than its own {mine}")
            }
            Self::Threshold { theirs, threshold } => {
                write!(f, "priority {theirs} is above borrowWithinCohort's maxPriorityThreshold of {threshold}")
            }
        }
    }
}

impl fmt::Display for Shares {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { mine: (me, mine), theirs: (them, theirs), theirs_without, strategies } = self;
        let shown = |share: &i64| if *share == i64::MAX { "infinite (weight 0)".to_owned() } else { share.to_string() };
        let demands = strategies.iter().map(|strategy| match strategy {
            PreemptionStrategy::LessThanOrEqualToFinalShare => {
                format!("above the {} of {them} after the eviction ({strategy:?})", shown(theirs_without))
            }
            PreemptionStrategy::LessThanInitialShare => {
                format!("not below the {} of {them} before the eviction ({strategy:?})", shown(theirs))
            }
        });
        let demands = Vec::from_iter(demands).join(", and ");
        write!(f, "the fair share of {me} would be {}, which is {demands}", shown(mine))
    }
}
