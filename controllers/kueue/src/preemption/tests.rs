//! Searches that read a register and stop early, against plain ones that collect and weigh every candidate.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fastrand::Rng;

use super::candidates::cheaper;
use super::*;
use crate::{api::BorrowPolicy, config::PreemptionStrategy, release::FeatureGate, snapshot::random};

type Candidates = BTreeMap<NodeId, VecDeque<Arc<WorkloadInfo>>>;

fn all_candidates(search: &Search) -> Candidates {
    let (snapshot, Preemptor { queue: own, frs_need_preemption: contested, .. }) =
        (&*search.snapshot, search.preemptor);
    let tree = snapshot.members(snapshot.queue(*own).root).iter().copied();
    let sources =
        tree.filter(|id| id == own || (snapshot.queue(*id).is_active() && snapshot.tree.borrows_any(*id, contested)));
    sources.map(|id| (id, candidates::of(snapshot, id, search.allowed_in(id), contested).into())).collect()
}

fn plain_classical(search: &mut Search) -> bool {
    let (tree, preemptor) = (&search.snapshot.tree, search.preemptor);
    let (mut request, mut entitling) = (preemptor.charges.clone(), BTreeSet::new());
    for node in tree.path(preemptor.queue) {
        if request.iter().all(|(fr, amount)| !tree.borrows_with(node, *fr, *amount)) {
            entitling.extend(tree.path(node).skip(1));
        }
        request.iter_mut().for_each(|(fr, amount)| *amount = tree.passed_up(node, *fr, *amount));
    }
    let mut others = all_candidates(search);
    let own = others.remove(&preemptor.queue).unwrap();
    others.retain(|_, holders| holders.front().is_some_and(|first| classical::candidate_is_valid(search, first)));
    let mut holders = Vec::from_iter(others.values().flatten().cloned());
    if others.len() > 1 {
        holders.sort_by(|a, b| cheaper(a, b));
    }
    let classify = |holder: Arc<WorkloadInfo>| {
        let ancestor = tree.path(holder.queue).nth(tree.branch(holder.queue, preemptor.queue).count()).unwrap();
        match classical::borrow_rule_against(search, &holder) {
            _ if holder.queue == preemptor.queue => (2, PreemptionReason::Priority, holder),
            _ if entitling.contains(&ancestor) => (0, PreemptionReason::Reclamation, holder),
            None => (1, PreemptionReason::ReclaimWhileBorrowing, holder),
            Some(_) => (1, PreemptionReason::Reclamation, holder),
        }
    };
    let mut all = Vec::from_iter(holders.into_iter().chain(own).map(classify));
    all.sort_by_key(|(class, _, holder)| (!holder.evicted, *class));

    let policy = search.snapshot.queue(preemptor.queue).spec().preemption.borrow_within_cohort.policy;
    let nominal_is_used = preemptor.frs_need_preemption.iter().any(|fr| tree.borrows_with(preemptor.queue, *fr, 1));
    let passes: &[bool] = match policy {
        _ if others.is_empty() => &[true],
        BorrowPolicy::Never if nominal_is_used => &[true],
        BorrowPolicy::Never if all.iter().all(|(class, ..)| *class > 0) => &[false, true],
        _ => &[true, false],
    };
    for &may_borrow in passes {
        for (class, reason, holder) in &all {
            let is_barred = may_borrow && (*class, *reason) == (1, PreemptionReason::Reclamation);
            if !is_barred && classical::candidate_is_valid(search, holder) {
                search.take(holder, *reason);
                if search.fits(may_borrow) {
                    search.fill_back_workloads(may_borrow);
                    return true;
                }
            }
        }
        search.put_back();
    }
    false
}

