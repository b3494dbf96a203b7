//! Small clusters and loads, from a seed.

use fastrand::Rng;
use serde_json::{Value, json};

const KUEUE: &str = "kueue.x-k8s.io/v1beta2";
/// On every pod: the name of the Job, Deployment or bare pod that it stands for.
pub const OWNER_LABEL: &str = "of";

#[derive(Clone)]
pub struct World {
    seed: u64,
    pub cluster: Value,
    /// Each with the second at which it is taken, in order.
    pub steps: Vec<(u64, Value)>,
}

impl World {
    pub fn of(seed: u64, rng: &mut Rng) -> Self {
        let (has_karpenter, has_kueue) = (seed % 3 == 2, seed % 4 != 3);
        let (mut cluster, mut setup) = (json!({"nodePools": []}), Vec::new());
        if has_karpenter {
            setup.extend(karpenter(rng));
        } else {
            cluster["nodePools"] = (0..rng.u8(1..=2)).map(|index| pool(rng, index)).collect();
        }
        if has_kueue {
            let is_gated = !has_karpenter && rng.bool();
            setup.extend(queues(rng, is_gated));
        }
        let (mut steps, mut second) = (Vec::from_iter((!setup.is_empty()).then(|| (0, json!({"apply": setup})))), 0);
        for index in 0..rng.u8(4..=8) {
            let name = format!("w{index}");
            match rng.u8(..8) {
                0 => steps.push((second, json!({"apply": pod(rng, &name)}))),
                1 => steps.extend(service(rng, &name).into_iter().map(|step| (second, step))),
                _ => steps.push((second, json!({"apply": job(rng, &name, has_kueue)}))),
            }
            second += pick(rng, &[0, 0, 7, 45, 200]);
            steps.extend(upset(rng, has_kueue, &name).map(|step| (second, step)));
        }
        Self { seed, cluster, steps }
    }

    pub fn last_second(&self) -> u64 {
        self.steps.last().unwrap().0
    }

    pub fn scenario(&self) -> String {
        let (mut steps, mut now) = (Vec::new(), 0);
        for (second, step) in &self.steps {
            steps.extend((*second > now).then(|| json!({"wait": format!("{}s", second - now)})));
            steps.push(step.clone());
            now = *second;
        }
        let lines: String = steps.iter().map(|step| format!("  - {step}\n")).collect();
        format!("seed: {}\ncluster: {}\nsteps:\n{lines}", self.seed, self.cluster)
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn pool(rng: &mut Rng, index: u8) -> Value {
    let allocatable = json!({"cpu": pick(rng, &[4, 4, 8]), "memory": "32Gi"});
    let mut pool =
        json!({"name": format!("p{index}"), "allocatable": allocatable, "count": rng.u8(..2), "bootTime": "95s"});
    match rng.u8(..4) {
        0 => pool["count"] = rng.u8(1..=2).into(),
        _ => pool["maxCount"] = rng.u8(1..=3).into(),
    }
    pool
}

fn karpenter(rng: &mut Rng) -> [Value; 2] {
    let class = json!({"group": "karpenter.azure.com", "kind": "AKSNodeClass", "name": "default"});
    let series = json!({"key": "karpenter.azure.com/sku-series", "operator": "In", "values": ["Dals_v6"]});
    let spec = json!({
        "limits": {"cpu": pick(rng, &[4, 8, 16])},
        "disruption": {"consolidateAfter": pick(rng, &["30s", "10m", "Never"])},
        "template": {"spec": {"nodeClassRef": class, "requirements": [series], "expireAfter": pick(rng, &["Never", "Never", "50m"])}},
    });
    [
        json!({"apiVersion": "karpenter.azure.com/v1beta1", "kind": "AKSNodeClass", "metadata": {"name": "default"}}),
        json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "general"}, "spec": spec}),
    ]
}

