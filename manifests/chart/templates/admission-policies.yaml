{{- if (.Values.admission).enabled }}
{{- $own := dict "root" $ "account" "pumice-admission" "operations" "UPDATE" }}
{{- $waits := "'pumice.io/converted' in oldObject.metadata.?labels.orValue({}) && oldObject.spec.?nodeName.orValue('') == ''" }}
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
    {{- include "pumice.changedKeys" (list "metadata" "metadata.annotations" "metadata.labels" "spec") | nindent 4 }}
    - name: releases
      expression: >-
        has(oldObject.metadata.deletionTimestamp) &&
        'pumice.io/uncounted' in oldObject.metadata.?annotations.orValue({}) &&
        variables.metadata.all(key, key in ['labels', 'managedFields']) &&
        variables.labels.all(key, !(key in object.metadata.?labels.orValue({})))
    - name: uncounts
      expression: >-
        {{ $waits }} &&
        variables.metadata.all(key, key in ['annotations', 'finalizers', 'managedFields']) &&
        variables.annotations.all(key, key == 'pumice.io/uncounted') &&
        object.metadata.?finalizers.orValue([]) ==
        oldObject.metadata.?finalizers.orValue([]).filter(name, name != 'batch.kubernetes.io/job-tracking')
  validations:
    - expression: size(variables.spec) == 0 && (variables.releases || variables.uncounts)
      message: the webhook may only release an evicted or a waiting pod from its Job
      reason: Forbidden
{{ include "pumice.accountPolicy" (merge (dict "name" "pumice-admission-fallback" "group" "" "resource" "pods" "operations" "CREATE, DELETE") $own) }}
  validations:
    - expression: >-
        request.operation != 'DELETE' || {{ $waits }}
      message: the webhook may delete only a converted pod that has no node
      reason: Forbidden
    # There it can already change every new pod, so this gives it no further power.
    - expression: >-
        request.operation != 'CREATE' ||
        namespaceObject.metadata.?labels[?'pumice.io/batch'].orValue('') in ['always', 'prefer'] &&
        !(request.namespace in ['kube-system', '{{ .Release.Namespace }}'])
      message: the webhook may make a pod again only in a namespace with the label pumice.io/batch
      reason: Forbidden
{{ include "pumice.accountPolicy" (merge (dict "name" "pumice-admission-nodes" "group" "" "resource" "nodes/status") $own) }}
  variables:
    {{- include "pumice.changedKeys" (list "metadata" "metadata.annotations" "spec" "status" "status.capacity" "status.allocatable") | nindent 4 }}
  validations:
    - expression: >-
        variables.metadata.all(key, key in ['annotations', 'managedFields']) &&
        variables.annotations.all(key, key == 'pumice.io/vacate') && size(variables.spec) == 0 &&
        variables.status.all(key, key in ['capacity', 'allocatable']) &&
        (variables.capacity + variables.allocatable).all(name,
        name in {{ list .Values.batchResources.cpu .Values.batchResources.memory | toJson }} &&
        dyn(object).status.capacity[name] == '0' && dyn(object).status.allocatable[name] == '0')
      message: the webhook may only withdraw a node's offer, or ask its batch pods to leave
      reason: Forbidden
{{- end }}
