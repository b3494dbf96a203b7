//! Changes to whose turn it is: holds, the queueing strategy, preemption and priority.

use std::collections::BTreeSet;

use towtank_kueue::api::{BorrowPolicy, FlavorPreference, PreemptionPolicy, QueueingStrategy, StopPolicy};
use towtank_runtime::{Addressed, Resources, View, json::json};

use super::{
    Candidate, listed, patch_of,
    queues::{Line, priority, request},
};
use crate::output::sooner::Edit;

/// What keeps it from being tried at all.
pub(super) fn holds(line: &Line) -> Vec<Candidate> {
    let (Line { view, queue, .. }, mut found) = (line, Vec::new());
    let mut set = |object, path, value| found.push(Candidate::setting(*view, &object, path, value));
    if queue.spec.stop_policy != StopPolicy::None {
        set(queue.reference(), "stopPolicy", json!("None"));
    }
    if queue.spec.namespace_selector.is_none() {
        set(queue.reference(), "namespaceSelector", json!({}));
    }
    let local = line.queues.local_queues.get(&line.own[0].local_queue());
    if let Some(local) = local.filter(|local| local.spec.stop_policy != StopPolicy::None) {
        set(local.reference(), "stopPolicy", json!("None"));
    }
    if !line.own[0].spec.active {
        set(line.own[0].reference(), "active", json!(true));
    }
    found
}

pub(super) fn precedence(line: &Line) -> Vec<Candidate> {
    let (Line { view, queue, queues, .. }, mut found) = (line, Vec::new());
    let mut set = |path, value: &str| found.push(Candidate::setting(*view, &queue.reference(), path, value.into()));
    if queue.spec.queueing_strategy == QueueingStrategy::StrictFIFO && !line.ahead.is_empty() {
        set("queueingStrategy", "BestEffortFIFO");
    }

    let (own, policy) = (priority(line.own[0]), &queue.spec.preemption);
    let root = queues.cohorts_above(queue).pop();
    let is_a_neighbour = |name: &str| {
        let other = queues.cluster_queues.find("", name);
        name != queue.name() && root.is_some() && other.is_some_and(|it| queues.cohorts_above(&it).pop() == root)
    };
    let priorities_in = |is_meant: &dyn Fn(&str) -> bool| -> BTreeSet<i32> {
        line.holders.iter().filter(|(name, _)| is_meant(name)).map(|(_, holder)| priority(holder)).collect()
    };
    let (within, beside) = (priorities_in(&|name| name == queue.name()), priorities_in(&is_a_neighbour));
    // The priorities that protect a holder from it.
    let mut guarded = BTreeSet::new();
    match policy.within_cluster_queue {
        _ if within.is_empty() => {}
        PreemptionPolicy::Never => set("preemption.withinClusterQueue", "LowerPriority"),
        _ => guarded.extend(within.range(own..)),
    }
    // A request above the nominal quota preempts in its own queue only under the policies for the cohort.
    let in_own_queue = within.first().filter(|_| root.is_some() && is_above_nominal(line));
    if let Some(&lowest) = beside.first().into_iter().chain(in_own_queue).min() {
        let borrows_by_priority = policy.borrow_within_cohort.policy != BorrowPolicy::Never;
        match policy.reclaim_within_cohort {
            PreemptionPolicy::Never if lowest < own => set("preemption.reclaimWithinCohort", "LowerPriority"),
            PreemptionPolicy::Never => {}
            _ if !borrows_by_priority => set("preemption.borrowWithinCohort.policy", "LowerPriority"),
            _ => {}
        }
        if policy.reclaim_within_cohort != PreemptionPolicy::Any && beside.last() >= Some(&own) {
            set("preemption.reclaimWithinCohort", "Any");
        }
        if borrows_by_priority || policy.reclaim_within_cohort == PreemptionPolicy::LowerPriority {
            guarded.extend(beside.range(own..));
        }
    }
    let preference = queue.spec.flavor_fungibility.preference;
    if matches!(preference, Some(FlavorPreference::PreemptionOverBorrowing)) && queue.spec.flavors().count() > 1 {
        set("flavorFungibility.preference", "BorrowingOverPreemption");
    }
    if let Some(threshold) = policy.borrow_within_cohort.max_priority_threshold {
        let spared = Vec::from_iter(beside.range(..own).filter(|level| **level > threshold));
        let path = "preemption.borrowWithinCohort.maxPriorityThreshold";
        let levels = spared.first().into_iter().chain(spared.last());
        found.extend(levels.map(|level| Candidate::setting(*view, &queue.reference(), path, json!(**level))));
    }

    let first_in_line = line.ahead.first().map(|first| priority(first));
    let levels = BTreeSet::from_iter([first_in_line, guarded.first().copied(), guarded.last().copied()]);
    found.extend(levels.into_iter().filter_map(|level| Some(raised_priority(line, level?.checked_add(1)?))));
    found
}

/// In any flavor.
fn is_above_nominal(line: &Line) -> bool {
    let asked = request(line.own[0]);
    let flavors = line.queue.spec.resource_groups.iter().flat_map(|group| &group.flavors);
    let mut quotas = flavors.flat_map(|flavor| &flavor.resources);
    quotas.any(|quota| asked.get(&quota.name) > Resources::amount(&quota.name, quota.nominal_quota))
}

/// A Workload's priority can be changed while it waits, whatever kind its job is of and whichever class that names.
fn raised_priority(line: &Line, to: i32) -> Candidate {
    let (first, workloads) = (line.own[0], listed(&line.own));
    let patch = line.own.iter().map(|workload| patch_of(&workload.reference(), json!({"priority": to}))).collect();
    let plural = if line.own.len() > 1 { "s" } else { "" };
    let description = format!("raise the priority of Workload{plural} {workloads} from {} to {to}", priority(first));
    let place = line.view.place(first.uid(), "spec.priority");
    Candidate::new("a higher priority".to_owned(), description, place, Edit::Now { patch })
}
