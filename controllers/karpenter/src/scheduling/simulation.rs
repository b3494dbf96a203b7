//! One run of the simulation: each pod, largest first, takes the first place that works.
//!
//! Follows `Solve`, `addToExistingNode`, `addToInflightNode`, `addToNewNodeClaim` and `subtractMax` in
//! `controllers/provisioning/scheduling/scheduler.go`. A pod's priority plays no part in the order.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
    rc::Rc,
    sync::Arc,
};

use towtank_fit::{Answer, Attachable, HostPort, Member, Stretch, stretches};
use towtank_objects::{HOSTNAME_LABEL, Pod, Taint};
use towtank_runtime::{Resources, View};

use super::{
    Cause, Dice, InflightNodeClaim, PodError, Refusal, Results, Role, Scheduler, SchedulingError,
    pod_data::{PodData, Stage},
    reservations::{self, Reservations},
    topology::{Bond, Topology},
    volumes::exceeds_limits,
};
use crate::{
    api::{NODES, spell_taint},
    cluster::{StateNode, headroom},
    requirements::Requirement,
};

pub(super) fn run<'a>(
    scheduler: &'a Scheduler<'a>,
    stays: &'a [bool],
    pods: &'a [(Arc<Pod>, Rc<PodData>, Role)],
    reservations: Reservations,
    dice: Dice,
) -> Results {
    let hosts = || scheduler.cluster.nodes.iter().enumerate().filter(|(position, _)| stays[*position]);
    let usable = hosts().filter(|(_, host)| host.free.iter().all(|(_, amount)| amount > 0));
    let mut simulation = Simulation {
        scheduler,
        topology: Topology::new(scheduler, stays, pods),
        nodes: usable
            .map(|(position, host)| ExistingNode {
                position,
                host,
                free: host.free.clone(),
                ports: Vec::new(),
                volumes: Attachable::new(),
            })
            .collect(),
        headroom: scheduler
            .templates
            .iter()
            .map(|template| headroom(&template.pool, hosts().map(|(_, host)| host)))
            .collect(),
        hopeless: BTreeMap::new(),
        hopeless_herds: BTreeMap::new(),
        results: Results::default(),
        reservations,
        dice,
    };
    let mut loose: Vec<_> = pods.iter().filter(|(.., role)| *role == Role::Loose).collect();
    loose.sort_by(|(a, ..), (b, ..)| Refusal::order(a, b));
    let (line, mut queue) = (&scheduler.cluster.herded[..], VecDeque::new());
    for stretch in stretches(line, &Vec::from_iter(loose.iter().map(|(pod, ..)| &**pod))) {
        match stretch {
            Stretch::Loose(range) => {
                queue.extend(loose[range].iter().map(|(pod, pod_data, _)| (Turn::Loose(pod, pod_data), None)))
            }
            Stretch::Herded(range) if scheduler.rejected_herds.contains(&line[range.start].herd.id) => {}
            Stretch::Herded(range) => queue.push_back((Turn::Herded(range), None)),
        }
    }

    // A refused pod goes to the back, and the run ends once every pod that is left has been refused in a row.
    let (mut left, mut refused_in_a_row) = (queue.iter().map(|(turn, _)| turn.pods()).sum::<usize>(), 0);
    while refused_in_a_row < left
        && let Some((mut turn, earlier)) = queue.pop_front()
    {
        let outcome = match &mut turn {
            Turn::Loose(pod, pod_data) => simulation.place(pod, pod_data),
            Turn::Herded(range) => {
                let (outcome, holds_for_all) = simulation.place_member(&line[range.start]);
                let end = range.end.min(range.start + if holds_for_all { left - refused_in_a_row } else { 1 });
                if end < range.end {
                    queue.push_front((Turn::Herded(end..range.end), earlier));
                }
                range.end = end;
                outcome
            }
        };
        match outcome {
            Ok(()) => (left, refused_in_a_row) = (left - 1, 0),
            Err(errors) => {
                refused_in_a_row += turn.pods();
                queue.push_back((turn, Some(errors)));
            }
        }
    }
    simulation.results.new_node_claims.iter_mut().for_each(reservations::pin);
    let refused = queue.into_iter().filter_map(|(turn, why)| {
        let (pod, herded) = match turn {
            Turn::Loose(pod, _) => (pod, 0..0),
            Turn::Herded(range) => (&line[range.start].pod, range),
        };
        Some(PodError { pod: pod.clone(), errors: why?, herded })
    });
    Results { refused: refused.collect(), ..simulation.results }
}

enum Turn<'a> {
    Loose(&'a Arc<Pod>, &'a PodData),
    /// Pods of one herd, in the cluster's line.
    Herded(Range<usize>),
}

impl Turn<'_> {
    fn pods(&self) -> usize {
        match self {
            Self::Loose(..) => 1,
            Self::Herded(range) => range.len(),
        }
    }
}

