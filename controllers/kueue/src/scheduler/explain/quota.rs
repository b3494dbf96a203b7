//! Who holds a FlavorResource, and the limits on it.

use std::cmp::Reverse;

use towtank_runtime::{PODS, View};

use crate::{
    api::CheckState,
    demand::Demand,
    journal::{BorrowingLimit, Bound, Ceiling, Groups, Holding, Idleness, Lender, MOST_NAMED, Shortage, Title},
    quota::{Amount, FlavorResource, NodeId, Tree},
    snapshot::{Snapshot, WorkloadInfo},
};

/// The FlavorResources that could hold the whole request, but not with what is in use now.
pub(super) fn short(snapshot: &Snapshot, queue: NodeId, demand: &Demand) -> Vec<FlavorResource> {
    let tree = &snapshot.tree;
    let is_short = |fr: &FlavorResource| {
        let asked = demand.pod_sets.iter().map(|pod_set| match tree.flavor_resources.resource(*fr) {
            PODS => pod_set.count.into(),
            resource => pod_set.per_pod.get(resource).unwrap_or(&0) * Amount::from(pod_set.count),
        });
        (tree.available(queue, *fr) + 1..=tree.potential_available(queue, *fr)).contains(&asked.sum())
    };
    let offers = snapshot.queue(queue).groups.iter().flat_map(|group| &group.flavors);
    offers.flat_map(|offer| &offer.frs).copied().filter(is_short).collect()
}

pub(super) fn shortage(snapshot: &Snapshot, queue: NodeId, fr: FlavorResource) -> Shortage {
    let (tree, root) = (&snapshot.tree, snapshot.queue(queue).root);
    let shown = |amount| tree.flavor_resources.quantity(fr, amount);

    let all = snapshot.members(root).iter().flat_map(|member| snapshot.queue(*member).holders.values());
    let mut holders: Vec<_> = all.filter_map(|holder| Some((holder, *holder.usage.quota.get(&fr)?))).collect();
    holders.sort_by_key(|(holder, amount)| (Reverse(*amount), holder.workload.uid()));
    let (named, others) = holders.split_at(holders.len().min(MOST_NAMED));
    let holdings = named.iter().map(|(holder, amount)| Holding {
        title: Title::of(&holder.workload),
        amount: shown(*amount),
        elsewhere: (holder.queue != queue).then(|| snapshot.queue(holder.queue).name().into()),
    });
    let mut idle = Groups(Vec::new());
    for (holder, _) in &holders {
        idleness(holder).iter().for_each(|idleness| idle.add(idleness, || Title::of(&holder.workload)));
    }

    let lenders = others_in_tree(tree, queue).filter_map(|other| {
        let theirs = tree.resource_node(other, fr);
        let (unused, lending_limit) = (shown(theirs.local_available()), shown(theirs.limits.lending?));
        (theirs.local_available() > 0).then(|| Lender { owner: tree.owner(other), unused, lending_limit })
    });
    Shortage {
        resource: tree.flavor_resources.resource(fr).into(),
        flavor: tree.flavor_resources.flavor(fr).into(),
        unused: shown(tree.available(queue, fr)),
        capacity: shown(tree.potential_available(queue, fr)),
        holdings: holdings.collect(),
        others: (!others.is_empty()).then(|| (others.len(), shown(others.iter().map(|(_, amount)| amount).sum()))),
        idle: idle.0,
        borrowing_limit: borrowing_limit(tree, queue, fr, |node, most| {
            most - tree.resource_node(node, fr).usage < tree.available(root, fr)
        }),
        lenders: lenders.take(MOST_NAMED).collect(),
    }
}

pub(super) fn ceiling(tree: &Tree, queue: NodeId, fr: FlavorResource) -> Ceiling {
    let shown = |amount| tree.flavor_resources.quantity(fr, amount);
    let (nominal, root) = (tree.resource_node(queue, fr).limits.nominal, tree.root(queue));
    let caps = |node, most| tree.potential_available(node, fr) == most && most <= tree.potential_available(root, fr);
    let limited = others_in_tree(tree, queue).filter_map(|other| {
        let theirs = tree.resource_node(other, fr);
        theirs.limits.lending.filter(|limit| *limit < theirs.quota).map(|limit| (tree.owner(other), shown(limit)))
    });
    let bound = match borrowing_limit(tree, queue, fr, caps) {
        _ if root == queue => Bound::NoCohort,
        Some(limit) => Bound::BorrowingLimit(limit),
        None => Bound::Lent {
            cohort: tree.owner(root).name,
            amount: shown(tree.potential_available(queue, fr) - nominal),
            limited: limited.take(MOST_NAMED).collect(),
        },
    };
    let names = &tree.flavor_resources;
    Ceiling { resource: names.resource(fr).into(), flavor: names.flavor(fr).into(), nominal: shown(nominal), bound }
}

/// The lowest on the queue's path that `binds`, given the node and the most that it may use.
fn borrowing_limit(
    tree: &Tree,
    queue: NodeId,
    fr: FlavorResource,
    binds: impl Fn(NodeId, Amount) -> bool,
) -> Option<BorrowingLimit> {
    tree.path(queue).find_map(|node| {
        let account = tree.resource_node(node, fr);
        let limit = account.limits.borrowing.filter(|limit| binds(node, account.quota + limit))?;
        Some(BorrowingLimit { owner: tree.owner(node), limit: tree.flavor_resources.quantity(fr, limit) })
    })
}

/// The ClusterQueues and Cohorts of a queue's tree that are not on its path.
fn others_in_tree(tree: &Tree, queue: NodeId) -> impl Iterator<Item = NodeId> {
    let cohorts = tree.cohorts().filter(move |cohort| tree.root(*cohort) == tree.root(queue));
    let children = cohorts.flat_map(|cohort| tree.node(cohort).queues.iter().chain(&tree.node(cohort).cohorts));
    children.copied().filter(move |other| tree.path(queue).all(|own| own != *other))
}

fn idleness(holder: &WorkloadInfo) -> Option<Idleness> {
    let mut checks = holder.workload.status.admission_checks.iter();
    match checks.find(|check| check.state != CheckState::Ready) {
        _ if holder.evicted => Some(Idleness::Stopping),
        _ if holder.admitted => None,
        Some(check) => Some(Idleness::AwaitsCheck(check.name.clone())),
        None => Some(Idleness::AwaitsTopology),
    }
}
