{{- with .Values.admission }}
{{- if .enabled -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pumice-admission
rules:
  - apiGroups: [""]
    resources: [limitranges, nodes, pods, resourcequotas]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicybindings]
    resourceNames: [pumice-tenants]
    verbs: [list, watch]
  # The policies pumice-admission-* confine these.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [zzz-pumice-admission]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, patch, delete, create]
  - apiGroups: [kueue.x-k8s.io]
    resources: [cohorts]
    resourceNames: [pumice]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pumice-admission
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: pumice-admission}
subjects:
  - {kind: ServiceAccount, name: pumice-admission, namespace: {{ $.Release.Namespace }}}
---
# Karpenter's events about nodes are there.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pumice-admission-events
  namespace: default
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pumice-admission-events
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pumice-admission-events}
subjects:
  - {kind: ServiceAccount, name: pumice-admission, namespace: {{ $.Release.Namespace }}}
---
# For `pumice doctor`, which runs as the agent.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pumice-admission-viewer
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [zzz-pumice-admission]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [pumice-admission]
    verbs: [get]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    resourceNames: [pumice-batch]
    verbs: [get]
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kueue-manager-config]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pumice-admission-viewer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: pumice-admission-viewer}
subjects:
  - {kind: ServiceAccount, name: pumice, namespace: {{ $.Release.Namespace }}}
{{- if not .certManager.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pumice-admission
  namespace: {{ $.Release.Namespace }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [pumice-admission]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pumice-admission
  namespace: {{ $.Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pumice-admission}
subjects:
  - {kind: ServiceAccount, name: pumice-admission, namespace: {{ $.Release.Namespace }}}
{{- end }}
{{- end }}
{{- end }}
