# It has no rights. An agent names pods only to a caller who shows one of its tokens.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pumice-reader
  namespace: {{ .Release.Namespace }}
automountServiceAccountToken: false
---
# Bind this and the Role below to those who use `pumice fleet`, `why` and `status --node`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pumice-viewer
rules:
  - apiGroups: [""]
    resources: [nodes, pods, namespaces, limitranges]
    verbs: [get, list]
  - apiGroups: [apps, batch]
    resources: [jobs, cronjobs, deployments, statefulsets, daemonsets]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [zzz-pumice-admission]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pumice-viewer
  namespace: {{ .Release.Namespace }}
rules:
  - apiGroups: [""]
    resources: [pods/proxy]
    verbs: [get]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [pumice-reader]
    verbs: [create]
