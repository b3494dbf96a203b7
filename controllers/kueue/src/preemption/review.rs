//! Goes through a search that has failed once more, to say whom it could have taken and what protects the others.

use std::collections::BTreeSet;

use towtank_runtime::View;

use super::{Preemptor, Search, Target, candidates::contends, classical, fair};
use crate::{
    api::PreemptionPolicy,
    journal::{Few, Groups, Policy, Protection, Title, WithinQuota},
    quota::NodeId,
    release::FeatureGate,
    snapshot::{Snapshot, WorkloadInfo},
};

pub struct Review {
    /// All that the policies allow, which is not enough.
    pub victims: Vec<Target>,
    pub protected: Vec<(Protection, Few<Title>)>,
}

/// For a preemptor for which [`get_targets`](super::get_targets) finds none.
pub fn review(snapshot: &mut Snapshot, preemptor: &Preemptor) -> Review {
    let (config, own) = (snapshot.config.clone(), snapshot.queue(preemptor.queue));
    let (root, is_meek) = (own.root, !own.preempts());
    let rivals = snapshot.queues().iter().filter(|cq| cq.root == root || !preemptor.placements.is_empty());
    let rivals: Vec<_> = rivals.map(|cq| (cq.id, within_quota(snapshot, preemptor, cq.id, false))).collect();

    let mut search = Search { snapshot, preemptor, taken: Vec::new() };
    let own = search.own_candidates();
    match &config.fair_sharing {
        Some(sharing) => _ = fair::search(&mut search, own, &sharing.preemption_strategies),
        None => classical::exhaust(&mut search, &own),
    }
    let taken: BTreeSet<_> = search.taken.iter().map(|target| target.holder.workload.key()).collect();
    let mut protected = Groups(Vec::new());
    for (queue, within_quota_now) in rivals {
        let cq = search.snapshot.queue(queue);
        let (is_foreign, lends) = (cq.root != root, queue == preemptor.queue || within_quota_now.is_some());
        let of_queue = match within_quota_now {
            _ if is_foreign => Some(Protection::OtherTree(cq.name().into())),
            None if !cq.is_active() => Some(Protection::InactiveQueue(cq.name().into())),
            within_quota => within_quota,
        };
        let of_rest = within_quota(search.snapshot, preemptor, queue, true);
        // In a second pass the preemptor is itself a holder, and its charges are that holder's.
        let is_other = |holder: &WorkloadInfo| !std::ptr::eq(&holder.usage.quota, preemptor.charges);
        let left = cq.holders.iter().filter(|(key, it)| !it.evicted && is_other(it) && !taken.contains(key));
        // A queue that never preempts owes no account of those whom no policy would let it take.
        let is_of_note = |holder: &WorkloadInfo| !is_meek || !lends || holder.rank.priority < preemptor.rank.priority;
        for holder in Vec::from_iter(left.map(|(_, holder)| holder).filter(|it| is_of_note(it)).cloned()) {
            let title = || Title::of(&holder.workload);
            if !is_foreign && contends(&holder, preemptor.frs_need_preemption) {
                match of_queue.as_ref().or(by_policy(&search, &holder).as_ref()).or(of_rest.as_ref()) {
                    Some(protection) => protected.add(protection, title),
                    None => {
                        let protection = match &config.fair_sharing {
                            Some(sharing) => {
                                Some(fair::protection(&mut search, &sharing.preemption_strategies, &holder))
                            }
                            None => classical::borrow_rule_against(&search, &holder).map(Protection::Borrowing),
                        };
                        protection.iter().for_each(|protection| protected.add(protection, title));
                    }
                }
            } else if !is_meek && is_in_the_way(search.snapshot, preemptor, &holder) {
                protected.add(of_queue.as_ref().filter(|_| is_foreign).unwrap_or(&Protection::Uncontested), title);
            }
        }
    }
    // What a setting could lift comes first.
    protected.0.sort_by_key(|(protection, _)| matches!(protection, Protection::WithinQuota(_)));
    Review { victims: search.put_back(), protected: protected.0 }
}

fn is_in_the_way(snapshot: &Snapshot, preemptor: &Preemptor, holder: &WorkloadInfo) -> bool {
    preemptor.placements.iter().any(|order| !snapshot.topologies.taken_in(order.flavor, &holder.usage.placed).is_zero())
}

fn by_policy(search: &Search, holder: &WorkloadInfo) -> Option<Protection> {
    let is_own = holder.queue == search.preemptor.queue;
    let policy = if is_own { Policy::WithinClusterQueue } else { Policy::ReclaimWithinCohort };
    let (theirs, mine) = (holder.rank.priority, search.preemptor.rank.priority);
    (!search.allowed_in(holder.queue).includes(holder.rank)).then(|| match search.policy_towards(holder.queue) {
        PreemptionPolicy::Never => Protection::Never(policy),
        PreemptionPolicy::LowerOrNewerEqualPriority if theirs == mine => Protection::NotNewer {
            is_buffered: search.snapshot.enabled(FeatureGate::SchedulerTimestampPreemptionBuffer),
        },
        value => Protection::Priority { policy, value, theirs, mine },
    })
}

/// The lowest node, between a queue and the preemptor's path, from which there is nothing to reclaim.
fn within_quota(snapshot: &Snapshot, preemptor: &Preemptor, queue: NodeId, after_victims: bool) -> Option<Protection> {
    let (tree, contested) = (&snapshot.tree, preemptor.frs_need_preemption);
    let borrows = |node: &NodeId| match snapshot.config.fair_sharing {
        // Fair sharing looks into a Cohort that borrows anything at all.
        Some(_) if *node != queue => tree.share(*node).borrows,
        _ => tree.borrows_any(*node, contested),
    };
    let node = tree.branch(queue, preemptor.queue).find(|node| !borrows(node))?;
    let accounts = contested.iter().map(|fr| (*fr, tree.resource_node(node, *fr)));
    let (fr, fullest) = accounts.max_by_key(|(_, account)| account.usage * 1000 / account.quota.max(1))?;
    let names = &tree.flavor_resources;
    Some(Protection::WithinQuota(Box::new(WithinQuota {
        owner: tree.owner(node),
        resource: names.resource(fr).into(),
        flavor: names.flavor(fr).into(),
        usage: names.quantity(fr, fullest.usage),
        quota: names.quantity(fr, fullest.quota),
        borrows: tree.borrowed(node).next().map(|fr| (names.resource(fr).into(), names.flavor(fr).into())),
        after_victims,
    })))
}
