//! The nodes that have room for a pod and are closed to it.

use std::{collections::BTreeMap, fmt};

use towtank_objects::{NO_SCHEDULE, Pod, Taint, UNSCHEDULABLE_TAINT};

use crate::{NodeState, Snapshot};

const MOST_NAMED: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Closure {
    Cordoned,
    NotReady,
    Tainted(String),
}

/// Those that are closed in one way.
#[derive(Clone, Debug)]
pub struct ClosedNodes {
    closure: Closure,
    named: Vec<String>,
    count: usize,
}

impl Closure {
    pub fn of(node: &NodeState, pod: &Pod) -> Option<Self> {
        if node.is_open() {
            return None;
        }
        let (node, cordon) = (node.node(), || Taint::new(UNSCHEDULABLE_TAINT, "", NO_SCHEDULE));
        if node.spec.unschedulable && !cordon().is_tolerated_by(&pod.spec.tolerations) {
            return Some(Self::Cordoned);
        }
        let Taint { key, value, effect, .. } = pod.spec.untolerated(&node.spec.taints)?;
        Some(match node.is_ready() {
            true => Self::Tainted(format!("{key}{}{value}:{effect}", if value.is_empty() { "" } else { "=" })),
            false => Self::NotReady,
        })
    }
}

impl ClosedNodes {
    /// Among the nodes that the pod selects.
    pub fn to(pod: &Pod, snapshot: &Snapshot) -> Vec<Self> {
        let mut groups: BTreeMap<Closure, Vec<&str>> = BTreeMap::new();
        let suits = |node: &NodeState| {
            pod.spec.selects_node(node.name(), node.labels()) && pod.requests().fits_in(&node.free())
        };
        for node in snapshot.nodes().filter(|node| !node.is_open() && suits(node)) {
            Closure::of(node, pod).into_iter().for_each(|closure| groups.entry(closure).or_default().push(node.name()));
        }
        let group = |(closure, mut names): (Closure, Vec<&str>)| {
            names.sort_unstable();
            Self { closure, named: names.iter().take(MOST_NAMED).map(|it| (*it).into()).collect(), count: names.len() }
        };
        groups.into_iter().take(MOST_NAMED).map(group).collect()
    }
}

impl fmt::Display for ClosedNodes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (node, has, is) = if self.count == 1 { ("node", "has", "is") } else { ("nodes", "have", "are") };
        write!(f, "{node} {}", self.named.join(", "))?;
        if self.count > self.named.len() {
            write!(f, " and {} more", self.count - self.named.len())?;
        }
        match &self.closure {
            Closure::Cordoned => write!(f, " {has} room, but {is} cordoned"),
            Closure::NotReady => write!(f, " {has} room, but {is} not Ready"),
            Closure::Tainted(taint) => write!(f, " {has} room, but also the untolerated taint {taint}"),
        }
    }
}