struct Simulation<'a, 'd> {
    scheduler: &'a Scheduler<'a>,
    topology: Topology<'a>,
    nodes: Vec<ExistingNode<'a>>,
    /// What each pool's limits still allow, in the order of the scheduler's templates.
    headroom: Vec<BTreeMap<String, i64>>,
    /// By the ID of their data, the pods that have been refused since a pod was last placed, and so would be again.
    hopeless: BTreeMap<usize, Arc<[SchedulingError]>>,
    /// The same for herds.
    hopeless_herds: BTreeMap<u64, Arc<[SchedulingError]>>,
    results: Results,
    reservations: Reservations,
    dice: Dice<'d>,
}

struct ExistingNode<'a> {
    position: usize,
    host: &'a StateNode,
    free: Resources,
    /// Of the pods that this run adds, as are the volumes.
    ports: Vec<HostPort>,
    volumes: Attachable,
}

/// One pod at one stage of relaxation.
struct Attempt<'a> {
    pod: &'a Arc<Pod>,
    pod_data: &'a PodData,
    stage: &'a Stage,
    bonds: Vec<Bond>,
}

impl Attempt<'_> {
    /// Unlike kube-scheduler, Karpenter minds `PreferNoSchedule` too.
    fn untolerated<'t>(&self, taints: &'t [Taint]) -> impl Iterator<Item = &'t Taint> {
        taints.iter().filter(|taint| !taint.is_tolerated_by(&self.stage.tolerations))
    }

    fn clashes_with(&self, taken: &[HostPort]) -> bool {
        self.pod_data.ports.iter().any(|port| taken.iter().any(|taken| taken.clashes_with(port)))
    }
}

impl Simulation<'_, '_> {
    fn place(&mut self, pod: &Arc<Pod>, pod_data: &PodData) -> Result<(), Arc<[SchedulingError]>> {
        if self.scheduler.setting.ignore_dra_requests && crate::pods::has_dra_requirements(pod) {
            return Err(PodError::because(pod, Cause::DynamicResources).errors);
        }
        if let Some(errors) = self.hopeless.get(&pod_data.id) {
            return Err(errors.clone());
        }
        let (ties, mut errors) = (self.dice.ties, Vec::new());
        for stage in &pod_data.stages {
            let attempt = Attempt { pod, pod_data, stage, bonds: self.topology.bonds(pod_data, stage) };
            let placed = self.add_to_existing_node(&attempt) || self.add_to_inflight_node(&attempt);
            if placed || self.add_to_new_node_claim(&attempt).map_err(|raised| errors = raised).is_ok() {
                self.hopeless.clear();
                self.hopeless_herds.clear();
                self.results.unlucky = false;
                return Ok(());
            }
            if errors.iter().any(|error| error.cause == Cause::ReservedOfferings) {
                break;
            }
        }
        let errors: Arc<[SchedulingError]> = errors.into();
        if self.dice.ties == ties {
            self.hopeless.insert(pod_data.id, errors.clone());
        } else {
            self.results.unlucky = true;
        }
        Err(errors)
    }

    /// Also says whether the rest of its herd would now be refused as it is.
    fn place_member(&mut self, Member { pod, herd }: &Member<Refusal>) -> (Result<(), Arc<[SchedulingError]>>, bool) {
        if let Some(errors) = self.hopeless_herds.get(&herd.id) {
            return (Err(errors.clone()), true);
        }
        let ties = self.dice.ties;
        let outcome = self.place(pod, &self.scheduler.pod_data(pod));
        let errors = outcome.clone().err().filter(|_| self.dice.ties == ties);
        (outcome, errors.map(|errors| self.hopeless_herds.insert(herd.id, errors)).is_some())
    }

    fn add_to_existing_node(&mut self, attempt: &Attempt) -> bool {
        let (requests, wanted) = (attempt.pod.requests(), &attempt.pod_data.volumes);
        let storage = self.scheduler.cluster.storage.as_deref().filter(|_| !wanted.is_empty());
        for node in self.nodes.iter_mut().filter(|node| requests.fits_in(&node.free)) {
            let host = node.host;
            let barred = attempt.untolerated(&host.taints).next().is_some()
                || attempt.clashes_with(&host.ports)
                || attempt.clashes_with(&node.ports)
                || storage.is_some_and(|storage| exceeds_limits(storage, host, &node.volumes, wanted));
            let (stage, bonds) = (attempt.stage, &attempt.bonds);
            let suits = |volumes| {
                self.topology.narrow(host.requirements(), &|_| false, (stage, volumes), bonds, &mut self.dice).is_ok()
            };
            if !barred && attempt.pod_data.volume_alternatives.iter().any(suits) {
                node.volumes.extend(wanted.iter().cloned());
                node.free -= requests;
                node.ports.extend(attempt.pod_data.ports.iter().cloned());
                self.topology.record(attempt.pod_data, &host.taints, host.requirements());
                self.results.placed.entry(node.position).or_default().push(attempt.pod.clone());
                return true;
            }
        }
        false
    }

