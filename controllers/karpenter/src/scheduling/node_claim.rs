//! A NodeClaim that is still being planned: its pods, and the instance types that could hold them.
//!
//! Follows `CanAdd`, `Add` and `filterInstanceTypesByRequirements` in
//! `controllers/provisioning/scheduling/nodeclaim.go`, and the `NodeClaimTemplate`'s `ToNodeClaim` in
//! `nodeclaimtemplate.go` beside it. Packing takes no heed of price: a node grows to the largest type that is allowed.

use std::sync::Arc;

use towtank_fit::HostPort;
use towtank_objects::{HOSTNAME_LABEL, INSTANCE_TYPE_LABEL, Pod, Taint};
use towtank_runtime::{
    Addressed, Resources, View,
    json::{Value, json},
};

use super::{Cause, MinValuesUnmet, NoCompatibleInstanceTypes, pod_data::PodData, topology::Narrowed};
use crate::{
    api::*,
    catalog::Catalog,
    cluster::{Daemon, Pool},
    market::Offering,
    requirements::{Name, Requirement, Requirements},
    type_set::TypeSet,
};

/// The most instance types that a NodeClaim lists.
const MOST_TYPES: usize = 600;

#[derive(Clone)]
pub struct InflightNodeClaim {
    pub pool: Arc<NodePool>,
    pub catalog: Arc<Catalog>,
    pub requirements: Requirements,
    pub types: TypeSet,
    /// Of its pods and DaemonSets.
    pub requests: Resources,
    pub ports: Vec<HostPort>,
    pub pods: Vec<Arc<Pod>>,
    /// No type has more than this left, which rules most pods out of a full node at a glance.
    pub room: Resources,
    /// The IDs of the capacity reservations in each of which it holds a place.
    pub reservations: Vec<Name>,
    min_values_relaxed: bool,
}

/// How it changes with one more pod.
pub struct Addition {
    pub changes: Requirements,
    pub types: TypeSet,
    /// The `minValues` that had to be lowered.
    relaxed: Vec<(Name, usize)>,
}

impl InflightNodeClaim {
    /// An empty node of the pool, if it can have one.
    pub fn template(
        pool: &Pool,
        daemons: &[Daemon],
        relax_min_values: bool,
    ) -> Result<Self, NoCompatibleInstanceTypes> {
        let (catalog, spec) = (&pool.catalog, &pool.object.spec.template.spec);
        let mut requirements = Requirements::from_terms(&spec.requirements);
        requirements.add_labels(&pool.object.node_labels());
        let mut types = catalog.on_offer(|key| requirements.get(key));
        catalog.keep_matching(&mut types, &requirements);
        let inflexible = !relax_min_values && !catalog.short_of_min_values(&types, &requirements).is_empty();
        if types.is_empty() || inflexible {
            let last_straw = catalog.last_straw(&Resources::default(), &requirements);
            return Err(NoCompatibleInstanceTypes { last_straw, due_to_min_values: !types.is_empty() });
        }
        let (mut requests, mut ports) = (Resources::default(), Vec::new());
        let allows = |wanted: &Requirements| {
            wanted.conflict_with(|key| requirements.get(key), |key| catalog.is_well_known(key)).is_none()
        };
        for daemon in daemons.iter().filter(|it| it.tolerates(&spec.taints) && it.alternatives.iter().any(allows)) {
            requests += &daemon.requests;
            ports.extend(daemon.ports.iter().cloned());
        }
        let (pool, catalog, pods, room) = (pool.object.clone(), catalog.clone(), Vec::new(), Resources::default());
        Ok(Self {
            pool,
            catalog,
            requirements,
            types,
            requests,
            ports,
            pods,
            room,
            reservations: Vec::new(),
            min_values_relaxed: false,
        })
    }

    pub fn taints(&self) -> &[Taint] {
        &self.pool.spec.template.spec.taints
    }

    /// By name, since pools may have different catalogues.
    pub fn may_be(&self, size: &str) -> bool {
        self.catalog.find(size).is_some_and(|index| self.types.contains(index))
    }

    pub fn can_add(&self, narrowed: &Narrowed, pod: &Pod, relax_min_values: bool) -> Option<Addition> {
        let types = self.types_left(narrowed, pod);
        let relaxed = self.catalog.short_of_min_values(&types, &self.requirements);
        (!types.is_empty() && (relaxed.is_empty() || relax_min_values)).then(|| Addition {
            changes: narrowed.changes.clone(),
            types,
            relaxed,
        })
    }

    fn types_left(&self, narrowed: &Narrowed, pod: &Pod) -> TypeSet {
        let mut types = self.fitting(pod);
        if narrowed.changes.iter().next().is_some() {
            self.catalog.keep_matching(&mut types, &narrowed.changes);
            types.intersect(&self.catalog.on_offer(|key| narrowed.get(key)));
        }
        types
    }

    fn fitting(&self, pod: &Pod) -> TypeSet {
        let requests = self.requests_with(pod);
        self.types.filtered(|index| requests.fits_in(&self.catalog.types[index].allocatable))
    }

    fn requests_with(&self, pod: &Pod) -> Resources {
        let mut requests = self.requests.clone();
        requests += pod.requests();
        requests
    }

