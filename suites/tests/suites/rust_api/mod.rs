//! What an author of a kube-rs operator writes.

mod builders;
mod controllers;
mod errors;
#[cfg(target_os = "linux")]
mod real_servers;
mod typed;
mod wall_clock;

use towtank::{Cluster, Result};

const MAP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}";

fn bare() -> Cluster {
    Cluster::new().controllers_off()
}

fn one_node() -> Result<Cluster> {
    Cluster::new().pool(towtank::Pool::new("main").allocatable("cpu", 4).allocatable("memory", "16Gi").price(1.0))
}

fn job(name: &str, cpus: u32, seconds: u32) -> String {
    let container =
        format!("{{name: a, image: b, command: [sleep, '{seconds}'], resources: {{requests: {{cpu: {cpus}}}}}}}");
    let spec = format!("{{template: {{spec: {{restartPolicy: Never, containers: [{container}]}}}}}}");
    format!("{{apiVersion: batch/v1, kind: Job, metadata: {{name: {name}}}, spec: {spec}}}")
}
