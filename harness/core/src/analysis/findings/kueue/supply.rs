//! Where nodes can come from, and how much they bring at most.

use std::sync::Arc;

use serde::Deserialize;
use towtank_cloud::KarpenterProfile;
use towtank_objects::{HOSTNAME_LABEL, Node, ZONE_LABEL};
use towtank_runtime::{
    Labels, Quantity, ResourceList, View,
    json::{items, text},
    labels::{Requirement, contains_all},
};

use crate::{analysis::ClusterView, error::Result, input::Objects};

const NODE_POOLS: &str = "nodepools.karpenter.sh";
const NODE_POOL_LABEL: &str = "karpenter.sh/nodepool";
/// Karpenter sets the labels of these domains by itself, from the machine that it picks.
const WELL_KNOWN_DOMAINS: [&str; 2] = ["kubernetes.io", "karpenter.sh"];

pub(super) enum Supplier {
    /// A node pool at its largest, or one node outside any pool.
    Nodes {
        labels: Vec<Labels>,
        each: ResourceList,
        count: i64,
    },
    Karpenter {
        labels: Labels,
        requirements: Vec<Requirement>,
        limits: ResourceList,
    },
}

impl Supplier {
    pub async fn all(view: ClusterView<'_>, nodes: &[Arc<Node>]) -> Result<Vec<Self>> {
        let mut suppliers = Vec::new();
        for pool in view.pools() {
            let Some(next) = view.describe_node(&pool.name) else { continue };
            let in_zone = |zone: &String| {
                let mut labels = next.metadata.labels.clone();
                labels.insert(ZONE_LABEL, zone);
                labels
            };
            // A node may have been labelled since it came.
            let members = nodes.iter().filter(|node| view.pool_of(&node.spec.provider_id) == Some(pool.name.as_str()));
            let mut labels: Vec<Labels> = members.map(|node| node.metadata.labels.clone()).collect();
            let count = pool.max_count.map_or(labels.len().max(pool.count.unwrap_or(1) as usize) as i64, i64::from);
            labels.extend(view.zones_of(&pool.name).map(in_zone).chain([next.metadata.labels.clone()]));
            suppliers.push(Self::Nodes { labels, each: next.status.allocatable.clone(), count });
        }
        let is_alone =
            |node: &&Arc<Node>| view.pool_of(&node.spec.provider_id).is_none() && node.label(NODE_POOL_LABEL).is_none();
        suppliers.extend(nodes.iter().filter(is_alone).map(|node| Self::Nodes {
            labels: vec![node.metadata.labels.clone()],
            each: node.status.allocatable.clone(),
            count: 1,
        }));
        if view.api().kind_if_served(NODE_POOLS).await?.is_some() {
            for pool in view.api().select(&Objects::of(NODE_POOLS)).await?.1 {
                let template = &pool["spec"]["template"];
                let mut labels = Labels::deserialize(&template["metadata"]["labels"]).unwrap_or_default();
                labels.insert(NODE_POOL_LABEL, text(&pool["metadata"]["name"]));
                let terms = items(&template["spec"]["requirements"]).iter();
                let requirements = terms.filter_map(|term| Requirement::deserialize(term).ok()).collect();
                let limits = ResourceList::deserialize(&pool["spec"]["limits"]).unwrap_or_default();
                suppliers.push(Self::Karpenter { labels, requirements, limits });
            }
        }
        Ok(suppliers)
    }

    /// Whether a node of its can have all of these labels. In doubt it can.
    pub fn offers(&self, wanted: &Labels) -> bool {
        match self {
            Self::Nodes { labels, .. } => labels.iter().any(|labels| contains_all(labels, wanted)),
            Self::Karpenter { labels, requirements, .. } => wanted.iter().all(|(key, value)| {
                let mut terms = requirements.iter().filter(|term| term.key == *key).peekable();
                let domain = key.split_once('/').map_or("", |(domain, _)| domain);
                let mut domains = KarpenterProfile::all().flat_map(|it| it.labels.domains).chain(&WELL_KNOWN_DOMAINS);
                let is_set =
                    terms.peek().is_some() || (key != HOSTNAME_LABEL && domains.any(|known| domain.ends_with(known)));
                labels.get(key).map_or(is_set, |set| set == value) && terms.all(|term| term.admits(Some(value)))
            }),
        }
    }

    /// Nothing where there is no bound.
    pub fn most(&self, resource: &str) -> Option<Quantity> {
        match self {
            Self::Nodes { each, count, .. } => Some(each.get(resource).copied().unwrap_or_default().times(*count)),
            Self::Karpenter { limits, .. } => limits.get(resource).copied(),
        }
    }
}
