{{- define "pumice.hookMetadata" -}}
name: pumice-uninstall
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}
{{- if .Values.uninstall.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace }}
  {{- include "pumice.hookMetadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "pumice.hookMetadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list]
  # To replace the converted pods that still wait by ordinary ones.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [zzz-pumice-admission]
    verbs: [delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, patch, delete, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "pumice.hookMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: pumice-uninstall}
subjects:
  - {kind: ServiceAccount, name: pumice-uninstall, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ .Release.Namespace }}
  {{- include "pumice.hookMetadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: {{ .Release.Namespace }}
  {{- include "pumice.hookMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pumice-uninstall}
subjects:
  - {kind: ServiceAccount, name: pumice-uninstall, namespace: {{ .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ .Release.Namespace }}
  {{- include "pumice.hookMetadata" . | nindent 2 }}
    helm.sh/hook-weight: "1"
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pumice-uninstall
    spec:
      serviceAccountName: pumice-uninstall
      restartPolicy: Never
      nodeSelector:
        kubernetes.io/os: linux
      {{- include "pumice.podSpec" . | nindent 6 }}
      containers:
        - name: uninstall
          {{- include "pumice.image" . | nindent 10 }}
          args:
            - uninstall
            - --namespace={{ .Release.Namespace }}
            - --selector=app.kubernetes.io/name=pumice
            - --timeout={{ int .Values.uninstall.timeoutSeconds }}
            - --extend-resource-cpu-name={{ .Values.batchResources.cpu }}
            - --extend-resource-memory-name={{ .Values.batchResources.memory }}
          {{- with include "pumice.apiServerEnv" . }}
          env: {{- nindent 12 . }}
          {{- end }}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {cpu: "1", memory: 512Mi}
          {{- include "pumice.unprivileged" . | nindent 10 }}
{{- end }}
