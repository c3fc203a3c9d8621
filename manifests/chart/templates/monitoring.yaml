{{- define "pumice.monitoringLabels" -}}
labels: {{- merge (dict "app.kubernetes.io/name" "pumice") .labels | toYaml | nindent 2 }}
{{- end }}

{{- with .Values.monitoring.podMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: pumice
  namespace: {{ $.Release.Namespace }}
  {{- include "pumice.monitoringLabels" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: pumice
  podMetricsEndpoints:
    - port: http
      interval: {{ .interval }}
      # Volcano's gauge has a `node` of its own, which would otherwise become `exported_node`.
      honorLabels: true
      relabelings:
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
        - {action: replace, targetLabel: job, replacement: pumice}
        # An agent names namespaces only to a caller that knows its pod's UID.
        - {action: replace, targetLabel: __param_pod_uid, sourceLabels: [__meta_kubernetes_pod_uid]}
{{- $monitor := . }}
{{- range $name, $part := pick $.Values "admission" "extender" }}
{{- if $part.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: pumice-{{ $name }}
  namespace: {{ $.Release.Namespace }}
  {{- include "pumice.monitoringLabels" $monitor | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: pumice-{{ $name }}
  podMetricsEndpoints:
    - port: health
      interval: {{ $monitor.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: pumice-{{ $name }}}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.alerts }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: pumice
  namespace: {{ $.Release.Namespace }}
  {{- include "pumice.monitoringLabels" . | nindent 2 }}
spec: {{- $.Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: pumice-dashboard
  namespace: {{ .namespace | default $.Release.Namespace | quote }}
  {{- include "pumice.monitoringLabels" . | nindent 2 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  pumice.json: | {{- $.Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
