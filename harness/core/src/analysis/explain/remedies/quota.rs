//! The smallest raises of quota, and of limits on borrowing and lending, that leave enough for a Workload.

use std::{collections::BTreeMap, sync::Arc};

use towtank_kueue::api::{ClusterQueue, QueueingStrategy, ResourceGroup, ResourceQuota};
use towtank_runtime::{
    Addressed, Resources, View,
    json::{Value, json},
};

use super::{
    Candidate, patch_of,
    queues::{Line, held, may_use, request},
    victims::{self, Evictions},
};
use crate::output::sooner::Edit;

/// Of each resource group.
const MOST_FLAVORS: usize = 3;
const MOST_LENDERS: usize = 2;
/// Above any real amount, and low enough that sums do not overflow.
const PLENTY: i64 = 1 << 52;

#[derive(Clone, Copy, PartialEq)]
enum Knob {
    Nominal,
    BorrowingLimit,
    LendingLimit,
}

/// What a raise is to be enough for, from the smallest up.
#[derive(Clone, Copy, PartialEq)]
enum Size {
    AfterPreempting,
    Own,
    WithThoseAhead,
}

/// An amount of one resource that has to be free in one flavor.
struct Want<'a> {
    flavor: &'a str,
    resource: &'a str,
    amount: i64,
}

pub(super) fn raises(line: &Line) -> Vec<Candidate> {
    let root = line.queues.cohorts_above(&line.queue).pop();
    let mut members = line.queues.cluster_queues.list();
    members.retain(|other| match &root {
        Some(root) => line.queues.cohorts_above(other).last() == Some(root),
        None => other.name() == line.queue.name(),
    });
    let mut found = Vec::new();
    let sizes = [Size::AfterPreempting, Size::Own, Size::WithThoseAhead];
    for (choice, size) in (0..MOST_FLAVORS).flat_map(|choice| sizes.map(|size| (choice, size))) {
        let wants = wants(line, &members, choice, size == Size::WithThoseAhead);
        let raise = |queue, knob| raise(line, &members, &wants, queue, knob, size);
        found.extend([Knob::Nominal, Knob::BorrowingLimit].into_iter().filter_map(|knob| raise(&line.queue, knob)));
        found.extend(members.iter().filter_map(|other| raise(other, Knob::LendingLimit)).take(MOST_LENDERS));
    }
    found
}

/// In the flavor at `choice` among those that it may use, for each resource group in which no flavor has enough.
fn wants<'a>(line: &'a Line, members: &[Arc<ClusterQueue>], choice: usize, counts_those_ahead: bool) -> Vec<Want<'a>> {
    let (groups, mut wants) = (&line.queue.spec.resource_groups, Vec::new());
    let mut own = Resources::default();
    line.own.iter().for_each(|workload| own += &request(workload));
    for group in groups {
        let covered = |all: &Resources| group.covered_resources.iter().map(|it| (&**it, all.get(it))).collect();
        let own: Resources = covered(&own);
        let flavors = group.flavors.iter().filter_map(|it| Some((&*it.name, line.queues.flavors.find("", &it.name)?)));
        let in_each =
            flavors.filter(|(_, flavor)| !own.is_zero() && may_use(line.own[0], flavor)).map(|(name, flavor)| {
                let available = |resource| Tree::of(line, members, name, resource).available(line.queue.name());
                let free: Resources = group.covered_resources.iter().map(|it| (&**it, available(it))).collect();
                let ahead = line.ahead.iter().filter(|other| counts_those_ahead && may_use(other, &flavor));
                let ahead: Vec<Resources> = ahead.map(|other| covered(&request(other))).collect();
                let is_strict = line.queue.spec.queueing_strategy == QueueingStrategy::StrictFIFO;
                let needed = enough(&own, &ahead, &free, is_strict);
                (name, needed.fits_in(&free), needed)
            });
        let in_each: Vec<_> = in_each.collect();
        let is_settled = groups.len() > 1 && in_each.iter().any(|(_, fits, _)| *fits);
        let Some((flavor, _, needed)) = in_each.get(choice).or(in_each.last()).filter(|_| !is_settled) else {
            continue;
        };
        let amounts = group.covered_resources.iter().map(|resource| (resource, needed.get(resource)));
        wants.extend(amounts.filter(|(_, amount)| *amount > 0).map(|(resource, amount)| Want {
            flavor,
            resource,
            amount,
        }));
    }
    wants
}

