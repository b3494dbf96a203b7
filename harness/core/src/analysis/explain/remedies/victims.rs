//! What a Workload could free by preempting under its queue's policies as they are, if it had more quota.

use std::collections::BTreeMap;

use towtank_kueue::api::{BorrowPolicy, PreemptionPolicy, Workload};
use towtank_runtime::View;

use super::queues::{Line, held, priority};

pub(super) struct Evictions {
    /// By ClusterQueue.
    pub freed: BTreeMap<String, i64>,
    /// With a lower `nominalQuota`, Kueue makes none of them.
    pub least_nominal: i64,
}

/// For an `amount` of one resource in one flavor: in its own queue alone, by reclaiming, and while it borrows.
pub(super) fn ways(line: &Line, flavor: &str, resource: &str, amount: i64) -> Vec<Evictions> {
    let (own, name, policies) = (line.own[0], line.queue.name(), &line.queue.spec.preemption);
    let is_lower = |holder: &Workload| priority(holder) < priority(own);
    let yields = |policy, holder: &Workload| match policy {
        PreemptionPolicy::Never => false,
        PreemptionPolicy::LowerPriority => is_lower(holder),
        PreemptionPolicy::LowerOrNewerEqualPriority => {
            is_lower(holder) || (priority(holder) == priority(own) && holder.created() > own.created())
        }
        PreemptionPolicy::Any => true,
    };
    let holdings = |counts: &dyn Fn(&str, &Workload) -> bool| {
        let mut sums = BTreeMap::<String, i64>::new();
        for (queue, holder) in line.holders.iter().filter(|(queue, holder)| counts(queue, holder)) {
            let sum = sums.entry(queue.clone()).or_default();
            *sum = sum.saturating_add(held(holder, flavor, resource));
        }
        sums
    };
    let evictions = |least_nominal, yields_elsewhere: &dyn Fn(&Workload) -> bool| {
        let freed = holdings(&|queue, holder| {
            if queue == name { yields(policies.within_cluster_queue, holder) } else { yields_elsewhere(holder) }
        });
        Evictions { freed, least_nominal }
    };
    let kept = holdings(&|queue, holder| queue == name && !yields(policies.within_cluster_queue, holder));
    let without_borrowing = amount.saturating_add(kept.into_values().sum());
    let mut ways = vec![
        evictions(amount, &|_| false),
        evictions(without_borrowing, &|holder| yields(policies.reclaim_within_cohort, holder)),
    ];
    if policies.borrow_within_cohort.policy != BorrowPolicy::Never {
        let threshold = policies.borrow_within_cohort.max_priority_threshold.unwrap_or(i32::MAX);
        ways.push(evictions(0, &|holder| is_lower(holder) && priority(holder) <= threshold));
    }
    ways
}
