{{- if (.Values.admission).enabled }}
{{- $own := dict "root" $ "account" "pumice-admission" "operations" "UPDATE" }}
{{- /* RBAC alone would let it have itself called for every object, Secrets included. */}}
{{ include "pumice.accountPolicy" (merge (dict "name" "pumice-admission-webhooks" "group" "admissionregistration.k8s.io" "resource" "mutatingwebhookconfigurations") $own) }}
  variables:
    {{- include "pumice.changedKeys" (list "metadata") | nindent 4 }}
    - name: hooks
      expression: '[object, oldObject].map(each, dyn(each).?webhooks.orValue([]))'
    - name: services
      expression: >-
        variables.hooks.map(hooks, hooks.map(hook, [
        dyn(hook.clientConfig.service.namespace), dyn(hook.clientConfig.service.name),
        dyn(hook.clientConfig.service.port)]))
  validations:
    - expression: >-
        variables.services[0] == variables.services[1] &&
        variables.hooks[0].all(hook, variables.hooks[1].exists(old,
        hook.all(key, key == 'clientConfig' || key in old && hook[key] == old[key]) &&
        old.all(key, key in hook))) &&
        variables.metadata.all(key, key in ['generation', 'managedFields'])
      message: the webhook may change only its certificate and its path
      reason: Forbidden
{{ include "pumice.accountPolicy" (merge (dict "name" "pumice-admission-pods" "group" "" "resource" "pods") $own) }}
  variables:
    {{- include "pumice.changedKeys" (list "metadata" "spec") | nindent 4 }}
  validations:
    - expression: >-
        has(oldObject.metadata.deletionTimestamp) &&
        'pumice.io/uncounted' in oldObject.metadata.?annotations.orValue({}) &&
        !has(object.metadata.ownerReferences) &&
        variables.metadata.all(key, key in ['ownerReferences', 'managedFields']) &&
        size(variables.spec) == 0
      message: the webhook may only release an evicted pod from its Job
      reason: Forbidden
{{ include "pumice.accountPolicy" (merge (dict "name" "pumice-admission-nodes" "group" "" "resource" "nodes/status") $own) }}
  variables:
    {{- include "pumice.changedKeys" (list "metadata" "spec" "status" "status.capacity" "status.allocatable") | nindent 4 }}
  validations:
    - expression: >-
        variables.metadata.all(key, key == 'managedFields') && size(variables.spec) == 0 &&
        variables.status.all(key, key in ['capacity', 'allocatable']) &&
        (variables.capacity + variables.allocatable).all(name,
        name in {{ list .Values.batchResources.cpu .Values.batchResources.memory | toJson }} &&
        dyn(object).status.capacity[name] == '0' && dyn(object).status.allocatable[name] == '0')
      message: the webhook may only withdraw a node's offer
      reason: Forbidden
{{- end }}
