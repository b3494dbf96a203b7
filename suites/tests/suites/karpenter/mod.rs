//! Karpenter: the workshop, the rules that no recorded case shows, and what must hold for any input.

mod properties;
mod rules;
mod workshop;

use std::collections::BTreeMap;

use serde_json::Value;
use towtank::{Objects, Result, Tank};

const SIZE: &str = "node.kubernetes.io/instance-type";

fn label<'a>(object: &'a Value, key: &str) -> &'a str {
    object["metadata"]["labels"][key].as_str().unwrap_or("-")
}

/// For each node, sorted: its values of some labels, and how many pods run on it.
async fn layout(tank: &Tank, labels: &[&str]) -> Result<Vec<String>> {
    let mut running: BTreeMap<String, usize> = BTreeMap::new();
    for pod in tank.get(&Objects::of("pods")).await?.iter().filter(|pod| pod["status"]["phase"] == "Running") {
        *running.entry(pod["spec"]["nodeName"].to_string()).or_default() += 1;
    }
    let describe = |node: &Value| {
        let values: Vec<&str> = labels.iter().map(|key| label(node, key)).collect();
        format!("{}: {}", values.join(" "), running.get(&node["metadata"]["name"].to_string()).unwrap_or(&0))
    };
    let mut nodes: Vec<String> = tank.get(&Objects::of("nodes")).await?.iter().map(describe).collect();
    nodes.sort();
    Ok(nodes)
}
