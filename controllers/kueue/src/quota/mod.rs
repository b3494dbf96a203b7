//! The quota tree: ClusterQueues are its leaves and Cohorts its branches. It knows amounts, and nothing of Workloads.
//!
//! Follows `available`, `potentialAvailable`, `localQuota` and `addUsage` in `pkg/cache/scheduler/resource_node.go`,
//! and `FindHeightOfLowestSubtreeThatFits` in `pkg/scheduler/preemption/classical/hierarchical_preemption.go`.

mod flavor_resource;
mod share;

use std::collections::BTreeMap;

pub use flavor_resource::{Amount, FlavorResource, FlavorResourceQuantities, FlavorResources, amount_of, quantity_of};
pub use share::DominantResourceShare;

use crate::journal::QuotaOwner;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(usize);

/// What a ClusterQueue or Cohort declares for one FlavorResource.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    pub nominal: Amount,
    pub borrowing: Option<Amount>,
    pub lending: Option<Amount>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ResourceNode {
    pub limits: Limits,
    /// The nominal quota, and what the children lend.
    pub quota: Amount,
    /// For a Cohort, what the children use beyond what they keep.
    pub usage: Amount,
    /// Whether the node or one below it names the FlavorResource. Workloads can go on using one that was taken out.
    is_declared: bool,
}

impl ResourceNode {
    /// The part of the quota that is not lent to the parent.
    fn local_quota(&self) -> Amount {
        self.limits.lending.map_or(0, |lent| (self.quota - lent).max(0))
    }

    pub fn local_available(&self) -> Amount {
        (self.local_quota() - self.usage).max(0)
    }

    fn charged_to_parent(&self) -> Amount {
        (self.usage - self.local_quota()).max(0)
    }
}

/// A node as its object describes it.
#[derive(Clone, Debug)]
pub struct Outline {
    pub name: String,
    pub parent: Option<String>,
    pub weight: f64,
    pub limits: BTreeMap<FlavorResource, Limits>,
}

#[derive(Debug)]
pub struct Node {
    pub name: String,
    pub parent: Option<NodeId>,
    pub queues: Vec<NodeId>,
    pub cohorts: Vec<NodeId>,
    /// Its chain of parents never ends. Such a node is left without a parent, and admits nothing.
    pub in_cycle: bool,
    weight: f64,
    height: usize,
    resource_nodes: BTreeMap<FlavorResource, ResourceNode>,
    /// What a Cohort could lend of a FlavorResource's resource, in all flavors together.
    lendable: BTreeMap<FlavorResource, f64>,
}

#[derive(Debug, Default)]
pub struct Tree {
    pub flavor_resources: FlavorResources,
    nodes: Vec<Node>,
    cohorts: BTreeMap<String, NodeId>,
}

impl Tree {
    /// Replaces every node with an unused one, and gives the ids of `queues`, which index a list of them.
    pub fn rebuild(&mut self, queues: Vec<Outline>, cohorts: Vec<Outline>) -> Vec<NodeId> {
        self.nodes.clear();
        self.cohorts.clear();
        let queue_count = queues.len();
        let mut edges = Vec::new();
        for (index, outline) in queues.into_iter().chain(cohorts).enumerate() {
            if index >= queue_count {
                self.cohorts.insert(outline.name.clone(), NodeId(index));
            }
            edges.extend(outline.parent.clone().map(|parent| (NodeId(index), parent)));
            self.push(outline);
        }
        for (child, parent) in edges {
            self.nodes[child.0].parent = Some(self.cohort_or_implied(parent));
        }
        self.cut_cycles();
        for index in 0..self.nodes.len() {
            if let Some(parent) = self.nodes[index].parent {
                let parent = &mut self.nodes[parent.0];
                if index < queue_count { &mut parent.queues } else { &mut parent.cohorts }.push(NodeId(index));
            }
        }
        self.sum_quotas();
        self.calculate_lendable();
        (0..queue_count).map(NodeId).collect()
    }

