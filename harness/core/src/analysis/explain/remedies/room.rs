//! Changes that make room on nodes: uncordoning, and larger pools.

use std::{collections::BTreeSet, sync::Arc};

use towtank_cloud::NodePool;
use towtank_kueue::api::ResourceFlavor;
use towtank_objects::{Node, Pod, PodSpec, Taint};
use towtank_runtime::{Addressed, Cache, Resources, View, json::json, labels::contains_all};

use super::{
    Candidate, Waiting, awaits_a_node, listed, patch_of,
    queues::{Queues, may_use},
};
use crate::{analysis::ClusterView, input::Cluster, output::sooner::Edit};

const MOST_POOLS: usize = 3;
/// Of the taints that say what state a node is in, which passes.
const STATE_TAINTS: &str = "node.kubernetes.io/";

/// Like pods that need a node.
struct Need<'a> {
    spec: &'a PodSpec,
    request: Resources,
    count: usize,
    /// For pods that do not exist yet, the flavors that they may get.
    flavors: Vec<Arc<ResourceFlavor>>,
}

pub(super) struct Room<'a> {
    view: ClusterView<'a>,
    needs: Vec<Need<'a>>,
    nodes: Vec<Arc<Node>>,
    pods: Cache<Pod>,
    /// The pods of others that wait for a node too.
    rivals: Vec<Arc<Pod>>,
    /// Whether nodes are all that it waits for.
    has_quota: bool,
}

impl<'a> Need<'a> {
    fn new(spec: &'a PodSpec, count: usize, flavors: Vec<Arc<ResourceFlavor>>) -> Self {
        let mut request = spec.requests();
        request.pods = 1;
        Self { spec, request, count, flavors }
    }

    fn suits(&self, node: &Node) -> bool {
        let labels = &node.metadata.labels;
        let flavors = Vec::from_iter(self.flavors.iter().filter(|it| contains_all(labels, &it.spec.node_labels)));
        let is_borne = |taint: &Taint| {
            !taint.repels()
                || taint.key.starts_with(STATE_TAINTS)
                || taint.is_tolerated_by(&self.spec.tolerations)
                // Admission adds this toleration to the pods.
                || (!flavors.is_empty() && self.request.get(&taint.key) > 0)
                || flavors.iter().any(|flavor| taint.is_tolerated_by(&flavor.spec.tolerations))
        };
        flavors.is_empty() == self.flavors.is_empty()
            && self.spec.selects_node(node.name(), labels)
            && node.spec.taints.iter().all(is_borne)
            && self.request.fits_in(&Resources::from(&node.status.allocatable))
    }
}

impl<'a> Room<'a> {
    pub async fn of(waiting: &'a Waiting<'a>, queues: &Queues) -> Self {
        let (view, pods, nodes) = (waiting.view, waiting.view.cache::<Pod>(), waiting.view.cache::<Node>());
        view.settle().await;
        let mut needs = Vec::from_iter(waiting.pods.iter().map(|pod| Need::new(&pod.spec, 1, Vec::new())));
        for workload in &waiting.workloads {
            let Some(queue) = queues.queue_of(workload) else { continue };
            let assigned = workload.status.admission.as_ref().filter(|_| workload.has_quota());
            let names =
                queue.spec.flavors().filter(|name| assigned.is_none_or(|it| it.flavors().any(|it| it == *name)));
            let flavors = names.filter_map(|name| queues.flavors.find("", name));
            let flavors = Vec::from_iter(flavors.filter(|flavor| may_use(workload, flavor)));
            let sets = workload.spec.pod_sets.iter();
            needs.extend(sets.map(|set| Need::new(set.template.spec(), set.count.max(0) as usize, flavors.clone())));
        }
        let own = BTreeSet::from_iter(waiting.pods.iter().map(|pod| pod.uid()));
        let rivals = pods.list().into_iter().filter(|pod| awaits_a_node(pod) && !own.contains(pod.uid())).collect();
        let has_quota = waiting.workloads.iter().all(|workload| workload.has_quota());
        Self { view, needs, nodes: nodes.list(), pods, rivals, has_quota }
    }

    pub fn is_needed(&self) -> bool {
        !self.needs.is_empty()
    }

