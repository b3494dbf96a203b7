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
    collections::BTreeMap,
    rc::Rc,
    sync::Arc,
};

pub use error::{Cause, MinValuesUnmet, NoCompatibleInstanceTypes, SchedulingError};
pub use node_claim::InflightNodeClaim;
pub use pod_data::required_alternatives;
use pod_data::{PodData, Setting};
use topology::Census;
use topology_group::TopologyConstraint;
use towtank_objects::Pod;
use towtank_runtime::View;

use crate::{
    Config,
    api::{NODE_POOL_LABEL, NodePool, pod_objection},
    cluster::{Cluster, Pool},
    config::{MinValuesPolicy, PreferencePolicy},
    requirements::{Name, Requirement, Requirements},
};

/// Runs any number of simulations on one picture of the cluster, and shares what they have in common.
pub struct Scheduler<'a> {
    pub cluster: &'a Cluster,
    /// The pools whose requirements leave no instance type.
    pub barren: Vec<(Arc<NodePool>, NoCompatibleInstanceTypes)>,
    /// The pending pods that Karpenter will not plan for.
    pub rejected: Vec<PodError>,
    pending: Vec<Arc<Pod>>,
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

#[derive(Clone)]
pub struct PodError {
    pub pod: Arc<Pod>,
    pub errors: Arc<[SchedulingError]>,
}

impl PodError {
    pub fn because(pod: &Arc<Pod>, cause: Cause) -> Self {
        Self { pod: pod.clone(), errors: Arc::new([SchedulingError { pool: None, cause }]) }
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
        let (mut pending, mut rejected) = (Vec::new(), Vec::new());
        for pod in cluster.pending.iter().filter(|pod| !opts_out_of_karpenter(pod)) {
            let objection =
                usable().next().or(cluster.pools.first()).and_then(|pool| pod_objection(&pod.spec, &pool.catalog));
            match objection.or_else(|| volumes::volume_objection(cluster.storage.as_ref()?, pod)) {
                Some(objection) => rejected.push(PodError::because(pod, Cause::InvalidPod { message: objection })),
                None => pending.push(pod.clone()),
            }
        }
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
        let pods = self.pending.iter().chain(vacated.flat_map(|(host, _)| self.cluster.movable_pods(host)));
        let pods: Vec<_> = pods.map(|pod| (pod.clone(), self.pod_data(pod))).collect();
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

/// Whether the pod asks for a node without a NodePool.
fn opts_out_of_karpenter(pod: &Pod) -> bool {
    pod.spec.affinity.node_affinity.required.is_some()
        && required_alternatives(&pod.spec)[0].get(NODE_POOL_LABEL) == Some(&Requirement::absent())
}
