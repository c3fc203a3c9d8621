# An agent takes a Job's finalizer off a pod that it evicts, so that the Job does not count it.
# It deletes a pod whose processes it had to kill.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pumice-pods
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pumice-pods
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: pumice-pods}
subjects:
  - {kind: ServiceAccount, name: pumice, namespace: {{ .Release.Namespace }}}
---
# That role alone would let an agent change any pod's image, and so take over any node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pumice-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE, DELETE]
        resources: [pods]
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:pumice$')
  variables:
    {{- include "pumice.changedKeys" (list "metadata" "metadata.annotations" "spec") | nindent 4 }}
    - name: otherFinalizers
      expression: >-
        [object, oldObject].map(pod, pod.metadata.?finalizers.orValue([]).filter(name,
        name != 'batch.kubernetes.io/job-tracking'))
  validations:
    - expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) ==
        [oldObject.spec.?nodeName.orValue('')] &&
        oldObject.metadata.?annotations[?'volcano.sh/qos-level'].orValue('') == 'BE'
      message: an agent may change only the BE pods of its own node
      reason: Forbidden
    - expression: >-
        request.operation == 'DELETE' ||
        variables.metadata.all(key, key in ['annotations', 'finalizers', 'managedFields']) &&
        variables.annotations.all(key, key == 'pumice.io/uncounted') &&
        variables.otherFinalizers[0] == variables.otherFinalizers[1] &&
        size(variables.spec) == 0
      message: an agent may change only whether a pod's Job counts it
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pumice-pods
spec:
  policyName: pumice-pods
  validationActions: [Deny]