    fn push(&mut self, outline: Outline) -> NodeId {
        let resource_node = |(fr, limits): (FlavorResource, Limits)| {
            (fr, ResourceNode { limits, quota: limits.nominal, usage: 0, is_declared: true })
        };
        self.nodes.push(Node {
            name: outline.name,
            parent: None,
            queues: Vec::new(),
            cohorts: Vec::new(),
            in_cycle: false,
            weight: outline.weight,
            height: 0,
            resource_nodes: outline.limits.into_iter().map(resource_node).collect(),
            lendable: BTreeMap::new(),
        });
        NodeId(self.nodes.len() - 1)
    }

    fn cohort_or_implied(&mut self, name: String) -> NodeId {
        if let Some(known) = self.cohort(&name) {
            return known;
        }
        let id = self.push(Outline { name: name.clone(), parent: None, weight: 1.0, limits: BTreeMap::new() });
        self.cohorts.insert(name, id);
        id
    }

    fn cut_cycles(&mut self) {
        let endless = |index: &usize| self.path(NodeId(*index)).nth(self.nodes.len()).is_some();
        let cyclic: Vec<usize> = (0..self.nodes.len()).filter(endless).collect();
        for index in cyclic {
            self.nodes[index].in_cycle = true;
            self.nodes[index].parent = None;
        }
    }

    fn sum_quotas(&mut self) {
        let mut deepest_first: Vec<NodeId> = (0..self.nodes.len()).map(NodeId).collect();
        deepest_first.sort_by_cached_key(|id| std::cmp::Reverse(self.path(*id).count()));
        for id in deepest_first {
            let Node { parent: Some(parent), height, resource_nodes, .. } = &self.nodes[id.0] else { continue };
            let lent: Vec<_> = resource_nodes
                .iter()
                .map(|(fr, resource_node)| (*fr, resource_node.quota - resource_node.local_quota()))
                .collect();
            let (parent, height) = (*parent, *height);
            let parent = &mut self.nodes[parent.0];
            parent.height = parent.height.max(height + 1);
            for (fr, amount) in lent {
                let resource_node = parent.resource_nodes.entry(fr).or_default();
                resource_node.quota += amount;
                resource_node.is_declared = true;
            }
        }
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }

    pub fn cohort(&self, name: &str) -> Option<NodeId> {
        self.cohorts.get(name).copied()
    }

    pub fn cohorts(&self) -> impl Iterator<Item = NodeId> {
        self.cohorts.values().copied()
    }

    pub fn quotas(&self, id: NodeId) -> FlavorResourceQuantities {
        self.node(id).resource_nodes.iter().map(|(fr, resource_node)| (*fr, resource_node.quota)).collect()
    }

    pub fn resource_node(&self, id: NodeId, fr: FlavorResource) -> ResourceNode {
        self.node(id).resource_nodes.get(&fr).copied().unwrap_or_default()
    }

