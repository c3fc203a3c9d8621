# Written by `make manifests` from manifests/chart. Change the chart, not this file.
# GKE admits pods of a system priority class only to a namespace that has a quota for that class.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: pumice-critical-pods
  namespace: volcano-system
spec:
  hard:
    pods: 1G # It is a permit, and must never keep an agent from a node.
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
