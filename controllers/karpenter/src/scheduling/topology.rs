//! Where the pods of each topology rule are, in the course of one simulation.
//!
//! Follows `AddRequirements`, `Record`, `countDomains` and `updateInverseAntiAffinity` in
//! `controllers/provisioning/scheduling/topology.go`.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use towtank_objects::{Pod, Taint, Toleration};
use towtank_runtime::View;

use super::{
    Cause, Dice, Role, Scheduler,
    error::DomainCounts,
    pod_data::{PodData, Stage},
    topology_group::{Question, TopologyConstraint, TopologyGroup, TopologyType},
};
use crate::{
    cluster::{Cluster, StateNode},
    requirements::{Conflict, Name, Requirement, Requirements},
};

pub struct Topology<'a> {
    scheduler: &'a Scheduler<'a>,
    /// For each of the cluster's nodes, whether it stays.
    stays: &'a [bool],
    /// The UIDs of the bound pods that are being moved.
    moving: BTreeSet<&'a str>,
    groups: Vec<TopologyGroup>,
    /// Groups that count the pods which their rule selects, and bind its owners.
    direct: BTreeMap<Arc<TopologyConstraint>, usize>,
    /// Groups that count the owners of an anti-affinity rule, and bind the pods which it selects.
    inverse: BTreeMap<Arc<TopologyConstraint>, usize>,
}

/// A group that a pod must satisfy.
#[derive(Clone, Copy)]
pub struct Bond {
    group: usize,
    selects_pod: bool,
}

/// A node's requirements, with those that one more pod would change.
pub struct Narrowed<'a> {
    base: &'a Requirements,
    pub changes: Requirements,
}

pub enum Misfit {
    Requirements(Conflict),
    Volumes(Conflict),
    /// The topology rules each allow some domain, but not one that the node can have.
    Domains(Conflict),
    Unsatisfiable {
        group: usize,
        node_domains: Option<Requirement>,
    },
}

/// The nodes that a rule counts: the position of each, its domain, and the pods there that the rule selects.
pub type Census = Rc<[(usize, Name, i32)]>;

impl<'a> Topology<'a> {
    pub(super) fn new(
        scheduler: &'a Scheduler<'a>,
        stays: &'a [bool],
        pods: &'a [(Arc<Pod>, Rc<PodData>, Role)],
    ) -> Self {
        let moving = pods.iter().filter(|(pod, ..)| pod.is_bound()).map(|(pod, ..)| pod.uid()).collect();
        let (groups, direct, inverse) = Default::default();
        let mut topology = Self { scheduler, stays, moving, groups, direct, inverse };
        for (node, pod, pod_data) in scheduler.repelling_pods() {
            if !topology.moving.contains(pod.uid()) {
                topology.repel(pod_data, scheduler.cluster.nodes[*node].requirements());
            }
        }
        let mut seen = BTreeSet::new();
        for (_, pod_data, _) in pods.iter().filter(|(_, pod_data, _)| seen.insert(pod_data.id)) {
            topology.repel(pod_data, &Requirements::default());
            for rule in &pod_data.stages[0].rules {
                topology.direct_group(rule, &pod_data.pod.spec.tolerations);
            }
        }
        topology
    }

    pub fn bonds(&mut self, pod_data: &PodData, stage: &Stage) -> Vec<Bond> {
        let own = stage.rules.iter().map(|rule| Bond {
            group: self.direct_group(rule, &stage.tolerations),
            selects_pod: rule.selects(&pod_data.pod),
        });
        let mut bonds: Vec<Bond> = own.collect();
        let others = self.inverse.iter().filter(|(rule, _)| rule.selects(&pod_data.pod));
        bonds.extend(others.map(|(_, &group)| Bond { group, selects_pod: true }));
        bonds
    }

