apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata:
    name: a
    annotations: {note: hunter2}
    labels:
      kubernetes.io/hostname: a
      kubernetes.io/os: linux
      cloud.google.com/gke-nodepool: t4
      node.kubernetes.io/instance-type: n1-standard-8
      topology.kubernetes.io/zone: europe-west4-a
      team: ml
      rack: r1
  spec:
    taints: []
  status:
    allocatable: {cpu: 7910m, memory: 27000004Ki, pods: "32", nvidia.com/gpu: "2", hugepages-2Mi: "0"}
- apiVersion: v1
  kind: Node
  metadata:
    name: b
    annotations: {note: hunter2}
    labels:
      kubernetes.io/hostname: b
      kubernetes.io/os: linux
      cloud.google.com/gke-nodepool: t4
      node.kubernetes.io/instance-type: n1-standard-8
      topology.kubernetes.io/zone: europe-west4-b
      team: ml
      rack: r2
  spec:
    taints: [{key: node.kubernetes.io/unschedulable, effect: NoSchedule}]
  status:
    allocatable: {cpu: 7910m, memory: 27000012Ki, pods: "32", nvidia.com/gpu: "2", hugepages-2Mi: "0"}
- apiVersion: v1
  kind: Node
  metadata:
    name: c
    annotations: {note: hunter2}
    labels:
      kubernetes.io/hostname: c
      kubernetes.io/os: linux
      cloud.google.com/gke-nodepool: t4
      node.kubernetes.io/instance-type: n1-standard-8
      topology.kubernetes.io/zone: europe-west4-a
      team: ml
      rack: r1
  spec:
    taints: []
  status:
    allocatable: {cpu: 7910m, memory: 27000004Ki, pods: "32", nvidia.com/gpu: "2", hugepages-2Mi: "0"}
- {apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {key: hunter2}}