    pub fn add(&mut self, pod: &Arc<Pod>, pod_data: &PodData, addition: Addition) {
        addition.changes.iter().for_each(|(key, narrower)| self.requirements.replace(key.clone(), narrower.clone()));
        for (key, count) in addition.relaxed {
            let mut requirement = self.requirements.get(&key).cloned().unwrap_or_else(Requirement::anything);
            requirement.min_values = Some(count).filter(|count| *count > 0);
            self.requirements.replace(key, requirement);
            self.min_values_relaxed = true;
        }
        self.types = addition.types;
        self.requests += pod.requests();
        // Where a pod has only pushed out the types that are too small, the old bound serves.
        if self.pods.is_empty() || addition.changes.iter().next().is_some() {
            self.room = self.catalog.largest(&self.types, |machine| &machine.allocatable);
            self.room -= &self.requests;
        } else {
            self.room -= pod.requests();
        }
        self.ports.extend(pod_data.ports.iter().cloned());
        self.pods.push(pod.clone());
    }

    /// Why [`InflightNodeClaim::can_add`] found none.
    pub fn describe_shortage(&self, narrowed: &Narrowed, pod: &Pod) -> Cause {
        let mut requirements = self.requirements.clone();
        narrowed.changes.iter().for_each(|(key, narrower)| requirements.replace(key.clone(), narrower.clone()));
        let requests = self.requests_with(pod);
        let left = self.types_left(narrowed, pod);
        match self.catalog.short_of_min_values(&left, &requirements) {
            short if !short.is_empty() && !left.is_empty() => {
                Cause::MinValues { unmet: MinValuesUnmet::of(short), requirements, requests }
            }
            _ => Cause::InstanceTypeFilter {
                unmet: self.unmet_needs(&requirements, pod),
                last_straw: self.catalog.last_straw(&requests, &requirements),
                requirements,
                requests,
            },
        }
    }

    fn unmet_needs(&self, requirements: &Requirements, pod: &Pod) -> &'static str {
        let (mut matching, fitting) = (self.types.clone(), self.fitting(pod));
        self.catalog.keep_matching(&mut matching, requirements);
        let mut offered = self.catalog.on_offer(|key| requirements.get(key));
        offered.intersect(&self.types);
        // Upstream lists a type's zones and capacity types among its labels too.
        matching.intersect(&offered);
        match (!matching.is_empty(), !fitting.is_empty(), !offered.is_empty()) {
            (_, false, false) => "met the scheduling requirements or had enough resources or had a required offering",
            (false, false, true) => "met the scheduling requirements or had enough resources",
            (_, true, false) => "met the scheduling requirements or had a required offering",
            (false, true, true) => "met all requirements",
            (true, false, true) => "has enough resources",
            _ if fitting.overlaps(&offered) => {
                "which had enough resources and the required offering met the scheduling requirements"
            }
            _ => "which met the scheduling requirements and the required offering had the required resources",
        }
    }

    /// What a launch would choose now.
    pub fn cheapest(&self) -> Option<Offering<'_>> {
        self.catalog.cheapest(&self.types, &self.requirements).first().copied()
    }

    /// Keeps the `count` cheapest types, or as many more as `minValues` needs.
    pub fn keep_cheapest(&mut self, count: usize) {
        if self.types.len() <= count {
            return;
        }
        let mut kept = self.types.emptied();
        for index in self.catalog.by_price(&self.types, &self.requirements) {
            if kept.len() >= count && self.catalog.short_of_min_values(&kept, &self.requirements).is_empty() {
                break;
            }
            kept.insert(index);
        }
        self.types = kept;
    }

    pub fn to_node_claim(&self, rng: &mut fastrand::Rng) -> Value {
        let mut inflight = self.clone();
        inflight.keep_cheapest(MOST_TYPES);
        let Self { pool, catalog, mut requirements, types, .. } = inflight;
        let offerings = catalog.offerings(&types, &requirements).into_iter();
        let capacity_types = Requirement::one_of(offerings.map(|offering| offering.market.capacity_type.as_str()));
        requirements.add(CAPACITY_TYPE_LABEL.into(), capacity_types);
        let names = types.iter().map(|index| catalog.types[index].spec.name.as_str());
        requirements.add(INSTANCE_TYPE_LABEL.into(), Requirement::one_of(names));

        let mut labels = pool.node_labels();
        for (key, requirement) in requirements.iter() {
            if &**key != HOSTNAME_LABEL && !catalog.is_well_known(key) {
                labels.extend(requirement.any_value(rng).map(|value| (key.to_string(), value)));
            }
        }
        let mut annotations = pool.spec.template.metadata.annotations.clone();
        annotations.insert(POOL_HASH, pool.hash());
        annotations.insert(POOL_HASH_VERSION.0, POOL_HASH_VERSION.1);
        annotations.insert(MIN_VALUES_RELAXED, self.min_values_relaxed.to_string());

        let mut spec = pool.spec.template.spec.clone();
        spec.requirements = requirements.to_terms();
        spec.requirements.retain(|term| term.key != HOSTNAME_LABEL);
        spec.resources.requests = self.requests.to_list();
        json!({
            "metadata": {
                "generateName": format!("{}-", pool.name()),
                "labels": labels,
                "annotations": annotations,
                "finalizers": [FINALIZER],
                "ownerReferences": [towtank_runtime::OwnerReference { controller: false, ..pool.as_controller() }],
            },
            "spec": spec,
        })
    }
}
