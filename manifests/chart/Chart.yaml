apiVersion: v2
name: pumice
description: Sells a node's idle CPU and memory to batch pods, and keeps its services fast
type: application
version: 0.2.0
appVersion: 0.2.0
# ValidatingAdmissionPolicy is v1, and a pod's token names its node, from this release on.
kubeVersion: ">=1.30.0-0"
