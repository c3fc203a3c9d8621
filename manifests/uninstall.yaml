# Written by `make manifests` from manifests/chart. Change the chart, not this file.
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: volcano-system
  name: pumice-uninstall
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pumice-uninstall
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
  name: pumice-uninstall
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: pumice-uninstall}
subjects:
  - {kind: ServiceAccount, name: pumice-uninstall, namespace: volcano-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: volcano-system
  name: pumice-uninstall
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: volcano-system
  name: pumice-uninstall
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pumice-uninstall}
subjects:
  - {kind: ServiceAccount, name: pumice-uninstall, namespace: volcano-system}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: volcano-system
  name: pumice-uninstall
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
      enableServiceLinks: false
      tolerations:
        - {key: volcano.sh/offline-job-evicting, operator: Exists, effect: NoSchedule}
      containers:
        - name: uninstall
          image: "pumice:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - uninstall
            - --namespace=volcano-system
            - --selector=app.kubernetes.io/name=pumice
            - --timeout=120
            - --extend-resource-cpu-name=kubernetes.io/batch-cpu
            - --extend-resource-memory-name=kubernetes.io/batch-memory
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {cpu: "1", memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities: {drop: [ALL]}