    /// The node, then its ancestors up to the root.
    pub fn path(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(id), |id| self.node(*id).parent)
    }

    pub fn root(&self, id: NodeId) -> NodeId {
        self.path(id).last().unwrap_or(id)
    }

    /// The path of a node, up to where it meets that of another.
    pub fn branch(&self, id: NodeId, other: NodeId) -> impl Iterator<Item = NodeId> {
        self.path(id).take_while(move |node| self.path(other).all(|id| id != *node))
    }

    pub fn owner(&self, id: NodeId) -> QuotaOwner {
        let name = &self.node(id).name;
        QuotaOwner { is_cohort: self.cohort(name) == Some(id), name: name.as_str().into() }
    }

    /// As in `/cohort/queue`.
    pub fn path_name(&self, id: NodeId) -> String {
        self.path(id).fold(String::new(), |below, id| format!("/{}{below}", self.node(id).name))
    }

    /// Adds to a queue's usage, or with a `sign` of -1 takes from it.
    pub fn charge(&mut self, queue: NodeId, charges: &FlavorResourceQuantities, sign: Amount) {
        for (fr, amount) in charges {
            let (mut next, mut change) = (Some(queue), sign * amount);
            while let Some(id) = next.filter(|_| change != 0) {
                let node = &mut self.nodes[id.0];
                let resource_node = node.resource_nodes.entry(*fr).or_default();
                let before = resource_node.charged_to_parent();
                resource_node.usage += change;
                (next, change) = (node.parent, resource_node.charged_to_parent() - before);
            }
        }
    }

    /// The node's share if a queue at or below it were charged so.
    pub fn share_with(
        &mut self,
        id: NodeId,
        queue: NodeId,
        charges: &FlavorResourceQuantities,
        sign: Amount,
    ) -> DominantResourceShare {
        self.charge(queue, charges, sign);
        let share = self.share(id);
        self.charge(queue, charges, -sign);
        share
    }

    /// How much more the node can use now.
    pub fn available(&self, id: NodeId, fr: FlavorResource) -> Amount {
        self.balance(id, fr).max(0)
    }

    /// Like `available`, but negative where a quota was lowered below its usage.
    fn balance(&self, id: NodeId, fr: FlavorResource) -> Amount {
        let resource_node = self.resource_node(id, fr);
        let Some(parent) = self.node(id).parent else { return resource_node.quota - resource_node.usage };
        let lent_and_unused = resource_node.quota - resource_node.local_quota() - resource_node.charged_to_parent();
        let allowed = resource_node.limits.borrowing.map_or(Amount::MAX, |limit| lent_and_unused + limit);
        resource_node.local_available() + self.balance(parent, fr).min(allowed)
    }

    /// How much the node could use if nothing else used any.
    pub fn potential_available(&self, id: NodeId, fr: FlavorResource) -> Amount {
        let resource_node = self.resource_node(id, fr);
        let Some(parent) = self.node(id).parent else { return resource_node.quota };
        let allowed = resource_node.limits.borrowing.map_or(Amount::MAX, |limit| resource_node.quota + limit);
        (resource_node.local_quota() + self.potential_available(parent, fr)).min(allowed)
    }

    pub fn borrows_with(&self, id: NodeId, fr: FlavorResource, more: Amount) -> bool {
        let resource_node = self.resource_node(id, fr);
        resource_node.usage + more > resource_node.quota
    }

    pub fn borrows_any(&self, id: NodeId, frs: &[FlavorResource]) -> bool {
        frs.iter().any(|fr| self.borrows_with(id, *fr, 0))
    }

    pub fn borrowed(&self, id: NodeId) -> impl Iterator<Item = FlavorResource> {
        self.node(id).resource_nodes.iter().filter(|(_, it)| it.usage > it.quota).map(|(fr, _)| *fr)
    }

    /// What of a request goes on to the node's parent.
    pub fn passed_up(&self, id: NodeId, fr: FlavorResource, request: Amount) -> Amount {
        (request - self.resource_node(id, fr).local_available()).max(0)
    }

    /// How far up a request has to go to be within a node's quota.
    pub fn find_height_of_lowest_subtree_that_fits(
        &self,
        queue: NodeId,
        fr: FlavorResource,
        mut request: Amount,
    ) -> Reach {
        let mut height = 0;
        for id in self.path(queue) {
            let node = self.node(id);
            height = node.height;
            if !self.borrows_with(id, fr, request) {
                return Reach { level: height, below_root: node.parent.is_some() };
            }
            request -= self.resource_node(id, fr).local_available();
        }
        Reach { level: height, below_root: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reach {
    /// The height of the lowest node whose quota holds the request: 0 where nothing is borrowed.
    pub level: usize,
    /// A node below the root holds it, so that others may be borrowing what is due to it.
    pub below_root: bool,
}

impl NodeId {
    /// For a queue, its place in the list given to [`Tree::rebuild`].
    pub fn index(self) -> usize {
        self.0
    }
}

#[cfg(test)]
mod tests;