    /// Adds a pod's requirements, and the domains that its bonds allow, to a node's.
    pub fn narrow<'n>(
        &self,
        node: &'n Requirements,
        may_be_undefined: &dyn Fn(&str) -> bool,
        (stage, volumes): (&Stage, &Requirements),
        bonds: &[Bond],
        dice: &mut Dice,
    ) -> Result<Narrowed<'n>, Misfit> {
        if let Some(conflict) = stage.requirements.conflict_with(|key| node.get(key), may_be_undefined) {
            return Err(Misfit::Requirements(conflict));
        }
        let mut narrowed = Narrowed { base: node, changes: Requirements::default() };
        narrowed.add(&stage.requirements);
        if let Some(conflict) = volumes.conflict_with(|key| narrowed.get(key), may_be_undefined) {
            return Err(Misfit::Volumes(conflict));
        }
        narrowed.add(volumes);
        let mut allowed = Requirements::default();
        for &Bond { group, selects_pod } in bonds {
            let key = &self.groups[group].rule.key;
            let question =
                Question { selects_pod, pod_domains: stage.strict.get(key), node_domains: narrowed.get(key) };
            let domains = self.groups[group].domains(&question, dice);
            if domains.is_empty() {
                return Err(Misfit::Unsatisfiable { group, node_domains: question.node_domains.cloned() });
            }
            allowed.add(key.clone(), Requirement::one_of(domains));
        }
        if let Some(conflict) = allowed.conflict_with(|key| narrowed.get(key), may_be_undefined) {
            return Err(Misfit::Domains(conflict));
        }
        narrowed.add(&allowed);
        Ok(narrowed)
    }

    /// Counts a pod that has been placed. A node whose domain is still open counts for none, but repels in all.
    pub fn record(&mut self, pod_data: &PodData, taints: &[Taint], node: &Requirements) {
        for (rule, &group) in &self.direct {
            let domains = node.get(&rule.key).map_or(&[][..], Requirement::values);
            let settled = domains.len() == 1 || rule.kind == TopologyType::AntiAffinity;
            if settled && rule.selects(&pod_data.pod) && rule.counts_node(taints, node) {
                domains.iter().for_each(|domain| self.groups[group].add(domain, 1));
            }
        }
        self.repel(pod_data, node);
    }

    pub fn describe(&self, misfit: &Misfit, stage: &Stage, known_labels: &BTreeSet<&str>) -> Cause {
        match misfit {
            Misfit::Requirements(conflict) => {
                Cause::IncompatibleRequirements { message: conflict.describe(known_labels) }
            }
            Misfit::Volumes(conflict) => Cause::IncompatibleVolumes { message: conflict.describe(known_labels) },
            Misfit::Domains(conflict) => Cause::IncompatibleDomains { message: conflict.describe(known_labels) },
            Misfit::Unsatisfiable { group, node_domains } => {
                let TopologyGroup { rule, counts } = &self.groups[*group];
                Cause::Topology {
                    kind: rule.kind,
                    key: rule.key.clone(),
                    counts: DomainCounts::of(counts),
                    pod_domains: Box::new(stage.strict.get(&rule.key).cloned().unwrap_or_else(Requirement::anything)),
                    node_domains: Box::new(node_domains.clone().unwrap_or_else(Requirement::anything)),
                }
            }
        }
    }

    fn repel(&mut self, pod_data: &PodData, node: &Requirements) {
        for rule in &pod_data.repulsions {
            let group = self.inverse.get(rule).copied().unwrap_or_else(|| {
                self.inverse.insert(rule.clone(), self.groups.len());
                self.add_group(rule, &pod_data.pod.spec.tolerations)
            });
            let domains = node.get(&rule.key).map_or(&[][..], Requirement::values);
            domains.iter().for_each(|domain| self.groups[group].add(domain, 1));
        }
    }

    fn direct_group(&mut self, rule: &Arc<TopologyConstraint>, tolerations: &[Toleration]) -> usize {
        if let Some(group) = self.direct.get(rule) {
            return *group;
        }
        let group = self.add_group(rule, tolerations);
        self.direct.insert(rule.clone(), group);
        for (node, domain, count) in self.scheduler.census(rule).iter() {
            if self.stays[*node] {
                self.groups[group].add(domain, *count);
            } else if *count > 0 {
                let left =
                    selected(rule, &self.scheduler.cluster.nodes[*node]).filter(|it| !self.moving.contains(it.uid()));
                left.for_each(|_| self.groups[group].add(domain, 1));
            }
        }
        group
    }

    /// It starts with the domains that the NodePools could launch into.
    fn add_group(&mut self, rule: &Arc<TopologyConstraint>, tolerations: &[Toleration]) -> usize {
        let mut counts = BTreeMap::new();
        for pool in self.scheduler.cluster.pools.iter().filter(|pool| pool.object.can_launch()) {
            let template = &pool.object.spec.template;
            if !rule.ignores_taints() && !template.spec.taints.iter().all(|taint| taint.is_tolerated_by(tolerations)) {
                continue;
            }
            counts.extend(self.scheduler.domains(pool, &rule.key).iter().map(|domain| (domain.clone(), 0)));
        }
        self.groups.push(TopologyGroup { rule: rule.clone(), counts });
        self.groups.len() - 1
    }
}

impl Narrowed<'_> {
    pub fn get(&self, key: &str) -> Option<&Requirement> {
        self.changes.get(key).or_else(|| self.base.get(key))
    }

    fn add(&mut self, requirements: &Requirements) {
        for (key, wanted) in requirements.iter() {
            let known = self.get(key);
            let narrower = known.map_or_else(|| wanted.clone(), |known| known.intersection(wanted));
            if known != Some(&narrower) {
                self.changes.replace(key.clone(), narrower);
            }
        }
    }
}

pub fn take_census(rule: &TopologyConstraint, cluster: &Cluster) -> Census {
    let entry = |(position, host): (usize, &StateNode)| {
        let counted = rule.counts_node(&host.node.as_ref()?.spec.taints, host.requirements());
        let domain = host.requirements().get(&rule.key)?.only_value()?;
        counted.then(|| (position, domain.clone(), selected(rule, host).count() as i32))
    };
    cluster.nodes.iter().enumerate().filter_map(entry).collect()
}

fn selected<'a>(rule: &'a TopologyConstraint, host: &'a StateNode) -> impl Iterator<Item = &'a Arc<Pod>> {
    host.pods.iter().filter(|pod| pod.is_active() && rule.selects(pod))
}
