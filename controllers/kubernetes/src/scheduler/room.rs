//! Who has the room that a pending pod lacks, and why they stay.
//!
//! It is worked out when an explanation asks, since a pod is not tried again when others merely take room.

use std::{cmp::Reverse, collections::BTreeMap, fmt, sync::Arc};

use parking_lot::Mutex;
use towtank_fit::{ClosedNodes, Closure, NodeState, Snapshot};
use towtank_objects::{Node, Pod};
use towtank_runtime::{Cache, Key, Quantity, Resources, View};

const MOST_NAMED: usize = 3;

/// All verdicts share one.
pub struct Room {
    nodes: Cache<Node>,
    pods: Cache<Pod>,
    /// Until something changes.
    survey: Mutex<Option<Survey>>,
}

struct Survey {
    snapshot: Snapshot,
    /// Pods that wait for their victims to leave.
    nominees: Vec<Arc<Pod>>,
    /// By priority and requests. Pods that schedule alike share their account.
    accounts: BTreeMap<(i32, Resources), Vec<Known>>,
}

type Known = (Arc<Pod>, Arc<Account>);

pub struct Account {
    pub closed: Vec<ClosedNodes>,
    /// A label of its `nodeSelector` that no node has.
    pub unmatched: Option<String>,
    /// Among the nodes that it may use and that lack room.
    pub closest: Option<Closest>,
    pub kept: Vec<Kept>,
    pub no_victims: Option<NoVictims>,
}

pub struct Closest {
    node: String,
    resource: String,
    free: Quantity,
    allocatable: Quantity,
    /// Nothing if the node would be too small without them. The largest come first.
    takers: Vec<(String, Quantity)>,
    /// What is free on all those nodes, if that would do.
    scattered: Option<Quantity>,
}

/// Room that a pod of no lower priority has preempted for.
pub struct Kept {
    node: String,
    nominee: Key,
}

pub enum NoVictims {
    NoneLower { priority: i32, is_queued: bool },
    TooFew { priority: i32 },
}

impl Room {
    pub fn new(nodes: Cache<Node>, pods: Cache<Pod>) -> Arc<Self> {
        Arc::new(Self { nodes, pods, survey: Mutex::default() })
    }

    pub fn forget(&self) {
        *self.survey.lock() = None;
    }

    pub fn account(&self, pod: &Arc<Pod>) -> Arc<Account> {
        let mut survey = self.survey.lock();
        let Survey { snapshot, nominees, accounts } = survey.get_or_insert_with(|| {
            let mut pods = self.pods.list();
            let snapshot = Snapshot::new(&self.nodes.list(), &pods, &[]);
            pods.retain(|pod| !pod.is_bound() && pod.is_active() && !pod.status.nominated_node_name.is_empty());
            Survey { snapshot, nominees: pods, accounts: BTreeMap::new() }
        });
        if !pod.status.nominated_node_name.is_empty() {
            return Arc::new(Account::of(pod, snapshot, nominees));
        }
        let known = accounts.entry((pod.priority(), pod.requests().clone())).or_default();
        let is_alike = |other: &Pod| {
            let [theirs, own] = [other, pod].map(|it| &it.spec);
            (&theirs.node_selector, &theirs.tolerations, &theirs.affinity.node_affinity, is_queued(other))
                == (&own.node_selector, &own.tolerations, &own.affinity.node_affinity, is_queued(pod))
        };
        if let Some((_, account)) = known.iter().rfind(|(other, _)| is_alike(other)) {
            return account.clone();
        }
        let account = Arc::new(Account::of(pod, snapshot, nominees));
        known.push((pod.clone(), account.clone()));
        account
    }
}

impl Account {
    fn of(pod: &Pod, snapshot: &Snapshot, nominees: &[Arc<Pod>]) -> Self {
        let (requests, priority) = (pod.requests(), pod.priority());
        let may_use =
            |node: &NodeState| pod.spec.selects_node(node.name(), node.labels()) && Closure::of(node, pod).is_none();
        let usable = snapshot.nodes().map(|node| &**node).filter(|node| may_use(node));
        let (roomy, full): (Vec<_>, Vec<_>) = usable.partition(|node| requests.fits_in(&node.free()));
        let is_on_none = |(key, value): &(&str, &str)| {
            !snapshot.is_empty() && snapshot.nodes().all(|node| node.labels().get(key) != Some(value))
        };
        let kept = nominees.iter().filter(|nominee| {
            let is_there = |node: &&NodeState| node.name() == nominee.status.nominated_node_name;
            nominee.priority() >= priority && nominee.uid() != pod.uid() && roomy.iter().any(is_there)
        });
        let kept = kept.map(|it| Kept { node: it.status.nominated_node_name.to_string(), nominee: it.key() });

        let large: Vec<_> = full.iter().copied().filter(|node| requests.fits_in(node.allocatable())).collect();
        let (mut any_lower, mut would_do) = (false, false);
        for node in &large {
            let mut free = node.free();
            for lower in node.pods().iter().filter(|other| other.priority() < priority) {
                free += lower.requests();
                any_lower = true;
            }
            would_do |= requests.fits_in(&free);
        }
        Self {
            closed: ClosedNodes::to(pod, snapshot),
            unmatched: pod.spec.node_selector.iter().find(is_on_none).map(|(key, value)| format!("{key}={value}")),
            closest: Closest::among(if large.is_empty() { &full } else { &large }, requests),
            kept: kept.take(MOST_NAMED).collect(),
            no_victims: (!large.is_empty() && !would_do).then(|| match any_lower {
                true => NoVictims::TooFew { priority },
                false => NoVictims::NoneLower { priority, is_queued: is_queued(pod) },
            }),
        }
    }
}