    /// The pods on the nodes that it could use.
    pub fn tenants(&self) -> impl Iterator<Item = Arc<Pod>> {
        let nodes = self.nodes.iter().filter(|node| self.needs.iter().any(|need| need.suits(node)));
        nodes.flat_map(|node| self.pods.linked_to(node.name())).filter(|pod| pod.is_active())
    }

    /// What a node has beside some of its pods.
    fn left_on(&self, node: &Node, counts: impl Fn(&Pod) -> bool) -> Resources {
        let mut left = Resources::from(&node.status.allocatable);
        for pod in self.pods.linked_to(node.name()).iter().filter(|pod| !pod.is_finished() && counts(pod)) {
            left -= &Need::new(&pod.spec, 1, Vec::new()).request;
        }
        left
    }

    /// Puts each pod on the first node with room, and gives those that find none.
    fn place<'n>(
        &self,
        needs: impl Iterator<Item = &'n Need<'n>>,
        nodes: &mut [(&Arc<Node>, Resources)],
    ) -> Vec<(&'n Need<'n>, usize)> {
        let leftover = |need: &'n Need<'n>| {
            let mut left = need.count;
            for (node, free) in nodes.iter_mut() {
                if left > 0 && need.request.fits_in(free) && need.suits(node) {
                    left -= fill(free, &need.request, left);
                }
            }
            (need, left)
        };
        needs.map(leftover).filter(|(_, left)| *left > 0).collect()
    }

    fn free_on(&self, are_cordoned: bool) -> Vec<(&Arc<Node>, Resources)> {
        let nodes = self.nodes.iter().filter(|node| node.spec.unschedulable == are_cordoned && !node.is_deleting());
        nodes.map(|node| (node, self.left_on(node, |_| true))).collect()
    }

    /// As few as hold its pods, and then all that it could use.
    pub fn uncordonings(&self) -> Vec<Candidate> {
        let (mut nodes, mut cordoned) = (self.free_on(false), self.free_on(true));
        cordoned.retain(|(node, _)| self.needs.iter().any(|need| need.suits(node)));
        let open = nodes.len();
        nodes.extend(cordoned.iter().cloned());
        self.place(self.needs.iter(), &mut nodes);
        let used = cordoned.iter().zip(&nodes[open..]).filter(|(before, after)| before.1 != after.1);
        let (fewest, all) = (Vec::from_iter(used.map(|(it, _)| it.0)), Vec::from_iter(cordoned.iter().map(|it| it.0)));
        let uncordon = |nodes: Vec<&Arc<Node>>| {
            let place = self.view.place(nodes.first()?.uid(), "spec.unschedulable");
            let patch = nodes.iter().map(|node| patch_of(&node.reference(), json!({"unschedulable": false}))).collect();
            let description = format!("uncordon Node{} {}", if nodes.len() > 1 { "s" } else { "" }, listed(&nodes));
            Some(Candidate::new("uncordoning".to_owned(), description, place, Edit::Now { patch }))
        };
        [fewest, all].into_iter().filter_map(uncordon).collect()
    }

    pub fn larger_pools(&self, cluster: &Cluster) -> Vec<Candidate> {
        let rivals = Vec::from_iter(self.rivals.iter().map(|pod| Need::new(&pod.spec, 1, Vec::new())));
        let alone = self.place(self.needs.iter(), &mut self.free_on(false));
        let with_rivals = self.place(rivals.iter().chain(&self.needs), &mut self.free_on(false));
        let pools = cluster.file.node_pools.iter().enumerate();
        let pools = pools.filter_map(|(index, pool)| Some((index, pool, self.view.describe_node(&pool.name)?)));
        let mut found = Vec::new();
        for (index, pool, next) in
            pools.filter(|(.., next)| self.needs.iter().any(|it| it.suits(next))).take(MOST_POOLS)
        {
            let is_a_member = |node: &&Arc<Node>| self.view.pool_of(&node.spec.provider_id) == Some(&pool.name);
            let members = Vec::from_iter(self.nodes.iter().filter(is_a_member));
            let empty =
                self.left_on(members.first().map_or(&next, |node| node), |pod| pod.is_controlled_by("DaemonSet"));
            let mut more = [&alone, &with_rivals].map(|left| new_nodes_for(left, &next, &empty));
            // What keeps its pods off the nodes that have room is then not their requests.
            if self.has_quota && more == [0; 2] && members.iter().all(|node| node.is_ready()) {
                more = [1, self.needs.iter().filter(|need| need.suits(&next)).map(|need| need.count).sum()];
            }
            let is_dumped = members.iter().any(|node| self.view.place(node.uid(), "").is_some());
            let pool = Sizing { cluster, index, pool, present: members.len(), is_dumped };
            found.extend(more.into_iter().filter(|more| *more > 0).filter_map(|more| pool.larger(more)));
            found.extend(pool.kept_ready(more[0]).filter(|_| self.has_quota));
        }
        found
    }
}

