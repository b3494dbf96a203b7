//! The score for `ScheduleAnyway` spread constraints, and for those that pods of a workload get by default.
//!
//! Nearly every pod is scored this way on hundreds of nodes, so domains are numbered and found by the node's slot.
//!
//! Upstream: `PodTopologySpread.Score` and `NormalizeScore` in
//! `pkg/scheduler/framework/plugins/podtopologyspread/scoring.go`.

use std::collections::BTreeMap;

use towtank_fit::{NodeState, Snapshot, SpreadRule};
use towtank_objects::{HOSTNAME_LABEL, Pod, TopologySpreadConstraint, ZONE_LABEL};
use towtank_runtime::LabelSelector;

const DEFAULT_SKEWS: [(&str, i32); 2] = [(HOSTNAME_LABEL, 3), (ZONE_LABEL, 5)];

pub struct SpreadScore {
    tallies: Vec<Tally>,
    /// By slot: nodes that lack a key of the pod's own constraints, and so score 0.
    ignored: Vec<bool>,
}

struct Tally {
    rule: SpreadRule,
    /// By slot.
    seats: Vec<Seat>,
    /// By domain.
    pods: Vec<i64>,
}

#[derive(Clone, Copy, Default)]
struct Seat {
    /// As upstream, the nodes without the label make one domain, which adds to the number of domains but is not scored.
    domain: usize,
    labelled: bool,
    counted: bool,
}

impl SpreadScore {
    /// `default_selector` is absent where the profile does without the system's defaults.
    pub fn new(snapshot: &Snapshot, pod: &Pod, default_selector: Option<&LabelSelector>) -> Self {
        let has_own = !pod.spec.topology_spread_constraints.is_empty();
        let rules = match default_selector {
            Some(selector) if !has_own && !selector.is_empty() => defaults(pod, selector),
            _ => SpreadRule::all(pod, "ScheduleAnyway"),
        };
        let slots = if rules.is_empty() { &[] } else { snapshot.slots() };
        let lacks_a_key = |node: &NodeState| rules.iter().any(|rule| !node.labels().contains_key(&rule.key));
        let ignored: Vec<bool> = slots.iter().map(|node| has_own && node.as_deref().is_some_and(lacks_a_key)).collect();
        Self { tallies: rules.into_iter().map(|rule| Tally::new(snapshot, pod, rule, &ignored)).collect(), ignored }
    }

    pub fn count(&mut self, pod: &Pod, other: &Pod, node: &NodeState, by: i64) {
        for tally in &mut self.tallies {
            let seat = tally.seats[node.slot()];
            if seat.counted && tally.rule.selects(pod, other) {
                tally.pods[seat.domain] += by;
            }
        }
    }

    /// Empty if the pod has no such constraints.
    pub fn score(&self, feasible: &[usize]) -> Vec<i64> {
        if self.tallies.is_empty() {
            return Vec::new();
        }
        let slots: Vec<usize> = feasible.iter().copied().filter(|slot| !self.ignored[*slot]).collect();
        let mut crowding = vec![0.0; slots.len()];
        for tally in &self.tallies {
            let weight = (tally.domains_among(&slots) as f64 + 2.0).ln();
            for (crowding, seat) in crowding.iter_mut().zip(slots.iter().map(|slot| tally.seats[*slot])) {
                if seat.labelled {
                    *crowding += tally.pods[seat.domain] as f64 * weight + (tally.rule.max_skew - 1) as f64;
                }
            }
        }
        let crowding: Vec<i64> = crowding.into_iter().map(|amount| (amount + 0.5) as i64).collect();
        let (least, most) = crowding.iter().fold((i64::MAX, 0), |(least, most), it| (least.min(*it), most.max(*it)));
        let mut scores =
            crowding.into_iter().map(|amount| (100 * (most + least - amount)).checked_div(most).unwrap_or(100));
        feasible.iter().map(|slot| if self.ignored[*slot] { 0 } else { scores.next().unwrap_or(0) }).collect()
    }
}

fn defaults(pod: &Pod, default_selector: &LabelSelector) -> Vec<SpreadRule> {
    let rule = |(key, max_skew): (&str, i32)| {
        let (topology_key, label_selector) = (key.to_owned(), Some(default_selector.clone()));
        SpreadRule::new(pod, &TopologySpreadConstraint { topology_key, max_skew, label_selector, ..Default::default() })
    };
    DEFAULT_SKEWS.map(rule).into()
}

impl Tally {
    fn new(snapshot: &Snapshot, pod: &Pod, rule: SpreadRule, ignored: &[bool]) -> Self {
        let (mut seats, mut pods) = (vec![Seat::default(); ignored.len()], vec![0; ignored.len()]);
        let mut numbers: BTreeMap<Option<&str>, usize> = BTreeMap::new();
        for node in snapshot.nodes().filter(|node| !ignored[node.slot()]) {
            let (value, next) = (node.labels().get(&rule.key), numbers.len());
            let domain = if rule.key == HOSTNAME_LABEL { node.slot() } else { *numbers.entry(value).or_insert(next) };
            let counted = rule.includes(pod, node);
            seats[node.slot()] = Seat { domain, labelled: value.is_some(), counted };
            pods[domain] += if counted { rule.pods_on(pod, node) } else { 0 };
        }
        if rule.key != HOSTNAME_LABEL {
            pods.truncate(numbers.len());
        }
        Self { rule, seats, pods }
    }

    fn domains_among(&self, slots: &[usize]) -> usize {
        if self.rule.key == HOSTNAME_LABEL {
            return slots.len();
        }
        let mut seen = vec![false; self.pods.len()];
        slots.iter().filter(|slot| !std::mem::replace(&mut seen[self.seats[**slot].domain], true)).count()
    }
}
