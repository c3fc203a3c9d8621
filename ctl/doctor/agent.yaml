# Written by `make manifests` from manifests/chart. Change the chart, not this file.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pumice
  namespace: volcano-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pumice
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/eviction, events]
    verbs: [create]
  # To see what a new pod's replicas use on other nodes.
  - apiGroups: [metrics.k8s.io]
    resources: [pods]
    verbs: [list]
  # To check the callers of `pumice why`.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pumice
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: pumice}
subjects:
  - {kind: ServiceAccount, name: pumice, namespace: volcano-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pumice
  namespace: volcano-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [volcano-agent-configuration]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pumice
  namespace: volcano-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pumice}
subjects:
  - {kind: ServiceAccount, name: pumice, namespace: volcano-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: pumice
  namespace: volcano-system
  labels:
    app.kubernetes.io/name: pumice
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: pumice
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pumice
      annotations:
        prometheus.io/path: /metrics
        prometheus.io/port: "3300"
        prometheus.io/scrape: "true"
    spec:
      serviceAccountName: pumice
      priorityClassName: "system-node-critical"
      hostNetwork: true
      hostPID: true
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: volcano.sh/colocation
                    operator: In
                    values: ["1", "t", "T", "true", "True", "TRUE"]
              - matchExpressions:
                  - key: volcano.sh/oversubscription
                    operator: In
                    values: ["1", "t", "T", "true", "True", "TRUE"]
              # The agent's own label, which it removes once the node is clean.
              - matchExpressions:
                  - key: pumice.io/managed
                    operator: Exists
      enableServiceLinks: false
      tolerations:
        - {key: volcano.sh/offline-job-evicting, operator: Exists, effect: NoSchedule}
      containers:
        - name: agent
          image: "pumice:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - agent
            - "--supported-features=*"
            - --oversubscription-policy=extend
            - --oversubscription-ratio=60
            - --dry-run=false
            - --max-evictions-per-minute=6
            - --write-jitter=5
            - --logging-format=text
            - --include-system-usage=false
            - --extend-resource-cpu-name=kubernetes.io/batch-cpu
            - --extend-resource-memory-name=kubernetes.io/batch-memory
            - --healthz-port=3300
          env:
            - name: KUBE_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: KUBE_POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: KUBE_POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports:
            - {name: http, containerPort: 3300}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          # The webhook withdraws the offer of a node whose agent is not ready.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 5
          resources:
            limits:
              cpu: "1"
              memory: 256Mi
            requests:
              cpu: 100m
              memory: 128Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # Root owns the cgroup files. It gets none of root's capabilities but those below.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN, BPF, DAC_OVERRIDE, KILL, SYS_NICE]
          volumeMounts:
            - {name: cgroup, mountPath: /host/sys/fs/cgroup}
            - {name: state, mountPath: /var/lib/pumice}
            - {name: cpu-manager, mountPath: /var/lib/kubelet/cpu_manager_state, readOnly: true}
      volumes:
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: state
          hostPath: {path: "/var/lib/pumice", type: DirectoryOrCreate}
        # This file alone: the rest of kubelet's directory holds every pod's secrets.
        - name: cpu-manager
          hostPath: {path: "/var/lib/kubelet/cpu_manager_state", type: File}
