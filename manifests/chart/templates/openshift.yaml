{{- if include "pumice.onOpenShift" . -}}
# What the agent's pod asks for, and no more. The chart's other pods fit OpenShift's restricted-v2.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: pumice
allowPrivilegedContainer: false
allowPrivilegeEscalation: false
allowHostNetwork: true
allowHostPorts: true
allowHostPID: {{ .Values.oomPriority }}
allowHostIPC: false
allowHostDirVolumePlugin: true
allowedCapabilities: {{ include "pumice.agentCapabilities" . }}
defaultAddCapabilities: []
requiredDropCapabilities: [ALL]
readOnlyRootFilesystem: true
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
seccompProfiles: [runtime/default]
volumes: [hostPath, projected] # The account's token is a projected volume.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pumice-scc
  namespace: {{ .Release.Namespace }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [pumice]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pumice-scc
  namespace: {{ .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pumice-scc}
subjects:
  - {kind: ServiceAccount, name: pumice, namespace: {{ .Release.Namespace }}}
{{- end }}