/// The queue below a node that has the next turn.
fn highest(search: &Search, left: &Candidates, id: NodeId) -> Option<NodeId> {
    let (tree, own) = (&search.snapshot.tree, search.preemptor.queue);
    if let Some(holders) = left.get(&id) {
        return (!holders.is_empty()).then_some(id);
    }
    let counts = |child: &&NodeId| tree.share(**child).borrows || tree.path(own).any(|node| node == **child);
    let with_turn = |child: &NodeId| Some((tree.share(*child), highest(search, left, *child)?));
    let turn = |queue: &NodeId| (!left[queue][0].evicted, *queue == own);
    let queue = tree.node(id).queues.iter().filter(counts).filter_map(with_turn).min_by(|(one, a), (other, b)| {
        other.cmp(one).then(turn(a).cmp(&turn(b))).then(cheaper(&left[a][0], &left[b][0]))
    });
    let cohorts = tree.node(id).cohorts.iter().filter(counts).filter_map(with_turn);
    queue.into_iter().chain(cohorts).max_by_key(|(share, _)| *share).map(|(_, queue)| queue)
}

fn plain_strategies(search: &mut Search, mut left: Candidates, strategies: &[PreemptionStrategy]) -> bool {
    let (own, root) = (search.preemptor.queue, search.snapshot.tree.root(search.preemptor.queue));
    let within_nominal = search.snapshot.enabled(FeatureGate::FairSharingPreemptWithinNominal)
        && !search.snapshot.tree.borrows_any(own, search.preemptor.frs_need_preemption);
    let mut refused = Candidates::new();
    while let Some(queue) = highest(search, &left, root) {
        while let Some(holder) = left.get_mut(&queue).unwrap().pop_front() {
            let reason = match queue == own {
                true => PreemptionReason::Priority,
                false if within_nominal => PreemptionReason::Reclamation,
                false if fair::allows(search, strategies[0], &holder) => PreemptionReason::FairSharing,
                false => {
                    refused.entry(queue).or_default().push_back(holder);
                    continue;
                }
            };
            if fair::take(search, &holder, reason) {
                return true;
            }
            break;
        }
    }
    while let Some(queue) = highest(search, &refused, root).filter(|_| strategies.len() > 1) {
        let holder = &refused.remove(&queue).unwrap()[0];
        if fair::allows(search, strategies[1], holder) && fair::take(search, holder, PreemptionReason::FairSharing) {
            return true;
        }
    }
    false
}

/// Whether the search succeeds, and whom it has taken either way.
fn plain(snapshot: &mut Snapshot, preemptor: &Preemptor) -> (bool, Vec<Target>) {
    let config = snapshot.config.clone();
    let mut search = Search { snapshot, preemptor, taken: Vec::new() };
    let Some(sharing) = &config.fair_sharing else { return (plain_classical(&mut search), search.put_back()) };
    let candidates = all_candidates(&search);
    fair::assume_preemptor(&mut search, 1);
    let found = plain_strategies(&mut search, candidates, &sharing.preemption_strategies);
    fair::assume_preemptor(&mut search, -1);
    if found {
        search.fill_back_workloads(true);
    }
    (found, search.put_back())
}

#[test]
fn a_search_finds_the_victims_that_weighing_every_candidate_finds() {
    let (mut reasons, mut in_vain) = ([0; 4], 0);
    for seed in 0..90 {
        let (rng, is_fair) = (&mut Rng::with_seed(seed), seed % 3 > 0);
        let snapshot = &mut random::snapshot(rng, is_fair);
        (0..40).for_each(|_| random::stir(rng, snapshot));
        for step in 0..120 {
            if step % 3 == 0 {
                random::stir(rng, snapshot);
            }
            let (queue, rank, charges) =
                (random::queue(rng, snapshot), random::rank(rng), &random::charges(rng, snapshot));
            let lacking = charges.iter().filter(|(fr, amount)| **amount > snapshot.tree.available(queue, **fr));
            let frs_need_preemption = &Vec::from_iter(lacking.map(|(fr, _)| *fr));
            let preemptor = &Preemptor { queue, rank, charges, frs_need_preemption, placements: &[] };
            let (found, mut taken) = plain(snapshot, preemptor);
            if is_fair && !found && !taken.is_empty() {
                assert!(review(snapshot, preemptor).victims == taken, "seed {seed}, step {step}");
                in_vain += 1;
                taken.clear();
            }
            assert!(get_targets(snapshot, preemptor) == taken, "seed {seed}, step {step}");
            taken.iter().for_each(|target| reasons[target.reason as usize] += 1);
        }
    }
    assert!(reasons.iter().all(|count| *count > 50) && in_vain > 200, "{reasons:?} and {in_vain} show too little");
}
