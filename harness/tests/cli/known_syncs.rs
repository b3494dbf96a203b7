//! An HPA that leaves out the syncs whose result it knows does what one does that runs them all.

use fastrand::Rng;
use rstest::rstest;
use serde_json::{Value, json};

use crate::support::{finish, folder_with, towtank};

const NAMES: [&str; 2] = ["web", "worker"];

fn workload(kind: &str, name: &str, app: &str, replicas: u8) -> Value {
    let resources = json!({"requests": {"cpu": "100m", "memory": "1Mi"}, "limits": {"cpu": "150m"}});
    let spec = json!({"containers": [{"name": "main", "image": "x", "resources": resources}]});
    let template = json!({"metadata": {"labels": {"app": app}}, "spec": spec});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": app}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn hpa(name: &str, rng: &mut Rng) -> Value {
    let (half, average) = (
        json!({"type": "Utilization", "averageUtilization": 50}),
        |amount: &str| json!({"type": "AverageValue", "averageValue": amount}),
    );
    let mut metrics = [
        json!({"type": "Resource", "resource": {"name": "cpu", "target": half}}),
        json!({"type": "ContainerResource", "containerResource": {"name": "cpu", "container": "main", "target": half}}),
        json!({"type": "Resource", "resource": {"name": "memory", "target": average("50Ki")}}),
        json!({"type": "Pods", "pods": {"metric": {"name": "hits"}, "target": average("50m")}}),
    ];
    rng.shuffle(&mut metrics);
    let policies = json!([{"type": "Pods", "value": 1, "periodSeconds": rng.u8(20..)}]);
    let rules = json!({"stabilizationWindowSeconds": rng.u8(..), "policies": policies});
    let spec = json!({
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
        "maxReplicas": 6, "metrics": metrics[..rng.usize(1..3)],
        "behavior": rng.bool().then(|| json!({"scaleUp": rules, "scaleDown": rules})),
    });
    json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": name}, "spec": spec})
}

fn load(name: &str, over: u8, rng: &mut Rng) -> Value {
    let [cpu, memory, hits] = ["m", "Ki", "m"].map(|unit| format!("{}{unit}", rng.u16(20..300)));
    let (over, per_pod) = (format!("{over}m"), rng.u8(..6) == 0);
    json!({"load": {
        "workload": name, "cpu": cpu, "memory": memory, "metrics": {"hits": hits}, "over": over, "perPod": per_pod,
    }})
}

fn steps(rng: &mut Rng) -> Vec<Value> {
    let mut steps = Vec::new();
    for name in NAMES {
        let apply = json!({"apply": [workload("Deployment", name, name, 3), hpa(name, rng)]});
        steps.extend([apply, load(name, 0, rng), load(name, rng.u8(100..), rng)]);
        steps.push(json!({"wait": format!("{}s", rng.choice([0, 7]).unwrap())}));
    }
    for _ in 0..8 {
        let name = rng.choice(NAMES).unwrap();
        steps.push(json!({"wait": format!("{}s", rng.u16(60..400))}));
        steps.push(json!({"get": {"kind": "HorizontalPodAutoscaler"}}));
        steps.push(match rng.u8(..5) {
            0 => load(name, rng.u8(..3), rng),
            1 => json!({"apply": [hpa(name, rng)]}),
            // Its pods share the load, although the HPA does not select them.
            2 | 3 => json!({"apply": [workload("StatefulSet", name, "other", rng.u8(..3))]}),
            _ => load(name, rng.u8(30..), rng),
        });
    }
    steps
}

/// The report, every request but the HPA's reads, and the number of those.
fn run(steps: &[Value]) -> (String, Vec<String>, usize) {
    let cluster = json!({"nodePools": [{"name": "main", "allocatable": {"cpu": 8, "memory": "8Gi"}}]});
    let folder = folder_with(&[("scenario.yaml", &json!({"cluster": cluster, "steps": steps}).to_string())]);
    let mut command = towtank();
    command.current_dir(folder.path()).env("RUST_LOG", "towtank_runtime::api=debug,towtank_runtime::controller=info");
    let ran = finish(command.args(["run", "scenario.yaml"]));
    assert_eq!(ran.code, Some(0), "{}", ran.stdout);
    let requests = ran.stderr.lines().filter_map(|line| Some(line.split_once("reconcile{")?.1.to_owned()));
    let (reads, others): (Vec<_>, _) = requests.partition(|line| line.contains("\"hpa\"") && line.contains("GET /"));
    (ran.stdout, others, reads.len())
}

#[rstest]
fn it_writes_and_reports_the_same_with_fewer_reads(#[values(1, 2, 3, 4, 5)] seed: u64) {
    let steps = steps(&mut Rng::with_seed(seed));
    let (report, requests, reads) = run(&steps);
    // Once faults are set, even none, every sync runs, since any request may meet one.
    let (plain_report, plain_requests, plain_reads) = run(&[vec![json!({"apiFaults": {}})], steps].concat());
    assert_eq!(report, plain_report);
    assert_eq!(requests, plain_requests);
    assert!(reads < plain_reads, "{reads} reads against {plain_reads}");
}
