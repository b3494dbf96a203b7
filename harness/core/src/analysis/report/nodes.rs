//! The nodes of the end state: what each is, how full it is and what it costs.

use std::collections::BTreeMap;

use serde::Deserialize;
use towtank_objects::{INSTANCE_TYPE_LABEL, Node, Pod, ZONE_LABEL};
use towtank_runtime::{Resources, View, duration, elapsed};

use super::outcome::POOL_LABELS;
use crate::{analysis::ClusterView, api::state, error::Result, input::Objects, output::Table};

const COLUMNS: [&str; 11] =
    ["NAME", "STATUS", "AGE", "POOL", "SIZE", "ZONE", "CAPACITY", "PODS", "CPU", "MEMORY", "HOURLY"];

/// CPU and memory are what the node's pods request, as a share of what it has for them.
pub(super) async fn table(view: ClusterView<'_>) -> Result<Table> {
    let mut requested: BTreeMap<String, Resources> = BTreeMap::new();
    let pods = view.cache::<Pod>();
    view.settle().await;
    for pod in pods.list().iter().filter(|pod| !pod.is_finished()) {
        *requested.entry(pod.spec.node_name.clone()).or_default() += pod.requests();
    }
    let charges = view.charges();
    let charges: BTreeMap<&str, _> = charges.iter().map(|charge| (charge.node.as_str(), charge)).collect();

    let mut rows = Vec::new();
    let all = Objects::of("nodes");
    for object in view.api().list(&all).await?.objects() {
        let Ok(node) = Node::deserialize(&object) else { continue };
        let (used, room) =
            (requested.remove(node.name()).unwrap_or_default(), Resources::from(&node.status.allocatable));
        let charge = charges.get(node.name());
        let or_dash = |text: Option<&str>| text.unwrap_or("-").to_owned();
        let cordon = if node.spec.unschedulable { ",SchedulingDisabled" } else { "" };
        rows.push(vec![
            node.name().to_owned(),
            format!("{}{cordon}", state::of("Node", &object)),
            duration::age(elapsed(node.created(), view.now())),
            or_dash(POOL_LABELS.into_iter().find_map(|key| node.label(key))),
            or_dash(node.label(INSTANCE_TYPE_LABEL)),
            or_dash(node.label(ZONE_LABEL)),
            or_dash(charge.map(|charge| charge.capacity_type.as_str())),
            used.pods.to_string(),
            share(used.cpu, room.cpu),
            share(used.memory, room.memory),
            or_dash(
                charge
                    .map(|charge| charge.hourly_price.map_or("unpriced".into(), |price| format!("{price:.4}")))
                    .as_deref(),
            ),
        ]);
    }
    Ok(Table { resource: "nodes".to_owned(), columns: COLUMNS.map(String::from).to_vec(), rows })
}

fn share(used: i64, room: i64) -> String {
    if room > 0 { format!("{:.0}%", 100.0 * used as f64 / room as f64) } else { "-".to_owned() }
}
