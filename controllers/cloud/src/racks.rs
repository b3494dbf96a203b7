//! The blocks and racks that a pool's nodes stand in.

use schemars::JsonSchema;
use serde::Deserialize;
use towtank_runtime::Labels;

use crate::{Invalid, NodePool, grammar};

/// A level of a pool's topology.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "TopologyLevel")]
pub struct Level {
    /// The node label that names a domain.
    label: String,
    /// How many nodes one domain holds.
    nodes: u32,
}

/// For the node in a seat of the pool's zone with that index. No two zones or pools share a domain.
pub(crate) fn labels(pool: &NodePool, zone: usize, zones: usize, seat: u32) -> Labels {
    let name = |level: &Level| format!("{}-{}", pool.name, (seat / level.nodes) as usize * zones + zone);
    pool.topology.iter().map(|level| (level.label.clone(), name(level))).collect()
}

pub(crate) fn check(pool: &NodePool) -> Result<(), Invalid> {
    for (index, Level { label, nodes }) in pool.topology.iter().enumerate() {
        let (above, path) = (&pool.topology[..index], |key: &str| format!("topology[{index}].{key}"));
        grammar::check_label_key(label, &path("label"))?;
        if above.iter().any(|level| level.label == *label) || pool.labels.contains_key(label) {
            return Err((path("label"), format!("the pool already has the label {label}")));
        }
        match above.last() {
            _ if *nodes == 0 => return Err((path("nodes"), "a domain holds at least one node".into())),
            Some(outer) if outer.nodes % nodes != 0 => {
                return Err((path("nodes"), format!("{nodes} does not divide the {} of the level above", outer.nodes)));
            }
            _ => {}
        }
    }
    Ok(())
}
