//! Builders for this crate's tests.

use std::sync::Arc;

use serde::Deserialize;
use towtank_fit::NodeState;
use towtank_objects::{Node, Pod};
use towtank_runtime::{
    Clock, Timestamp,
    json::{self, Value, json},
};

use crate::{Config, now::Now, pools::NodeGroup, template::TemplateNodeInfo};

pub fn config(flags: Value) -> Config {
    Config::deserialize(&flags).unwrap()
}

pub fn at(second: i64) -> Now {
    Now::new(&Clock::new(Timestamp::UNIX_EPOCH), Timestamp::from_second(second).unwrap())
}

pub fn node(name: &str, cpu: &str) -> Arc<Node> {
    let size = json!({"cpu": cpu, "memory": "16Gi", "pods": "110"});
    let status = json!({"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]});
    Arc::new(Node::deserialize(&json!({"metadata": {"name": name}, "status": status})).unwrap())
}

/// Its minimum is 0, and all of its nodes are Ready.
pub fn pool(name: &str, cpu: &str, size: u32, max: u32) -> NodeGroup {
    let mut pool = NodeGroup::new(
        name,
        0,
        max,
        TemplateNodeInfo {
            state: NodeState::new(node(name, cpu)),
            model: Some(node(name, cpu)),
            devices: Default::default(),
        },
    );
    pool.machines = Arc::new((0..size).map(|number| number.to_string().into()).collect());
    pool.counts.ready = size;
    pool
}

/// Replicas of one ReplicaSet.
pub fn pods(owner: &str, cpu: &str, count: usize) -> Vec<Arc<Pod>> {
    (0..count).map(|number| pod(&format!("{owner}-{number}"), cpu, json!({}))).collect()
}

/// A pod of a ReplicaSet, with `changes` merged in.
pub fn pod(name: &str, cpu: &str, changes: Value) -> Arc<Pod> {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "owner", "controller": true});
    let mut pod = json!({
        "metadata": {"name": name, "uid": name, "namespace": "demo", "ownerReferences": [owner]},
        "spec": {"containers": [{"resources": {"requests": {"cpu": cpu}}}]},
    });
    json::merge(&mut pod, changes);
    Arc::new(Pod::deserialize(&pod).unwrap())
}
