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

pub fn deployment(pods: usize, nodes: usize) -> String {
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
