//! The objects whose fate is bound up with one object's, across the layers.

use std::{collections::BTreeSet, sync::Arc};

use towtank_objects::{
    Deployment, Job, Node, Pod, PodPhase, ReplicaSet, StatefulSet, provisioning::ProvisioningRequest,
};
use towtank_runtime::{
    Addressed, Cache, Object, ObjectRef, Raw, View,
    json::{Value, items, text},
};

use super::scalers::{self, Scalers};
use crate::{
    analysis::ClusterView,
    input::kueue::{JOB_KINDS, Workload},
};

/// The controllers' own caches, whose index of owners spares a search of the cluster at each instant.
pub(super) struct Relatives {
    pub pods: Cache<Pod>,
    pub nodes: Cache<Node>,
    jobs: Cache<Job>,
    replica_sets: Cache<ReplicaSet>,
    deployments: Cache<Deployment>,
    stateful_sets: Cache<StatefulSet>,
    /// Of the other job kinds, which can be parts of each other.
    other_jobs: Vec<(&'static str, Cache<Raw>)>,
    workloads: Cache<Workload>,
    requests: Cache<ProvisioningRequest>,
    scalers: Scalers,
}

#[derive(Default)]
pub(super) struct Family {
    uids: BTreeSet<String>,
    /// Kinds and names, by which a pod that is gone names its controller.
    controllers: BTreeSet<(String, String)>,
    namespace: String,
    /// Those that have not ended.
    pub pods: Vec<Arc<Pod>>,
    pub has_ended_pods: bool,
    pub has_workload: bool,
    /// The UIDs of what scales it, or of the machines that belong with it. They do not make it wait.
    companions: BTreeSet<String>,
    /// That of the workload which an HPA or a ScaledObject scales.
    target: Option<Box<Family>>,
    /// The name of a NodePool.
    node_pool: Option<String>,
}

impl Relatives {
    pub async fn of(view: ClusterView<'_>) -> Self {
        let relatives = Self {
            pods: view.cache(),
            nodes: view.cache(),
            jobs: view.cache(),
            replica_sets: view.cache(),
            deployments: view.cache(),
            stateful_sets: view.cache(),
            other_jobs: JOB_KINDS.iter().map(|kind| (&*kind.resource.kind, view.cache_of(&kind.resource))).collect(),
            workloads: view.cache(),
            requests: view.cache(),
            scalers: Scalers::of(view),
        };
        view.settle().await;
        relatives
    }

    pub fn family(&self, subject: &ObjectRef, object: &Value) -> Family {
        let (kind, namespace) = (&*subject.resource.kind, subject.key.namespace.as_str());
        let owners = items(&object["metadata"]["ownerReferences"]).iter().map(|owner| {
            let (kind, name) = (text(&owner["kind"]), text(&owner["name"]));
            (text(&owner["uid"]).to_owned(), (kind.to_owned(), name.to_owned()))
        });
        let mut unvisited =
            vec![(subject.uid.to_string(), (subject.resource.kind.to_string(), subject.key.name.to_string()))];
        for (uid, name) in owners {
            match &*subject.resource.kind {
                // These stand for their owners.
                "Workload" | "ProvisioningRequest" => unvisited.push((uid, name)),
                // Of any other's owner only the Workload counts, and not the siblings.
                _ => unvisited.extend(self.workloads.owned_by(&uid).iter().map(member)),
            }
        }
        let mut family = self.descend(namespace, unvisited);
        let target = scalers::target_of(subject, object);
        let aimed = self.scalers.aimed_at(namespace, target.unwrap_or((kind, &subject.key.name)));
        let companions = aimed.into_iter().chain(self.scalers.machines_of(subject, object));
        family.companions = companions.map(|companion| companion.uid.to_string()).collect();
        family.node_pool = (kind == "NodePool").then(|| subject.key.name.to_string());
        family.target = target.map(|(kind, name)| {
            let found = match kind {
                "Deployment" => self.deployments.find(namespace, name).as_ref().map(member),
                "StatefulSet" => self.stateful_sets.find(namespace, name).as_ref().map(member),
                "ReplicaSet" => self.replica_sets.find(namespace, name).as_ref().map(member),
                _ => None,
            };
            // One of another kind is known by its name.
            let named = || (format!("{kind}/{name}"), (kind.to_owned(), name.to_owned()));
            Box::new(self.descend(namespace, vec![found.unwrap_or_else(named)]))
        });
        family
    }

    /// Some objects, each with its UID, kind and name, and all that they own.
    fn descend(&self, namespace: &str, mut unvisited: Vec<(String, (String, String))>) -> Family {
        let mut family = Family { namespace: namespace.to_owned(), ..Family::default() };
        while let Some((uid, name)) = unvisited.pop() {
            if !family.uids.insert(uid.clone()) {
                continue;
            }
            if name.0 == "Pod"
                && let Some(pod) = self.pods.find(&family.namespace, &name.1)
            {
                family.has_ended_pods |= !pod.is_active();
                family.pods.extend(pod.is_active().then_some(pod));
            }
            family.has_workload |= name.0 == "Workload";
            family.controllers.insert(name);
            unvisited.extend(self.pods.owned_by(&uid).iter().map(member));
            unvisited.extend(self.jobs.owned_by(&uid).iter().map(member));
            unvisited.extend(self.replica_sets.owned_by(&uid).iter().map(member));
            unvisited.extend(self.deployments.owned_by(&uid).iter().map(member));
            unvisited.extend(self.stateful_sets.owned_by(&uid).iter().map(member));
            for (kind, jobs) in &self.other_jobs {
                unvisited.extend(jobs.owned_by(&uid).iter().map(|job| member_of(kind, job)));
            }
            unvisited.extend(self.workloads.owned_by(&uid).iter().map(member));
            unvisited.extend(self.requests.owned_by(&uid).iter().map(member));
        }
        family
    }
}

fn member<T: Object>(object: &Arc<T>) -> (String, (String, String)) {
    member_of(&T::RESOURCE.kind, object)
}

fn member_of(kind: &str, object: &impl View) -> (String, (String, String)) {
    (object.uid().to_owned(), (kind.to_owned(), object.name().to_owned()))
}

impl Family {
    /// Also one that is gone by now.
    pub fn includes(&self, object: &ObjectRef) -> bool {
        self.owns(object)
            || self.companions.contains(&*object.uid)
            || self.target.as_ref().is_some_and(|target| target.owns(object))
            || self.node_pool.as_ref().is_some_and(|pool| scalers::is_of_node_pool(object, pool))
    }

    pub fn has_companions(&self) -> bool {
        !self.companions.is_empty()
    }

    /// Without what scales it, what it scales, and its machines.
    pub fn owns(&self, object: &ObjectRef) -> bool {
        let is_named = || self.controllers.contains(&(object.resource.kind.to_string(), object.key.name.to_string()));
        let is_controlled = || {
            object
                .owner
                .as_ref()
                .is_some_and(|(kind, name)| self.controllers.contains(&(kind.to_string(), name.to_string())))
        };
        self.uids.contains(&*object.uid) || (object.key.namespace == self.namespace && (is_named() || is_controlled()))
    }

    pub fn pending_pods(&self) -> impl Iterator<Item = ObjectRef> {
        self.pods.iter().filter(|pod| pod.status.phase != PodPhase::Running).map(|pod| pod.reference())
    }
}
