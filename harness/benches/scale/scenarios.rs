//! The benchmarks that are scenario files.

/// Every periodic loop has something to look at, and nothing to do.
pub const IDLE: &str = "
cluster:
  nodePools: [{name: main, instanceType: Standard_D4s_v3, minCount: 1, maxCount: 5}]
steps:
  - apply:
      - apiVersion: apps/v1
        kind: Deployment
        metadata: {name: web}
        spec:
          selector: {matchLabels: {app: web}}
          template:
            metadata: {labels: {app: web}}
            spec: {containers: [{name: main, image: web, resources: {requests: {cpu: 100m}}}]}
      - apiVersion: autoscaling/v2
        kind: HorizontalPodAutoscaler
        metadata: {name: web}
        spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, maxReplicas: 5}
      - {apiVersion: karpenter.azure.com/v1beta1, kind: AKSNodeClass, metadata: {name: default}, spec: {}}
      - apiVersion: karpenter.sh/v1
        kind: NodePool
        metadata: {name: spare}
        spec:
          template:
            spec: {requirements: [], nodeClassRef: {group: karpenter.azure.com, kind: AKSNodeClass, name: default}}
  - wait: 30d
  - expect: {kind: Deployment, state: Ready}
";

pub fn deployment(pods: u64, nodes: u64) -> String {
    format!(
        "
cluster:
  nodePools: [{{name: main, instanceType: Standard_D4s_v3, count: {nodes}}}]
steps:
  - apply:
      apiVersion: apps/v1
      kind: Deployment
      metadata: {{name: web}}
      spec:
        replicas: {pods}
        selector: {{matchLabels: {{app: web}}}}
        template:
          metadata: {{labels: {{app: web}}}}
          spec: {{containers: [{{name: main, image: web, resources: {{requests: {{cpu: 100m, memory: 128Mi}}}}}}]}}
  - waitUntil: {{kind: Deployment, state: Ready}}
"
    )
}

/// Each pod fills a node, so the pool follows the load: busy days, and quieter nights.
pub fn week(tenths: u64) -> String {
    let (jobs, nodes, cpus) = (2_000 * tenths, 50 * tenths, 150 * tenths);
    let (by_day, by_night) = (16 * tenths, 8 * tenths);
    format!(
        "
cluster:
  nodePools: [{{name: batch, instanceType: Standard_D4s_v3, minCount: 0, maxCount: {nodes}}}]
steps:
  - apply:
      - {{apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {{name: batch}}, spec: {{nodeLabels: {{agentpool: batch}}}}}}
      - apiVersion: kueue.x-k8s.io/v1beta2
        kind: ProvisioningRequestConfig
        metadata: {{name: atomic}}
        spec: {{provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io}}
      - apiVersion: kueue.x-k8s.io/v1beta2
        kind: AdmissionCheck
        metadata: {{name: gate}}
        spec:
          controllerName: kueue.x-k8s.io/provisioning-request
          parameters: {{apiGroup: kueue.x-k8s.io, kind: ProvisioningRequestConfig, name: atomic}}
      - apiVersion: kueue.x-k8s.io/v1beta2
        kind: ClusterQueue
        metadata: {{name: batch}}
        spec:
          namespaceSelector: {{}}
          admissionChecksStrategy: {{admissionChecks: [{{name: gate}}]}}
          resourceGroups:
            - {{coveredResources: [cpu], flavors: [{{name: batch, resources: [{{name: cpu, nominalQuota: {cpus}}}]}}]}}
      - {{apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {{name: batch}}, spec: {{clusterQueue: batch}}}}
  - jobs:
      rate: [{{for: 12h, rate: {by_day}/h}}, {{for: 12h, rate: {by_night}/h}}]
      count: {jobs}
      each: {{queue: batch, pods: [2, 3, 4], cpu: 3, duration: {{min: 10m, max: 80m}}}}
  - wait: 8d
  - expect: [{{kind: Job, count: 0}}, {{kind: Node, count: 0}}]
"
    )
}
