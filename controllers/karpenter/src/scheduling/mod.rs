//! The simulation that finds nodes for pods. Provisioning and disruption both decide by it.
//!
//! Follows `NewScheduler` in `controllers/provisioning/scheduling/scheduler.go`.

mod error;
mod node_claim;
mod pod_data;
mod reservations;
mod simulation;
#[cfg(test)]
mod tests;
mod topology;
mod topology_group;
mod volumes;

use std::{
    cell::{Cell, OnceCell, RefCell},
    cmp::{Ordering, Reverse, min_by_key},
    collections::BTreeMap,
    ops::Range,
    rc::Rc,
    sync::Arc,
};

pub use error::{Cause, MinValuesUnmet, NoCompatibleInstanceTypes, SchedulingError};
pub use node_claim::InflightNodeClaim;
pub use pod_data::required_alternatives;
use pod_data::{PodData, Setting};
use topology::Census;
use topology_group::TopologyConstraint;
use towtank_fit::Answer;
use towtank_objects::Pod;
use towtank_runtime::View;

use crate::{
    Config,
    api::{NODE_POOL_LABEL, NodePool, pod_objection},
    cluster::{Cluster, Pool},
    config::{MinValuesPolicy, PreferencePolicy},
    requirements::{Name, Requirement, Requirements},
    verdict::Unusable,
};

/// Runs any number of simulations on one picture of the cluster, and shares what they have in common.
pub struct Scheduler<'a> {
    pub cluster: &'a Cluster,
    /// The pools whose requirements leave no instance type.
    pub barren: Vec<(Arc<NodePool>, NoCompatibleInstanceTypes)>,
    /// The pending pods that Karpenter will not plan for.
    pub rejected: Vec<PodError>,
    /// By name. They are in no herd, or stand for theirs when the rules of topology are gathered.
    pending: Vec<(Arc<Pod>, Role)>,
    /// The IDs of the herds that are among the rejected.
    rejected_herds: Vec<u64>,
    /// An empty node of each pool that can launch one, in the order in which pods try them.
    templates: Vec<InflightNodeClaim>,
    setting: Setting<'a>,
    relax_min_values: bool,
    /// By the UID of their controller, the data that pods had last.
    cached_pod_data: RefCell<BTreeMap<String, Rc<PodData>>>,
    pod_data_made: Cell<usize>,
    censuses: RefCell<BTreeMap<Arc<TopologyConstraint>, Census>>,
    domains: RefCell<BTreeMap<(String, Name), Domains>>,
    repelling: OnceCell<Vec<Repelling>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Loose,
    FirstOfHerd,
}

type Domains = Rc<[Name]>;
/// A bound pod with required anti-affinity, after the position of its node.
type Repelling = (usize, Arc<Pod>, Rc<PodData>);

#[derive(Clone, Default)]
pub struct Results {
    pub new_node_claims: Vec<InflightNodeClaim>,
    /// By the node's position in the cluster, the pods that fit there.
    pub placed: BTreeMap<usize, Vec<Arc<Pod>>>,
    pub refused: Vec<PodError>,
    /// Whether a pod was refused after a tie was broken at random, so that another try may go better.
    pub unlucky: bool,
}

/// Pods that are expected to go to a node that exists or is on its way.
#[derive(Clone)]
pub struct Nomination {
    /// The name of its NodeClaim, if it has one.
    pub claim: Option<String>,
    /// `nodeclaim/NAME, node/NAME`
    pub place: String,
    pub is_starting: bool,
    pub pods: Vec<Arc<Pod>>,
}

impl Results {
    pub fn nominations(&self, cluster: &Cluster) -> Vec<Nomination> {
        let nomination = |(position, pods): (&usize, &Vec<Arc<Pod>>)| {
            let host = &cluster.nodes[*position];
            let claim = host.claim.as_ref().map(|claim| claim.name().to_owned());
            Nomination { claim, place: host.describe(), is_starting: !host.initialized, pods: pods.clone() }
        };
        self.placed.iter().map(nomination).collect()
    }
}

/// What a pending pod was last told.
#[derive(Clone, PartialEq)]
pub struct Refusal {
    pub errors: Arc<[SchedulingError]>,
    pub unusable: Arc<[Unusable]>,
}