/// The least that has to be free for `own` to fit, after each of those ahead has taken its share if it can.
fn enough(own: &Resources, ahead: &[Resources], free: &Resources, is_strict: bool) -> Resources {
    const MOST_PASSES: usize = 500;
    let mut needed = own.clone();
    for _ in (0..MOST_PASSES).take_while(|_| !is_strict && !ahead.is_empty()) {
        needed.raise_to(free);
        let mut left = needed.clone();
        for other in ahead {
            if other.fits_in(&left) {
                left -= other;
            }
        }
        if own.fits_in(&left) {
            return needed;
        }
        needed += &own.iter().map(|(resource, amount)| (resource, (amount - left.get(resource)).max(0))).collect();
    }
    let mut all = own.clone();
    ahead.iter().for_each(|other| all += other);
    all
}

/// As far as the knob can give what is wanted, and no further. Nothing if it gives no more than there is.
fn raise(
    line: &Line,
    members: &[Arc<ClusterQueue>],
    wants: &[Want],
    queue: &ClusterQueue,
    knob: Knob,
    size: Size,
) -> Option<Candidate> {
    let (mut groups, mut raised, mut flavors, mut place) =
        (queue.spec.resource_groups.clone(), Vec::new(), Vec::new(), None);
    let key = match knob {
        Knob::Nominal => "nominalQuota",
        Knob::BorrowingLimit => "borrowingLimit",
        Knob::LendingLimit => "lendingLimit",
    };
    for &Want { flavor, resource, amount } in wants {
        let Some([group, in_group, index]) = locate(&groups, flavor, resource) else { continue };
        let quota = &mut groups[group].flavors[in_group].resources[index];
        let most = if knob == Knob::LendingLimit { Resources::amount(resource, quota.nominal_quota) } else { PLENTY };
        let written = match knob {
            Knob::Nominal => Some(&mut quota.nominal_quota),
            Knob::BorrowingLimit => quota.borrowing_limit.as_mut(),
            Knob::LendingLimit => quota.lending_limit.as_mut(),
        };
        let Some(written) = written else { continue };
        let (tree, from) = (Tree::of(line, members, flavor, resource), Resources::amount(resource, *written));
        let available_with = |tree: &mut Tree, value| {
            tree.set(queue.name(), knob, value);
            tree.available(line.queue.name())
        };
        let least = |mut tree: Tree, goal| {
            let (mut short, mut to) = (from - 1, most.max(from));
            if available_with(&mut tree, to) < goal {
                return None;
            }
            while short + 1 < to {
                let middle = short.midpoint(to);
                *(if available_with(&mut tree, middle) >= goal { &mut to } else { &mut short }) = middle;
            }
            Some(to)
        };
        let mut to = least(tree.clone(), amount.min(available_with(&mut tree.clone(), most))).unwrap_or(from);
        if size == Size::AfterPreempting {
            let nominal = tree.0.get(&(false, line.queue.name().to_owned())).map_or(0, |own| own.nominal);
            let ways = victims::ways(line, flavor, resource, amount).into_iter();
            let ways = ways.filter(|way| knob == Knob::Nominal || way.least_nominal <= nominal);
            let values = ways.filter_map(|way| {
                let value = least(tree.after(&way, line.queue.name()), amount)?;
                Some(if knob == Knob::Nominal { value.max(way.least_nominal) } else { value })
            });
            to = values.fold(to, i64::min);
        }
        if to <= from {
            continue;
        }
        let to = Resources::quantity(resource, to);
        raised.push(format!("from {written} to {to} for {resource} in flavor {flavor}"));
        *written = to;
        flavors.push(flavor);
        let path = format!("spec.resourceGroups[{group}].flavors[{in_group}].resources[{index}].{key}");
        place = place.or_else(|| line.view.place(queue.uid(), &path));
    }
    flavors.dedup();
    let (name, has_a_choice) = (queue.name(), queue.spec.flavors().count() > 1);
    let of_flavors = if has_a_choice { format!(" in flavor {}", flavors.join(" and ")) } else { String::new() };
    let patch = vec![patch_of(&queue.reference(), json!({"resourceGroups": written(&groups)}))];
    let description = format!("raise {key} of ClusterQueue {name} {}", raised.join(", and "));
    let setting = format!("{key} of ClusterQueue {name}{of_flavors}");
    (!raised.is_empty()).then(|| Candidate::new(setting, description, place, Edit::Now { patch }))
}

/// The indexes of the group, of the flavor in it, and of the resource in that.
fn locate(groups: &[ResourceGroup], flavor: &str, resource: &str) -> Option<[usize; 3]> {
    groups.iter().enumerate().find_map(|(group, ResourceGroup { flavors, .. })| {
        let in_group = flavors.iter().position(|it| it.name == flavor)?;
        Some([group, in_group, flavors[in_group].resources.iter().position(|it| it.name == resource)?])
    })
}

