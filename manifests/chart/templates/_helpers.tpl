{{- define "pumice.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* What all of the chart's pods have in common. */}}
{{- define "pumice.podSpec" -}}
enableServiceLinks: false
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
tolerations:
  - {key: volcano.sh/offline-job-evicting, operator: Exists, effect: NoSchedule}
  {{- with .Values.tolerations }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "pumice.apiServerEnv" -}}
{{- if .Values.apiServer.host -}}
- {name: KUBERNETES_SERVICE_HOST, value: {{ .Values.apiServer.host | quote }}}
- {name: KUBERNETES_SERVICE_PORT, value: {{ .Values.apiServer.port | quote }}}
{{- end }}
{{- end }}

{{/* `helm upgrade --reuse-values` leaves out values that the installed chart did not have. */}}
{{- define "pumice.onOpenShift" -}}
{{- if (.Values.openshift).enabled }}true{{ end }}
{{- end }}

{{- define "pumice.agentCapabilities" -}}
{{- $forProcesses := ternary (list "DAC_OVERRIDE" "KILL") list .Values.oomPriority }}
{{- $forThreads := ternary (list "SYS_NICE") list (and .Values.oomPriority (ne (toString .Values.threadPriority) "false")) }}
{{- if and .Values.shapeInsidePods (not .Values.oomPriority) }}
{{- fail "shapeInsidePods needs the host's PIDs, which come with oomPriority" }}
{{- end }}
{{- $forPods := ternary (list "SYS_ADMIN" "SYS_PTRACE") list (eq (toString .Values.shapeInsidePods) "true") -}}
[{{ concat .Values.capabilities $forProcesses $forThreads $forPods | uniq | join ", " }}]
{{- end }}

{{/* Whether a configuration's text turns CPU throttling on for any node. */}}
{{- define "pumice.throttles" -}}
{{- if regexMatch `"cpuThrottlingConfig":\{[^}]*"enable":true` (fromYaml . | toJson) }}true{{ end }}
{{- end }}

{{/* OpenShift gives each namespace a range of users, and refuses any other. */}}
{{- define "pumice.unprivileged" -}}
securityContext:
  runAsNonRoot: true
  {{- if not (include "pumice.onOpenShift" .) }}
  runAsUser: 65534
  {{- end }}
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  seccompProfile: {type: RuntimeDefault}
  capabilities: {drop: [ALL]}
{{- end }}

{{/* An admission policy's variables, one for each of the given fields. */}}
{{- define "pumice.changedKeys" -}}
# Each lists the keys that the request adds, changes or removes. They treat the object as plain
# maps, so that a field which a later Kubernetes adds is covered too.
{{- range . }}
- name: {{ splitList "." . | last }}
  expression: >-
    [[dyn(object).?{{ replace "." ".?" . }}.orValue({}), dyn(oldObject).?{{ replace "." ".?" . }}.orValue({})]].map(pair,
    pair[0].filter(key, !(key in pair[1]) || pair[0][key] != pair[1][key]) +
    pair[1].filter(key, !(key in pair[0])))[0]
{{- end }}
{{- end }}

{{/*
What to do about the ConfigMap:
  write  There is none, it holds exactly what this release last wrote, or config.overwrite is set.
  carry  Someone has changed or replaced ours. Its text stays, but it must remain in the release,
         because Helm deletes what an upgrade leaves out.
  (none) It is not ours.
*/}}
{{- define "pumice.configAction" -}}
{{- $live := lookup "v1" "ConfigMap" .Release.Namespace "volcano-agent-configuration" }}
{{- $role := lookup "rbac.authorization.k8s.io/v1" "Role" .Release.Namespace "pumice" }}
{{- $notes := dig "metadata" "annotations" dict $live }}
{{- $unchanged := eq (get $notes "pumice.io/config-sha256") (dig "data" "colocation-config" "" $live | sha256sum) }}
{{- $ours := and $unchanged (eq (get $notes "meta.helm.sh/release-name") .Release.Name) }}
{{- $seesCluster := lookup "v1" "Namespace" "" "kube-system" }}
{{- if and .Values.config.create (or .Values.config.overwrite $ours (and $seesCluster (not $live))) -}}
write
{{- else if and $live (dig "metadata" "annotations" "pumice.io/config-in-release" "" $role) -}}
carry
{{- end }}
{{- end }}

{{/*
A policy's binding, and the policy up to its own rules.
Takes the chart's context, the account that it confines, the name, and the API group, resource and operations that it is about.
*/}}
{{- define "pumice.accountPolicy" -}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .name }}
spec:
  policyName: {{ .name }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .name }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [{{ quote .group }}]
        apiVersions: [v1]
        operations: [{{ .operations }}]
        resources: [{{ .resource }}]
  matchConditions:
    - name: from-the-account
      expression: request.userInfo.username == 'system:serviceaccount:{{ .root.Release.Namespace }}:{{ .account }}'
{{- end }}
