# Written by `make manifests` from manifests/chart. Change the chart, not this file.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - viewer.yaml
  - node-policy.yaml
  - pod-policy.yaml
  - priority-quota.yaml
  - daemonset.yaml