impl Answer for Refusal {
    fn order(a: &Pod, b: &Pod) -> Ordering {
        let [a, b] = [a, b].map(|pod| (Reverse((pod.requests().cpu, pod.requests().memory)), pod.created(), pod.uid()));
        a.cmp(&b)
    }
}

#[derive(Clone)]
pub struct PodError {
    pub pod: Arc<Pod>,
    pub errors: Arc<[SchedulingError]>,
    /// If the pod is in a herd: it and the next of the cluster's line, which are refused with it.
    pub herded: Range<usize>,
}

impl PodError {
    pub fn because(pod: &Arc<Pod>, cause: Cause) -> Self {
        Self { pod: pod.clone(), errors: Arc::new([SchedulingError { pool: None, cause }]), herded: 0..0 }
    }

    pub fn message(&self) -> String {
        self.errors.iter().map(|error| error.cause.to_string()).collect::<Vec<_>>().join("; ")
    }
}

/// Breaks ties, and counts them.
pub struct Dice<'a> {
    rng: &'a mut fastrand::Rng,
    ties: usize,
}

impl Dice<'_> {
    fn pick<'a, T>(&mut self, choices: &'a [T]) -> Option<&'a T> {
        if choices.len() < 2 {
            return choices.first();
        }
        self.ties += 1;
        choices.get(self.rng.u64(..choices.len() as u64) as usize)
    }
}

impl<'a> Scheduler<'a> {
    pub fn new(cluster: &'a Cluster, config: &Config) -> Self {
        let usable = || cluster.pools.iter().filter(|pool| pool.object.can_launch());
        let relax_min_values = config.min_values_policy == MinValuesPolicy::BestEffort;
        let (mut templates, mut barren) = (Vec::new(), Vec::new());
        for pool in usable() {
            match InflightNodeClaim::template(pool, &cluster.daemons, relax_min_values) {
                Ok(template) => templates.push(template),
                Err(cause) => barren.push((pool.object.clone(), cause)),
            }
        }
        let objection = |pod: &Arc<Pod>| {
            let objection =
                usable().next().or(cluster.pools.first()).and_then(|pool| pod_objection(&pod.spec, &pool.catalog));
            objection.or_else(|| volumes::volume_objection(cluster.storage.as_ref()?, pod))
        };
        let mut pending: Vec<_> = cluster.pending.iter().map(|pod| (pod.clone(), Role::Loose)).collect();
        let mut rejected_herds = Vec::new();
        for (herd, first) in firsts_of_herds(cluster) {
            if objection(first).is_none() {
                pending.push((first.clone(), Role::FirstOfHerd));
                continue;
            }
            rejected_herds.push(herd);
            let members = cluster.herded.iter().filter(|member| member.herd.id == herd);
            pending.extend(members.map(|member| (member.pod.clone(), Role::Loose)));
        }
        pending.sort_by(|(a, _), (b, _)| by_name(a).cmp(&by_name(b)));
        pending.retain(|(pod, _)| !opts_out_of_karpenter(pod));
        let mut rejected = Vec::new();
        pending.retain(|(pod, _)| {
            let error = objection(pod).map(|message| PodError::because(pod, Cause::InvalidPod { message }));
            error.map(|error| rejected.push(error)).is_none()
        });
        let setting = Setting {
            namespaces: &cluster.namespaces,
            ignore_dra_requests: config.ignore_dra_requests,
            storage: cluster.storage.as_deref(),
            respect_preferences: config.preference_policy == PreferencePolicy::Respect,
            soft_taints: usable().flat_map(|pool| &pool.object.spec.template.spec.taints).any(|taint| !taint.repels()),
        };
        let (cached_pod_data, pod_data_made, censuses, domains, repelling) = Default::default();
        Self {
            cluster,
            barren,
            rejected,
            pending,
            rejected_herds,
            templates,
            setting,
            relax_min_values,
            cached_pod_data,
            pod_data_made,
            censuses,
            domains,
            repelling,
        }
    }

    /// Without a pool that can launch, Karpenter neither provisions nor simulates.
    pub fn has_pools(&self) -> bool {
        !self.templates.is_empty() || !self.barren.is_empty()
    }

