{{- with .Values.extender }}
{{- if and .enabled .podPolicy.enabled }}
{{- $labels := list }}
{{- $annotations := list }}
{{- if .gpu.enabled }}
{{- $labels = list "gpu.aware.scheduling/deschedule-pod" }}
{{- $annotations = list "pumice.io/gpu-claim-void" }}
{{- end }}
{{- $ownLabels := prepend $labels "pumice.io/active-extender" }}
{{- /* RBAC alone would let it change the image of an agent's pod, and so take over a node. */}}
{{ include "pumice.accountPolicy" (dict "root" $ "account" "pumice-extender" "name" "pumice-extender" "group" "" "resource" "pods" "operations" "UPDATE") }}
  variables:
    {{- include "pumice.changedKeys" (list "metadata" "metadata.labels" "metadata.annotations" "spec") | nindent 4 }}
  validations:
    - expression: >-
        !('pumice.io/active-extender' in variables.labels) ||
        request.namespace == '{{ $.Release.Namespace }}' &&
        oldObject.metadata.?labels[?'app.kubernetes.io/name'].orValue('') == 'pumice-extender'
      message: the extender may mark only its own pods as active
      reason: Forbidden
    - expression: >-
        variables.labels.all(key, key in {{ toJson $ownLabels }}) &&
        variables.annotations.all(key, key in {{ toJson $annotations }}) &&
        variables.metadata.all(key, key in ['labels', 'annotations', 'managedFields']) &&
        size(variables.spec) == 0
      message: the extender may change only a pod's {{ concat $ownLabels $annotations | join ", " }}
      reason: Forbidden
{{- if .gpu.enabled }}
{{- /* A Binding's labels and annotations are copied to the pod. Kubernetes adds the topology. */}}
{{ include "pumice.accountPolicy" (dict "root" $ "account" "pumice-extender" "name" "pumice-extender-bindings" "group" "" "resource" "pods/binding" "operations" "CREATE") }}
  validations:
    - expression: >-
        object.metadata.?annotations.orValue({}).all(key,
        key in ['gas-ts', 'gas-container-cards', 'gas-container-tiles']) &&
        object.metadata.?labels.orValue({}).all(key,
        key.startsWith('topology.kubernetes.io/') || key.startsWith('topology.k8s.io/'))
      message: the extender may bind a pod only with the annotations that name its cards
      reason: Forbidden
{{ include "pumice.accountPolicy" (dict "root" $ "account" "pumice-extender" "name" "pumice-extender-leases" "group" "coordination.k8s.io" "resource" "leases" "operations" "CREATE, UPDATE") }}
  validations:
    - expression: object.metadata.name == 'pumice-extender' || object.metadata.name.startsWith('pumice-gpu-')
      message: the extender may write only the Leases pumice-extender and pumice-gpu-*
      reason: Forbidden
{{- end }}
{{- if .telemetry.enabled }}
{{ include "pumice.accountPolicy" (dict "root" $ "account" "pumice-extender" "name" "pumice-extender-nodes" "group" "" "resource" "nodes" "operations" "UPDATE") }}
  variables:
    {{- include "pumice.changedKeys" (list "metadata" "metadata.labels" "metadata.annotations" "spec") | nindent 4 }}
  validations:
    - expression: >-
        variables.labels.all(key, key.contains('/') ? key.startsWith('telemetry.aware.scheduling.') :
        [object, oldObject].exists(node, node.metadata.?labels[?key].orValue('') == 'violating')) &&
        variables.annotations.all(key, key == 'pumice.io/telemetry-labels') &&
        variables.metadata.all(key, key in ['labels', 'annotations', 'managedFields']) &&
        size(variables.spec) == 0
      message: the extender may change only a node's telemetry labels
      reason: Forbidden
{{- end }}
{{- end }}
{{- end }}