/// Takes up to `most` pods out of what is free, and says how many.
fn fill(free: &mut Resources, request: &Resources, most: usize) -> usize {
    let fitting = request.iter().map(|(resource, amount)| (free.get(resource) / amount).max(0)).min().unwrap_or(0);
    let taken = fitting.min(most as i64);
    *free -= &request.times(taken);
    taken as usize
}

/// How many nodes like `next`, with `empty` free on each, hold those of the pods that can use them.
fn new_nodes_for(pods: &[(&Need, usize)], next: &Node, empty: &Resources) -> usize {
    let mut nodes: Vec<Resources> = Vec::new();
    for &(need, mut left) in pods.iter().filter(|(need, _)| need.suits(next) && need.request.fits_in(empty)) {
        nodes.iter_mut().for_each(|free| left -= fill(free, &need.request, left));
        while left > 0 && nodes.len() < MOST_NEW_NODES {
            let mut free = empty.clone();
            left -= fill(&mut free, &need.request, left);
            nodes.push(free);
        }
    }
    nodes.len()
}

/// A change beyond this is not a small one.
const MOST_NEW_NODES: usize = 1000;

/// A pool of the cluster file, which can only be changed from the start.
struct Sizing<'a> {
    cluster: &'a Cluster,
    index: usize,
    pool: &'a NodePool,
    present: usize,
    /// A dump's nodes take the place of those that the pool starts with.
    is_dumped: bool,
}

impl Sizing<'_> {
    fn larger(&self, more: usize) -> Option<Candidate> {
        let (NodePool { count, max_count, .. }, size) = (self.pool, self.present + more);
        match max_count {
            Some(most) => (size > *most as usize).then(|| self.set(&[("maxCount", *max_count, size)])),
            None if self.is_dumped => Some(self.set(&[("maxCount", None, size.max(count.unwrap_or(0) as usize))])),
            None => Some(self.set(&[("count", *count, count.unwrap_or(1) as usize + more)])),
        }
    }

    /// Nodes that are there already need not boot.
    fn kept_ready(&self, more: usize) -> Option<Candidate> {
        let (NodePool { count, min_count, max_count, .. }, size) = (self.pool, self.present + more);
        let is_within = size > min_count.unwrap_or(0) as usize && size <= (*max_count)? as usize;
        let mut sizes = vec![("minCount", *min_count, size)];
        sizes.extend(count.filter(|count| (*count as usize) < size).map(|count| ("count", Some(count), size)));
        let can_be_kept = is_within && !self.is_dumped && !self.pool.queued_provisioning;
        can_be_kept.then(|| Candidate { stands_alone: true, ..self.set(&sizes) })
    }

    /// Each is a key, what is written there, and the new size.
    fn set(&self, sizes: &[(&str, Option<u32>, usize)]) -> Candidate {
        let (name, first) = (&self.pool.name, sizes[0].0);
        let mut node_pool = json!({"name": name});
        let parts = sizes.iter().map(|&(key, from, to)| {
            node_pool[key] = json!(to);
            match from {
                Some(from) => format!("raise {key} of pool {name} from {from} to {to}"),
                None => format!("set {key} of pool {name} to {to}"),
            }
        });
        let description = Vec::from_iter(parts).join(", and ");
        let place = self.cluster.document.as_ref().map(|it| it.place(&format!("nodePools[{}].{first}", self.index)));
        let edit = Edit::FromTheStart { node_pool: Some(node_pool), manifests: Vec::new(), new_manifest: None };
        Candidate::new(format!("{first} of pool {name}"), description, place, edit)
    }
}
