//! What sets an object's size, and the machines that stand for each other: HPAs, ScaledObjects, NodePools, NodeClaims
//! and Nodes.

use serde::Deserialize;
use towtank_cloud::KarpenterProfile;
use towtank_runtime::{
    Cache, Meta, ObjectRef, Partial, Resource, View,
    json::{Value, items, text},
    object,
};

use crate::analysis::ClusterView;

const HPAS: Resource = Resource::new("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers");
const SCALED_OBJECTS: Resource = Resource::new("keda.sh/v1alpha1", "ScaledObject", "scaledobjects");
const NODE_CLAIMS: Resource = Resource::new("karpenter.sh/v1", "NodeClaim", "nodeclaims");
const NODES: Resource = Resource::new("v1", "Node", "nodes");
/// What `generateName` adds.
const SUFFIX_LENGTH: usize = 5;

/// An HPA or a ScaledObject.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Scaler {
    metadata: Meta,
    spec: ScalerSpec,
}

object!(Scaler, link = |scaler| &scaler.spec.scale_target_ref.name);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScalerSpec {
    scale_target_ref: Target,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Target {
    kind: String,
    name: String,
}

pub(super) struct Scalers {
    scalers: [(Resource, Cache<Scaler>); 2],
    claims: Cache<Partial>,
    nodes: Cache<Partial>,
}

/// The kind and name of what an HPA or a ScaledObject scales.
pub(super) fn target_of<'a>(subject: &ObjectRef, object: &'a Value) -> Option<(&'a str, &'a str)> {
    let target = &object["spec"]["scaleTargetRef"];
    [HPAS.kind, SCALED_OBJECTS.kind]
        .contains(&subject.resource.kind)
        .then(|| (kind_or_default(text(&target["kind"])), text(&target["name"])))
}

fn kind_or_default(kind: &str) -> &str {
    if kind.is_empty() { "Deployment" } else { kind }
}

/// By its name, which is all that is left of a NodeClaim or a Node that has gone.
pub(super) fn is_of_node_pool(object: &ObjectRef, pool: &str) -> bool {
    let Some((stem, suffix)) = object.key.name.rsplit_once('-') else { return false };
    let is_prefixed =
        || KarpenterProfile::all().any(|profile| stem.strip_prefix(profile.node_name_prefix) == Some(pool));
    suffix.len() == SUFFIX_LENGTH
        && match &*object.resource.kind {
            "NodeClaim" => stem == pool,
            "Node" => stem == pool || is_prefixed(),
            _ => false,
        }
}

impl Scalers {
    pub fn of(view: ClusterView<'_>) -> Self {
        let scalers = [HPAS, SCALED_OBJECTS].map(|resource| (resource.clone(), view.cache_of(&resource)));
        Self { scalers, claims: view.cache_of(&NODE_CLAIMS), nodes: view.cache_of(&NODES) }
    }

    /// The HPAs and ScaledObjects whose target it is.
    pub fn aimed_at(&self, namespace: &str, (kind, name): (&str, &str)) -> Vec<ObjectRef> {
        let of_kind = self.scalers.iter().flat_map(|(resource, cache)| {
            let named = cache.linked_to(name).into_iter().filter(|scaler| {
                scaler.namespace() == namespace && kind_or_default(&scaler.spec.scale_target_ref.kind) == kind
            });
            named.map(|scaler| scaler.reference_as(resource))
        });
        of_kind.collect()
    }

    /// A NodePool's NodeClaims and Nodes, a NodeClaim's Node, or a Node's NodeClaim.
    pub fn machines_of(&self, subject: &ObjectRef, object: &Value) -> Vec<ObjectRef> {
        let claims = match &*subject.resource.kind {
            "NodePool" => self.claims.owned_by(&subject.uid),
            "NodeClaim" => Vec::from_iter(self.claims.get(&subject.key)),
            "Node" => {
                let owners =
                    items(&object["metadata"]["ownerReferences"]).iter().filter(|it| it["kind"] == "NodeClaim");
                owners.filter_map(|owner| self.claims.find("", text(&owner["name"]))).collect()
            }
            _ => Vec::new(),
        };
        let nodes = claims.iter().flat_map(|claim| self.nodes.owned_by(claim.uid()));
        let nodes = nodes.map(|node| node.reference_as(&NODES));
        claims.iter().map(|claim| claim.reference_as(&NODE_CLAIMS)).chain(nodes).collect()
    }
}
