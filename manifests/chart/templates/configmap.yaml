{{- $action := include "pumice.configAction" . }}
{{- if or .Values.config.globalConfig .Values.config.nodesConfig }}
{{- if not .Values.config.create }}
{{- fail "config has settings, but config.create is false, so they would be dropped: remove one of the two" }}
{{- else if not (or .Values.config.overwrite (lookup "v1" "Namespace" "" "kube-system")) }}
{{- fail "config has settings, and with no view of the cluster the chart can't tell whether a ConfigMap volcano-agent-configuration exists: copy any settings of that one into config, and set config.overwrite=true" }}
{{- end }}
{{- end }}
{{- $modes := regexMatch `(?i)"(dryRun|pause)":"?true` (toJson .Values.config) }}
{{- if and $modes .Release.IsInstall (ne $action "write") }}
{{- fail "config has a dry run or a pause, but the chart does not write this ConfigMap, so the agents would go live: put modeConfig in your own ConfigMap, or set dryRun=true" }}
{{- end }}
{{- if $action }}
{{- $text := printf "%s\n" (omit .Values.config "create" "overwrite" | toPrettyJson) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: volcano-agent-configuration
  namespace: {{ .Release.Namespace }}
  annotations:
    # By the time of an uninstall, the text may be the user's own.
    helm.sh/resource-policy: keep
    pumice.io/config-sha256: {{ sha256sum $text | quote }}
{{- if eq $action "write" }}
data:
  colocation-config: | {{- trim $text | nindent 4 }}
{{- else }}
data: {{ (lookup "v1" "ConfigMap" .Release.Namespace "volcano-agent-configuration").data | toJson }}
{{- end }}
{{- end }}
