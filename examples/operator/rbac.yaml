# All that the operator may do. Its tests run it with exactly this.
apiVersion: v1
kind: Namespace
metadata: {name: experiments}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: operator, namespace: experiments}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: experiments}
rules:
  - {apiGroups: [example.com], resources: [experiments], verbs: [get, list, watch, delete]}
  - {apiGroups: [example.com], resources: [experiments/status], verbs: [patch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: experiments}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: experiments}
subjects: [{kind: ServiceAccount, name: operator, namespace: experiments}]
