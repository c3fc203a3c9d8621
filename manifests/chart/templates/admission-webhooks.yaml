{{/* What all entries have in common. The webhook fills in its certificate and its path. */}}
{{- define "pumice.webhookClient" -}}
clientConfig:
  service: {name: pumice-admission, namespace: {{ .Release.Namespace }}}
admissionReviewVersions: [v1]
failurePolicy: Ignore
timeoutSeconds: {{ int .Values.admission.timeoutSeconds }}
sideEffects: NoneOnDryRun
{{- end }}

{{- define "pumice.hasBatchResources" -}}
(object.spec.containers + object.spec.?initContainers.orValue([])).exists(each, {{ list .Values.batchResources.cpu .Values.batchResources.memory | toJson }}.exists(name, name in each.?resources.?requests.orValue({})))
{{- end }}

{{- define "pumice.spared" -}}
{{ dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" (list "kube-system" .Release.Namespace | uniq) | toJson }}
{{- end }}

{{/*
One entry that selects pods. Takes the chart's context, a name, `isForJobs`, and the selectors
`namespaces` and `objects`, each as a user's selector and a list of further requirements.
*/}}
{{- define "pumice.webhook" }}
{{- $spared := include "pumice.spared" .root | fromJson }}
- name: {{ .name }}.{{ ternary "jobs" "pods" .isForJobs }}.pumice.io
  {{- include "pumice.webhookClient" .root | nindent 2 }}
  reinvocationPolicy: {{ ternary "Never" "IfNeeded" .isForJobs }}
  rules:
    - apiGroups: [{{ ternary "batch" "" .isForJobs | quote }}]
      apiVersions: [v1]
      operations: [CREATE]
      resources: [{{ ternary "jobs" "pods" .isForJobs }}]
  namespaceSelector: {{ include "pumice.narrowed" (list (first .namespaces) (append (last .namespaces) $spared)) }}
  {{- if .isForJobs }}
  matchConditions:
    - name: its-pods-could-be-selected
      expression: >-
        object.spec.template.?metadata.?labels[?'pumice.io/batch'].orValue('') in {{ toJson .podValues }}
  {{- else }}
  objectSelector: {{ include "pumice.narrowed" .objects }}
  matchConditions:
    - name: not-needed-by-a-node
      expression: >-
        object.spec.?priority.orValue(0) < 2000000000 &&
        !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet')
    - name: not-reviewed-for-its-resources
      expression: >-
        'pumice.io/converted' in object.metadata.?labels.orValue({}) ||
        !{{ include "pumice.hasBatchResources" .root }}
  {{- end }}
{{- end }}

{{/* A label selector with more requirements. Takes a list of the two. */}}
{{- define "pumice.narrowed" -}}
{{- $selector := first . | default dict }}
{{- $requirements := concat (get $selector "matchExpressions" | default list) (last .) }}
{{- merge (dict "matchExpressions" $requirements) (pick $selector "matchLabels") | toJson }}
{{- end }}

{{- with .Values.admission }}
{{- if .enabled }}
{{- $modes := list "always" "prefer" }}
{{- $asks := dict "key" "pumice.io/batch" "operator" "In" "values" $modes }}
{{- $silent := dict "key" "pumice.io/batch" "operator" "DoesNotExist" }}
{{- /* The pod's label counts first, then its namespace's, and then the rules. */}}
{{- $entries := list
  (dict "name" "by-label" "namespaces" (list dict list) "objects" (list dict (list $asks)) "podValues" $modes)
  (dict "name" "by-namespace" "namespaces" (list dict (list $asks)) "objects" (list dict (list $silent)) "podValues" (list "")) }}
{{- range .rules }}
{{- $entries = append $entries (dict "name" (print "rule-" .name) "namespaces" (list .namespaceSelector (list $silent)) "objects" (list .podSelector (list $silent)) "podValues" (list "")) }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  # The API server calls webhooks in the order of these names, and others must see a pod unconverted.
  name: zzz-pumice-admission
  annotations:
    admissions.enforcer/disabled: "true" # Or AKS edits the selectors, and an upgrade conflicts.
    {{- if .certManager.enabled }}
    cert-manager.io/inject-ca-from: {{ $.Release.Namespace }}/pumice-admission
    {{- end }}
webhooks:
  # Holds batch resources that were written by hand to the namespace's quota.
  - name: by-resources.pods.pumice.io
    {{- include "pumice.webhookClient" $ | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    namespaceSelector: {matchExpressions: [{{ include "pumice.spared" $ }}]}
    matchConditions:
      - name: has-batch-resources
        expression: >-
          {{ include "pumice.hasBatchResources" $ }}
  # Converts the pods that Kueue has admitted on the flavor `pumice`.
  - name: by-toleration.pods.pumice.io
    {{- include "pumice.webhookClient" $ | nindent 4 }}
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    namespaceSelector: {matchExpressions: [{{ include "pumice.spared" $ }}]}
    objectSelector: {matchExpressions: [{{ toJson $silent }}]}
    matchConditions:
      - name: has-the-toleration
        expression: object.spec.?tolerations.orValue([]).exists(each, each.?key.orValue('') == 'pumice.io/batch')
  # Lets a converted pod's manifest be applied again.
  - name: edits.pods.pumice.io
    {{- include "pumice.webhookClient" $ | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
    namespaceSelector: {matchExpressions: [{{ include "pumice.spared" $ }}]}
    objectSelector: {matchLabels: {pumice.io/converted: "true"}}
    matchConditions:
      - name: changes-the-spec
        expression: object.spec != oldObject.spec
  # Starts the next pod of a work queue as one is evicted.
  - name: uncounts.pods.pumice.io
    {{- include "pumice.webhookClient" $ | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
    namespaceSelector: {matchExpressions: [{{ include "pumice.spared" $ }}]}
    objectSelector: {matchLabels: {pumice.io/converted: "true"}}
    matchConditions:
      - name: leaves-its-jobs-count
        expression: >-
          [oldObject, object].map(pod, 'pumice.io/uncounted' in pod.metadata.?annotations.orValue({})) == [false, true]
  # Keeps a Job from counting a pod that ends for being batch work.
  # A late answer could fail the Job, so this one is waited for longer.
  - name: endings.pods.pumice.io
    {{- include "pumice.webhookClient" $ | fromYaml | merge (dict "timeoutSeconds" (max 10 .timeoutSeconds)) | toYaml | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}
    namespaceSelector: {matchExpressions: [{{ include "pumice.spared" $ }}]}
    matchConditions:
      - name: its-job-would-see-it-end
        expression: >-
          'batch.kubernetes.io/job-tracking' in object.metadata.?finalizers.orValue([]) ?
          'pumice.io/converted' in object.metadata.?labels.orValue({}) &&
          (object.status.?reason.orValue('').matches('^(OutOf|Evicted)') ||
          object.status.?conditions.orValue([]).exists(each,
          each.?reason.orValue('') in ['PreemptionByScheduler', 'DeletionByPodGC', 'TerminationByKubelet'])) :
          has(oldObject.metadata.deletionTimestamp) && has(oldObject.metadata.ownerReferences) &&
          'pumice.io/uncounted' in object.metadata.?annotations.orValue({}) &&
          object.status.?phase.orValue('') == 'Failed'
{{- range $entries }}
{{- include "pumice.webhook" (merge (dict "root" $ "isForJobs" false) .) | indent 2 }}
{{- include "pumice.webhook" (merge (dict "root" $ "isForJobs" true) .) | indent 2 }}
{{- end }}
{{- end }}
{{- end }}
