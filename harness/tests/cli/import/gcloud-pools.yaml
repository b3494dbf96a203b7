---
autoscaling: {enabled: true, totalMinNodeCount: 1, totalMaxNodeCount: 5}
config:
  accelerators:
  - acceleratorCount: '1'
    acceleratorType: nvidia-l4
  labels: {team: ml}
  machineType: g2-standard-8
locations: [us-east4-a, us-east4-c]
name: l4
---
config: {machineType: z9-unheard-of-8}
initialNodeCount: 1
locations: [us-east4-a]
name: future