    fn add_to_inflight_node(&mut self, attempt: &Attempt) -> bool {
        let Attempt { pod, pod_data, stage, bonds } = attempt;
        self.results.new_node_claims.sort_by_key(|inflight| inflight.pods.len());
        for inflight in
            self.results.new_node_claims.iter_mut().filter(|inflight| pod.requests().fits_in(&inflight.room))
        {
            if attempt.untolerated(inflight.taints()).next().is_some() || attempt.clashes_with(&inflight.ports) {
                continue;
            }
            let well_known = |key: &str| inflight.catalog.is_well_known(key);
            let addition = pod_data.volume_alternatives.iter().find_map(|volumes| {
                let narrowed =
                    self.topology.narrow(&inflight.requirements, &well_known, (stage, volumes), bonds, &mut self.dice);
                inflight.can_add(&narrowed.ok()?, pod, false)
            });
            if let Some(addition) = addition.filter(|addition| self.reservations.admit(inflight, addition)) {
                inflight.add(pod, pod_data, addition);
                self.topology.record(pod_data, inflight.taints(), &inflight.requirements);
                return true;
            }
        }
        false
    }

    fn add_to_new_node_claim(&mut self, attempt: &Attempt) -> Result<(), Vec<SchedulingError>> {
        let mut errors = Vec::new();
        for (index, template) in self.scheduler.templates.iter().enumerate() {
            match self.new_node_claim_in(index, attempt) {
                Ok(inflight) => {
                    // Until it launches, it may turn out as large as the largest of its types.
                    let largest = inflight.catalog.largest(&inflight.types, |machine| &machine.capacity);
                    self.headroom[index].iter_mut().for_each(|(name, left)| *left -= largest.get(name));
                    self.topology.record(attempt.pod_data, inflight.taints(), &inflight.requirements);
                    self.results.new_node_claims.push(inflight);
                    return Ok(());
                }
                Err(cause) => {
                    let must_wait = cause == Cause::ReservedOfferings;
                    errors.push(SchedulingError { pool: Some(template.pool.name().to_owned()), cause });
                    if must_wait {
                        break;
                    }
                }
            }
        }
        if errors.is_empty() {
            errors.push(SchedulingError { pool: None, cause: Cause::NoInstanceTypes });
        }
        Err(errors)
    }

    fn new_node_claim_in(&mut self, index: usize, attempt: &Attempt) -> Result<InflightNodeClaim, Cause> {
        let Attempt { pod, pod_data, stage, bonds } = attempt;
        let (template, headroom) = (&self.scheduler.templates[index], &self.headroom[index]);
        let (pool, catalog) = (template.pool.name(), &template.catalog);
        if headroom.get(NODES) == Some(&0) {
            return Err(Cause::NodeLimit { pool: pool.to_owned() });
        }
        let within_limits =
            |index: usize| headroom.iter().all(|(name, left)| catalog.types[index].capacity.get(name) <= *left);
        let types = template.types.filtered(within_limits);
        if types.is_empty() {
            return Err(Cause::Limits { pool: pool.to_owned() });
        }
        let untolerated: Vec<String> = attempt.untolerated(template.taints()).map(spell_taint).collect();
        if !untolerated.is_empty() {
            return Err(Cause::Taints(untolerated));
        }
        if attempt.clashes_with(&template.ports) {
            return Err(Cause::HostPorts);
        }

        let mut inflight = InflightNodeClaim::clone(template);
        inflight.types = types;
        let hostname = format!("hostname-placeholder-{:04}", self.results.new_node_claims.len() + 1);
        inflight.requirements.add(HOSTNAME_LABEL.into(), Requirement::one_of([hostname]));
        let well_known = |key: &str| catalog.is_well_known(key);
        let mut try_with = |volumes| {
            let narrowed =
                self.topology.narrow(&inflight.requirements, &well_known, (stage, volumes), bonds, &mut self.dice);
            let narrowed = narrowed.map_err(|misfit| {
                let known: BTreeSet<&str> =
                    catalog.well_known().chain(template.requirements.iter().map(|(key, _)| &**key)).collect();
                self.topology.describe(&misfit, stage, &known)
            })?;
            let addition = inflight.can_add(&narrowed, pod, self.scheduler.relax_min_values);
            addition.ok_or_else(|| inflight.describe_shortage(&narrowed, pod))
        };
        let first = try_with(&pod_data.volume_alternatives[0]);
        let addition =
            pod_data.volume_alternatives[1..].iter().fold(first, |found, next| found.or_else(|_| try_with(next)))?;
        if !self.reservations.admit(&mut inflight, &addition) {
            return Err(Cause::ReservedOfferings);
        }
        inflight.add(pod, pod_data, addition);
        Ok(inflight)
    }
}
