# Written by `make manifests` from manifests/chart. Change the chart, not this file.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pumice
  namespace: volcano-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pumice
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/eviction, events]
    verbs: [create]
  # To see what a new pod's replicas use on other nodes.
  - apiGroups: [metrics.k8s.io]
    resources: [pods]
    verbs: [list]
  # To check the callers of `pumice why`.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pumice
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: pumice}
subjects:
  - {kind: ServiceAccount, name: pumice, namespace: volcano-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pumice
  namespace: volcano-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [volcano-agent-configuration]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pumice
  namespace: volcano-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pumice}
subjects:
  - {kind: ServiceAccount, name: pumice, namespace: volcano-system}
