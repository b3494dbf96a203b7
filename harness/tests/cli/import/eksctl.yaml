apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata: {name: lab, region: eu-west-1}
availabilityZones: [eu-west-1a, eu-west-1b]
fargateProfiles: [{name: serverless}]
managedNodeGroups:
  - name: General_Purpose
    preBootstrapCommands: [echo hunter2]
  - name: chosen
    instanceSelector: {vCPUs: 2}
nodeGroups:
  - name: gpu
    minSize: 0
    maxSize: 8
    availabilityZones: [eu-west-1b]
    volumeSize: 200
    maxPodsPerNode: 20
    instancesDistribution:
      instanceTypes: [g5.xlarge, g5.2xlarge]
      onDemandBaseCapacity: 1
      onDemandPercentageAboveBaseCapacity: 0
    labels: {team: ml}
    taints: {sku: "gpu:NoSchedule"}
    tags:
      k8s.io/cluster-autoscaler/node-template/label/team: ml
      k8s.io/cluster-autoscaler/node-template/label/tier: gold
      k8s.io/cluster-autoscaler/node-template/taint/sku: "gpu:NoSchedule"
      k8s.io/cluster-autoscaler/node-template/resources/example.com/licence: "2"
