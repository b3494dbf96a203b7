//! What the controllers read, and the picture of the cluster that they take from it.

use std::{collections::BTreeSet, ops::Deref};

use towtank_fit::Backlog;
use towtank_objects::{DaemonSet, Namespace, Node, Pod, PodDisruptionBudget, StorageFeed};
use towtank_runtime::{Cache, Change, Context, Feed, Meta, Object, Timestamp, View};

use crate::{
    api::{NodeClaim, NodePool, Term},
    cluster::{Cluster, Daemon, Pool, StateNode},
    node_class::NodeClasses,
    pods,
    provider::Provider,
    requirements::Requirements,
    scheduling::Refusal,
};

/// A feed that is subscribed only while Karpenter has something to do, so that a cluster without it pays nothing.
pub struct Dormant<T> {
    cache: Cache<T>,
    feed: Option<Feed<T>>,
}

impl<T: Object> Dormant<T> {
    pub fn new(cx: &Context) -> Self {
        Self { cache: cx.cache(), feed: None }
    }

    /// On waking, all that exists comes as additions.
    pub fn drain(&mut self, cx: &Context, awake: bool) -> Vec<Change<T>> {
        if awake {
            return self.feed.get_or_insert_with(|| cx.feed()).drain();
        }
        self.feed.take().map(|feed| feed.drain()).unwrap_or_default()
    }
}

impl<T> Deref for Dormant<T> {
    type Target = Cache<T>;

    fn deref(&self) -> &Cache<T> {
        &self.cache
    }
}

pub struct Caches {
    pub pools: Feed<NodePool>,
    pub claims: Feed<NodeClaim>,
    pub classes: NodeClasses,
    pub pods: Dormant<Pod>,
    pub nodes: Dormant<Node>,
    pub daemon_sets: Dormant<DaemonSet>,
    pub budgets: Dormant<PodDisruptionBudget>,
    pub namespaces: Dormant<Namespace>,
    pub storage: StorageFeed,
    pub backlog: Backlog<Refusal>,
    /// The backlog's own, so that a picture can bring it up to date at any time.
    backlog_pods: Dormant<Pod>,
}

impl Caches {
    pub fn new(cx: &Context) -> Self {
        Self {
            pools: cx.feed(),
            claims: cx.feed(),
            classes: NodeClasses::new(cx),
            pods: Dormant::new(cx),
            nodes: Dormant::new(cx),
            daemon_sets: Dormant::new(cx),
            budgets: Dormant::new(cx),
            namespaces: Dormant::new(cx),
            storage: StorageFeed::new(cx),
            backlog: Backlog::default(),
            backlog_pods: Dormant::new(cx),
        }
    }

    pub fn follow_backlog(&mut self, cx: &Context, awake: bool) {
        if awake {
            let changes = self.backlog_pods.drain(cx, true);
            changes.iter().for_each(|change| self.backlog.see_pod(change, pods::is_provisionable));
        } else if self.backlog_pods.feed.take().is_some() {
            self.backlog = Backlog::default();
        }
    }

    /// Says whether anything has changed.
    pub fn follow_storage(&mut self, cx: &Context) -> bool {
        let Some(changes) = self.storage.drain(cx) else { return false };
        self.backlog.kinship.see_storage(&changes);
        self.backlog.release_stale();
        true
    }

    /// A NodeClaim that has yet to launch is of unknown size, so nothing is decided meanwhile.
    pub fn all_launched(&self) -> bool {
        self.claims.list().iter().all(|claim| claim.is_launched())
    }

    pub fn picture(&mut self, cx: &Context, provider: &Provider, now: Timestamp) -> Cluster {
        self.follow_backlog(cx, true);
        let is_seen = |pod: &Pod| !(provider.config.ignore_dra_requests && pods::has_dra_requirements(pod));
        let daemon_pods = self.daemon_sets.list().into_iter().map(|set| self.daemon_pod(&set));
        let daemons: Vec<Daemon> = daemon_pods.filter(is_seen).map(|pod| Daemon::new(&pod)).collect();
        let (mut nodes, mut joined) = (Vec::new(), BTreeSet::new());
        for node in self.nodes.list() {
            let (claim, pods) = (self.claims.linked_to(&node.spec.provider_id).pop(), self.pods.linked_to(node.name()));
            joined.extend(claim.as_ref().map(|claim| claim.name().to_owned()));
            nodes.push(StateNode::new(Some(node), claim, pods, &daemons));
        }
        let on_their_way = self.claims.list().into_iter().filter(|it| it.is_launched() && !joined.contains(it.name()));
        nodes.extend(on_their_way.map(|claim| StateNode::new(None, Some(claim), Vec::new(), &daemons)));
        if self.claims.is_empty() {
            self.note_zones_of_storage(provider);
        }
        let pools = self.pools.list().into_iter().map(|object| {
            let reference = &object.spec.template.spec.node_class_ref;
            Pool {
                catalog: provider.catalog(reference, self.classes.find(reference).as_deref(), Some(&object), now),
                object,
            }
        });
        let (pending, herded) = (self.backlog.loose().cloned().collect(), self.backlog.line().clone());
        let (budgets, namespaces) = (self.budgets.list(), self.namespaces.list());
        let storage = Some(self.storage.shared());
        Cluster { now, nodes, pools: pools.collect(), pending, herded, daemons, budgets, namespaces, storage }.sorted()
    }

    /// Until a machine has settled the region, the StorageClasses in use can tell it.
    fn note_zones_of_storage(&self, provider: &Provider) {
        let storage = self.storage.shared();
        for class in storage.claims.list().iter().filter_map(|claim| storage.class_of(claim)) {
            for topology in &class.allowed_topologies {
                let terms: Vec<Term> = topology.requirements().iter().map(Term::from).collect();
                provider.note_zones(&Requirements::from_terms(&terms));
            }
        }
    }

    /// The newest of its pods, if it has any, as that shows what admission adds to the template.
    fn daemon_pod(&self, set: &DaemonSet) -> Pod {
        let template = set.spec.template.spec();
        let newest = self.pods.owned_by(set.uid()).into_iter().max_by_key(View::created);
        let mut spec = newest.map_or_else(|| template.clone(), |pod| (*pod.spec).clone());
        spec.affinity = template.affinity.clone();
        Pod::imagined(Meta::default(), spec)
    }
}