fn is_queued(pod: &Pod) -> bool {
    pod.metadata.labels.keys().chain(pod.metadata.annotations.keys()).any(|key| key.starts_with("kueue.x-k8s.io/"))
}

impl Closest {
    fn among(nodes: &[&NodeState], requests: &Resources) -> Option<Self> {
        let free = |node: &NodeState, name: &str| (node.allocatable().get(name) - node.requested().get(name)).max(0);
        // The resource of which a node has the least part of what is asked, in thousandths.
        let scarcest = |node: &NodeState| {
            let part = |(name, amount)| (i128::from(free(node, name)) * 1000 / i128::from(amount), name);
            requests.iter().map(part).min()
        };
        let judged = nodes.iter().filter_map(|node| Some((*node, scarcest(node)?)));
        let (node, (_, resource)) = judged.min_by_key(|(_, (part, _))| Reverse(*part))?;
        let (shown, asked) = (|amount| Resources::quantity(resource, amount), requests.get(resource));

        let mut takers: BTreeMap<String, i64> = BTreeMap::new();
        let is_large = asked <= node.allocatable().get(resource);
        for pod in node.pods().iter().filter(|pod| is_large && pod.requests().get(resource) > 0) {
            let taker = match pod.controller() {
                _ if pod.is_deleting() => format!("terminating Pod {}", pod.key()),
                Some(owner) => format!("{} {}/{}", owner.kind, pod.namespace(), owner.name),
                None => format!("Pod {}", pod.key()),
            };
            let total = takers.entry(taker).or_default();
            *total = total.saturating_add(pod.requests().get(resource));
        }
        let mut takers = Vec::from_iter(takers);
        takers.sort_by_key(|(_, amount)| Reverse(*amount));
        let in_all = nodes.iter().map(|node| free(node, resource)).fold(0, i64::saturating_add);
        let is_nowhere = nodes.iter().all(|node| free(node, resource) < asked);
        Some(Self {
            node: node.name().to_owned(),
            resource: resource.to_owned(),
            free: shown(free(node, resource)),
            allocatable: shown(node.allocatable().get(resource)),
            takers: takers.into_iter().map(|(taker, amount)| (taker, shown(amount))).collect(),
            scattered: (is_large && is_nowhere && in_all >= asked).then(|| shown(in_all)),
        })
    }
}

impl fmt::Debug for Room {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Room").finish_non_exhaustive()
    }
}

impl fmt::Display for Closest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { node, resource, free, allocatable, takers, scattered } = self;
        if takers.is_empty() {
            return write!(f, "node {node} comes closest, but has only {allocatable} {resource} allocatable");
        }
        let named = takers.iter().take(MOST_NAMED).map(|(taker, amount)| format!("{taker} takes {amount}"));
        let more = (takers.len() > MOST_NAMED).then(|| format!("and {} more", takers.len() - MOST_NAMED));
        let takers = Vec::from_iter(named.chain(more)).join(", ");
        write!(f, "node {node} comes closest, with {free} of {allocatable} {resource} free: {takers}")?;
        scattered.map_or(Ok(()), |in_all| write!(f, "; {in_all} are free in all, but on different nodes"))
    }
}

impl fmt::Display for Kept {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the room on node {} is kept for Pod {}, which has preempted there", self.node, self.nominee)
    }
}

impl fmt::Display for NoVictims {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NoneLower { priority, is_queued } => {
                write!(f, "it preempts nothing: no pod in its way has a lower priority than its own {priority}")?;
                f.write_str(if *is_queued { " (the pod's, which no WorkloadPriorityClass sets)" } else { "" })
            }
            Self::TooFew { priority } => {
                write!(f, "it preempts nothing: on no node would the pods below its priority {priority} free enough")
            }
        }
    }
}