fn queues(rng: &mut Rng, is_gated: bool) -> Vec<Value> {
    let object = |kind: &str, name: &str, key: &str, value: Value| json!({"apiVersion": KUEUE, "kind": kind, "metadata": {"name": name}, key: value});
    let mut objects = vec![
        object("ResourceFlavor", "any", "spec", json!({})),
        object("WorkloadPriorityClass", "high", "value", json!(100)),
    ];
    if is_gated {
        let class = json!({"provisioningClassName": "best-effort-atomic-scale-up.autoscaling.x-k8s.io"});
        let config = json!({"apiGroup": "kueue.x-k8s.io", "kind": "ProvisioningRequestConfig", "name": "nodes"});
        let check = json!({"controllerName": "kueue.x-k8s.io/provisioning-request", "parameters": config});
        objects.extend([
            object("ProvisioningRequestConfig", "nodes", "spec", class),
            object("AdmissionCheck", "nodes", "spec", check),
        ]);
    }
    for name in ["a", "b"] {
        let mut quota = json!({"name": "cpu", "nominalQuota": pick(rng, &[2, 4, 6])});
        if rng.bool() {
            quota[pick(rng, &["borrowingLimit", "lendingLimit"])] = rng.u8(..2).into();
        }
        let mut spec = json!({
            "namespaceSelector": {},
            "cohortName": "all",
            "queueingStrategy": pick(rng, &["StrictFIFO", "BestEffortFIFO"]),
            "preemption": {
                "withinClusterQueue": pick(rng, &["Never", "LowerPriority"]),
                "reclaimWithinCohort": pick(rng, &["Never", "LowerPriority", "Any"]),
            },
            "resourceGroups": [{"coveredResources": ["cpu"], "flavors": [{"name": "any", "resources": [quota]}]}],
        });
        if is_gated {
            spec["admissionChecksStrategy"] = json!({"admissionChecks": [{"name": "nodes"}]});
        }
        objects.extend([
            object("ClusterQueue", name, "spec", spec),
            object("LocalQueue", name, "spec", json!({"clusterQueue": name})),
        ]);
    }
    objects
}

/// Some pin their nodes.
fn template(rng: &mut Rng, name: &str, restart_policy: &str, run_for: Option<&str>) -> Value {
    let mut annotations = json!({});
    run_for.into_iter().for_each(|time| annotations["towtank/run-for"] = time.into());
    if rng.u8(..4) == 0 {
        annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] = "false".into();
        annotations["karpenter.sh/do-not-disrupt"] = "true".into();
    }
    let container = json!({"name": "main", "image": "work", "resources": {"requests": {"cpu": rng.u8(1..=3)}}});
    json!({
        "metadata": {"labels": {OWNER_LABEL: name}, "annotations": annotations},
        "spec": {"restartPolicy": restart_policy, "containers": [container]},
    })
}

fn job(rng: &mut Rng, name: &str, is_queued: bool) -> Value {
    let (run_for, pods) = (pick(rng, &[Some("3m"), Some("11m"), Some("40m"), None]), rng.u8(1..=2));
    let spec = json!({"parallelism": pods, "completions": pods, "template": template(rng, name, "Never", run_for)});
    let mut job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec});
    if is_queued {
        job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] = pick(rng, &["a", "a", "b"]).into();
        if rng.u8(..3) == 0 {
            job["metadata"]["labels"]["kueue.x-k8s.io/priority-class"] = "high".into();
        }
    }
    match rng.u8(..8) {
        0 => job["spec"]["activeDeadlineSeconds"] = 400.into(),
        1 => job["spec"]["ttlSecondsAfterFinished"] = 30.into(),
        _ => {}
    }
    job
}

fn pod(rng: &mut Rng, name: &str) -> Value {
    let (policy, run_for) = pick(rng, &[("Always", None), ("Never", Some("25m"))]);
    let mut pod = template(rng, name, policy, run_for);
    (pod["apiVersion"], pod["kind"], pod["metadata"]["name"]) = ("v1".into(), "Pod".into(), name.into());
    if rng.u8(..3) == 0 {
        pod["metadata"]["namespace"] = "kube-system".into();
    }
    pod
}

/// A Deployment, and perhaps an HPA with a load that falls away.
fn service(rng: &mut Rng, name: &str) -> Vec<Value> {
    let spec = json!({"replicas": rng.u8(1..=3), "selector": {"matchLabels": {OWNER_LABEL: name}}, "template": template(rng, name, "Always", None)});
    let mut steps = vec![
        json!({"apply": {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}}),
    ];
    if rng.u8(..3) > 0 {
        let spec =
            json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}, "maxReplicas": 4});
        steps.extend([
            json!({"apply": {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": name}, "spec": spec}}),
            json!({"load": {"workload": name, "cpu": 8}}),
            json!({"load": {"workload": name, "cpu": "100m", "over": pick(rng, &["4m", "30m"])}}),
        ]);
    }
    steps
}

/// Now and then a fault, a crash or a stream of Jobs.
fn upset(rng: &mut Rng, has_kueue: bool, name: &str) -> Option<Value> {
    Some(match rng.u8(..24) {
        0 | 6 => json!({"fault": {"kind": pick(rng, &["stockOut", "neverJoins", "neverReady"]), "for": "12m"}}),
        1 => json!({"fault": {"kind": "nodeLoss", "count": 1, "at": pick(rng, &["1m", "2h"])}}),
        2 => json!({"crash": {"controller": "scheduler", "for": "3m"}}),
        3 => json!({"apiFaults": {"conflicts": 0.1, "for": "5m"}}),
        4 | 5 => {
            let mut each = json!({"cpu": 2, "duration": "8m"});
            if has_kueue {
                each["queue"] = "a".into();
            }
            json!({"jobs": {"name": format!("after-{name}"), "rate": "6/h", "for": "40m", "each": each}})
        }
        _ => return None,
    })
}
