//! States and counts with no time or generated name, which every target must agree on.

use std::collections::BTreeMap;

use towtank_objects::INSTANCE_TYPE_LABEL;
use towtank_runtime::json::Value;

use super::{
    END_STATE_KINDS,
    owners::{Owners, stable_name},
};
use crate::{
    api::{Reader, state},
    error::Result,
    input::Objects,
};

/// Nodes say all that their claims would.
const LEFT_OUT: [&str; 1] = ["nodeclaims.karpenter.sh"];
pub(super) const POOL_LABELS: [&str; 2] = ["karpenter.sh/nodepool", towtank_cloud::POOL_LABEL];

pub(crate) async fn describe(api: &Reader) -> Result<String> {
    let mut owners = Owners::new(api);
    let mut outcome = String::new();
    for name in END_STATE_KINDS.iter().map(String::as_str).filter(|kind| !LEFT_OUT.contains(kind)) {
        if api.kind_if_served(name).await?.is_none() {
            continue;
        }
        let all = Objects::of(name);
        let listing = api.list(&all).await?;
        let kind = &listing.kind;
        let kind_name = &*kind.resource.kind;
        // For each group of objects: whether it can have several, and how many are in each state.
        let mut groups: BTreeMap<String, (bool, BTreeMap<String, usize>)> = BTreeMap::new();
        for object in listing.objects() {
            let object = &object;
            let group = match owners.above(&kind.reference_to(object)).await?.pop() {
                _ if kind_name == "Node" => node_group(object),
                Some(root) => format!("{kind_name}s of {}", root.stable_name),
                None => stable_name(kind_name, object),
            };
            let is_single = group == kind.reference_to(object).to_string();
            *groups
                .entry(group)
                .or_insert((is_single, BTreeMap::new()))
                .1
                .entry(state::with_counts(kind_name, object))
                .or_default() += 1;
        }
        for (group, (is_single, states)) in groups {
            let counted =
                states.into_iter().map(|(state, count)| if is_single { state } else { format!("{count} {state}") });
            outcome += &format!("{group}: {}\n", counted.collect::<Vec<_>>().join(", "));
        }
    }
    Ok(crate::text::tame(&outcome).into_owned())
}

/// Zones are left out, as upstream picks among equal ones at random.
fn node_group(node: &Value) -> String {
    let label = |key: &str| node["metadata"]["labels"][key].as_str();
    let Some(pool) = POOL_LABELS.into_iter().find_map(label) else { return stable_name("Node", node) };
    let traits: Vec<&str> = [INSTANCE_TYPE_LABEL, "karpenter.sh/capacity-type"].into_iter().filter_map(label).collect();
    if traits.is_empty() { format!("Nodes of {pool}") } else { format!("Nodes of {pool} ({})", traits.join(", ")) }
}