    /// Plans for the pending pods, and for those of the leaving nodes and of the `removed` ones.
    pub fn solve(&self, removed: &[usize], rng: &mut fastrand::Rng) -> Results {
        let mut stays: Vec<bool> = self.cluster.nodes.iter().map(|host| !host.leaving).collect();
        removed.iter().for_each(|node| stays[*node] = false);
        let vacated = self.cluster.nodes.iter().zip(&stays).filter(|(_, stays)| !**stays);
        let moved = vacated.flat_map(|(host, _)| self.cluster.movable_pods(host)).map(|pod| (pod, Role::Loose));
        let pods = self.pending.iter().map(|(pod, role)| (pod, *role)).chain(moved);
        let pods: Vec<_> = pods.map(|(pod, role)| (pod.clone(), self.pod_data(pod), role)).collect();
        simulation::run(self, &stays, &pods, reservations::Reservations::new(removed.is_empty()), Dice { rng, ties: 0 })
    }

    fn pod_data(&self, pod: &Arc<Pod>) -> Rc<PodData> {
        let owner = pod.controller().map_or("", |owner| &owner.uid);
        let mut cached_pod_data = self.cached_pod_data.borrow_mut();
        if let Some(pod_data) = cached_pod_data.get(owner).filter(|pod_data| pod_data.suits(pod)) {
            return pod_data.clone();
        }
        let pod_data =
            Rc::new(PodData::new(self.pod_data_made.replace(self.pod_data_made.get() + 1), pod, &self.setting));
        cached_pod_data.insert(owner.to_owned(), pod_data.clone());
        pod_data
    }

    fn census(&self, rule: &Arc<TopologyConstraint>) -> Census {
        let mut censuses = self.censuses.borrow_mut();
        censuses.entry(rule.clone()).or_insert_with(|| topology::take_census(rule, self.cluster)).clone()
    }

    /// The values that a pool could give a label. As upstream, even types that the pool rules out contribute theirs.
    fn domains(&self, pool: &Pool, key: &Name) -> Domains {
        let work_out = || {
            let template = &pool.object.spec.template;
            let mut requirements = Requirements::from_terms(&template.spec.requirements);
            requirements.add_labels(&template.metadata.labels);
            let offered = pool.catalog.values_of(key, pool.catalog.all()).into_iter();
            let named = requirements.get(key).map_or(&[][..], Requirement::values).iter().cloned();
            offered.filter(|value| requirements.allows(key, value)).map(Name::from).chain(named).collect()
        };
        self.domains.borrow_mut().entry((pool.object.name().to_owned(), key.clone())).or_insert_with(work_out).clone()
    }

    fn repelling_pods(&self) -> &[Repelling] {
        self.repelling.get_or_init(|| {
            let bound = self
                .cluster
                .nodes
                .iter()
                .enumerate()
                .flat_map(|(node, host)| host.pods.iter().map(move |pod| (node, pod)));
            bound
                .filter(|(_, pod)| !pod.is_finished() && !pod.spec.affinity.pod_anti_affinity.required.is_empty())
                .map(|(node, pod)| (node, pod.clone(), self.pod_data(pod)))
                .collect()
        })
    }
}

fn by_name(pod: &Pod) -> (&str, &str) {
    (pod.namespace(), pod.name())
}

/// One pod of each herd, by its ID. If they have rules it is the first by name, as the first to have a rule shapes it.
fn firsts_of_herds(cluster: &Cluster) -> BTreeMap<u64, &Arc<Pod>> {
    let mut firsts = BTreeMap::new();
    for run in cluster.herded.chunk_by(|a, b| Arc::ptr_eq(&a.herd, &b.herd)) {
        let (first, spec) = (firsts.entry(run[0].herd.id).or_insert(&run[0].pod), &run[0].pod.spec);
        let terms = [&spec.affinity.pod_affinity, &spec.affinity.pod_anti_affinity];
        if !spec.topology_spread_constraints.is_empty() || terms.iter().any(|it| **it != Default::default()) {
            *first = run.iter().map(|member| &member.pod).fold(*first, |a, b| min_by_key(a, b, |pod| by_name(pod)));
        }
    }
    firsts
}

/// Whether the pod asks for a node without a NodePool.
fn opts_out_of_karpenter(pod: &Pod) -> bool {
    pod.spec.affinity.node_affinity.required.is_some()
        && required_alternatives(&pod.spec)[0].get(NODE_POOL_LABEL) == Some(&Requirement::absent())
}