fn written(groups: &[ResourceGroup]) -> Vec<Value> {
    let quota = |quota: &ResourceQuota| {
        let mut written = json!({"name": &*quota.name, "nominalQuota": quota.nominal_quota.to_string()});
        for (key, limit) in [("borrowingLimit", quota.borrowing_limit), ("lendingLimit", quota.lending_limit)] {
            limit.into_iter().for_each(|limit| written[key] = limit.to_string().into());
        }
        written
    };
    let group = |group: &ResourceGroup| {
        let flavors = group
            .flavors
            .iter()
            .map(|it| json!({"name": &*it.name, "resources": Vec::from_iter(it.resources.iter().map(quota))}));
        json!({"coveredResources": group.covered_resources, "flavors": Vec::from_iter(flavors)})
    };
    groups.iter().map(group).collect()
}

/// The quota for one resource of one flavor in a tree of Cohorts, by whether a member is a Cohort, and by its name.
#[derive(Clone)]
struct Tree(BTreeMap<(bool, String), Member>);

#[derive(Clone, Default)]
struct Member {
    parent: String,
    nominal: i64,
    borrowing_limit: Option<i64>,
    lending_limit: Option<i64>,
    usage: i64,
}

/// Of a member with all below it.
struct Totals {
    quota: i64,
    /// The part of the quota that it does not lend.
    kept: i64,
    usage: i64,
}

impl Tree {
    fn of(line: &Line, queues: &[Arc<ClusterQueue>], flavor: &str, resource: &str) -> Self {
        let amount = |quantity| Resources::amount(resource, quantity).min(PLENTY);
        let member = |groups: &[ResourceGroup], parent: Option<&String>| {
            let quota =
                locate(groups, flavor, resource).map(|[group, at, index]| &groups[group].flavors[at].resources[index]);
            Member {
                parent: parent.cloned().unwrap_or_default(),
                nominal: quota.map_or(0, |quota| amount(quota.nominal_quota)),
                borrowing_limit: quota.and_then(|quota| quota.borrowing_limit).map(amount),
                lending_limit: quota.and_then(|quota| quota.lending_limit).map(amount),
                usage: 0,
            }
        };
        let mut members = BTreeMap::new();
        for queue in queues {
            let mut above = line.queues.cohorts_above(queue);
            // Cohorts that form a circle share nothing.
            if above.iter().enumerate().any(|(index, name)| above[..index].contains(name)) {
                above.clear();
            }
            members.insert((false, queue.name().to_owned()), member(&queue.spec.resource_groups, above.first()));
            for (index, name) in above.iter().enumerate() {
                let cohort = line.queues.cohorts.find("", name).unwrap_or_default();
                members.insert((true, name.clone()), member(&cohort.spec.resource_groups, above.get(index + 1)));
            }
        }
        for (queue, holder) in &line.holders {
            members
                .entry((false, queue.clone()))
                .and_modify(|it| it.usage += held(holder, flavor, resource).min(PLENTY));
        }
        Self(members)
    }

    /// Another queue gives up only what it borrows.
    fn after(&self, evictions: &Evictions, own: &str) -> Self {
        let mut tree = self.clone();
        for (queue, freed) in &evictions.freed {
            tree.0.entry((false, queue.clone())).and_modify(|it| {
                it.usage = (it.usage - freed).max(if queue == own { 0 } else { it.usage.min(it.nominal) });
            });
        }
        tree
    }

    fn set(&mut self, queue: &str, knob: Knob, value: i64) {
        let member = self.0.entry((false, queue.to_owned())).or_default();
        match knob {
            Knob::Nominal => member.nominal = value,
            Knob::BorrowingLimit => member.borrowing_limit = Some(value),
            Knob::LendingLimit => member.lending_limit = Some(value),
        }
    }

    /// It is negative where a queue is over its quota.
    fn available(&self, queue: &str) -> i64 {
        self.available_to(&(false, queue.to_owned()))
    }

    fn available_to(&self, key: &(bool, String)) -> i64 {
        let (member, Totals { quota, kept, usage }) = (&self.0[key], self.totals(key));
        if member.parent.is_empty() {
            return quota - usage;
        }
        let shared = (kept - usage).max(0).saturating_add(self.available_to(&(true, member.parent.clone())));
        member.borrowing_limit.map_or(shared, |limit| shared.min(quota.saturating_add(limit) - usage))
    }

    fn totals(&self, key @ (is_cohort, name): &(bool, String)) -> Totals {
        let member = &self.0[key];
        let (mut quota, mut usage) = (member.nominal, member.usage);
        for (child, _) in self.0.iter().filter(|(_, child)| *is_cohort && child.parent == *name) {
            let child = self.totals(child);
            quota = quota.saturating_add(child.quota - child.kept);
            usage = usage.saturating_add((child.usage - child.kept).max(0));
        }
        Totals { quota, kept: member.lending_limit.map_or(0, |limit| (quota - limit).max(0)), usage }
    }
}
