apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: pumice
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: pumice
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: pumice
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pumice
      {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString .Values.port) "prometheus.io/path" "/metrics" }}
      annotations: {{- mergeOverwrite $scrape .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: pumice
      priorityClassName: {{ .Values.priorityClassName | quote }}
      hostNetwork: true
      hostPID: {{ .Values.oomPriority }}
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range list "colocation" "oversubscription" }}
              - matchExpressions:
                  - key: volcano.sh/{{ . }}
                    operator: In
                    values: ["1", "t", "T", "true", "True", "TRUE"]
              {{- end }}
              # The agent's own label, which it removes once the node is clean.
              - matchExpressions:
                  - key: pumice.io/managed
                    operator: Exists
      {{- include "pumice.podSpec" . | nindent 6 }}
      containers:
        - name: agent
          {{- include "pumice.image" . | nindent 10 }}
          args:
            - agent
            - {{ print "--supported-features=" .Values.supportedFeatures | quote }}
            - --oversubscription-policy={{ .Values.oversubscriptionPolicy }}
            - --oversubscription-ratio={{ int .Values.oversubscriptionRatio }}
            - --dry-run={{ .Values.dryRun }}
            - --max-evictions-per-minute={{ int .Values.maxEvictionsPerMinute }}
            - --write-jitter={{ int .Values.writeJitterSeconds }}
            - --logging-format={{ .Values.loggingFormat }}
            - --include-system-usage={{ .Values.includeSystemUsage }}
            - --extend-resource-cpu-name={{ .Values.batchResources.cpu }}
            - --extend-resource-memory-name={{ .Values.batchResources.memory }}
            - --healthz-port={{ .Values.port }}
            {{- if .Values.tuneHostScheduler }}
            - --tune-host-scheduler=true
            {{- end }}
            {{- with .Values.kubeCgroupRoot }}
            - {{ print "--kube-cgroup-root=" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: KUBE_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: KUBE_POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: KUBE_POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            {{- with include "pumice.apiServerEnv" . }}
            {{- nindent 12 . }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ .Values.port }}}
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
          resources: {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # Root owns the cgroup files. It gets none of root's capabilities but those below.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            {{- if .Values.appArmorProfile }}
            appArmorProfile: {{- toYaml .Values.appArmorProfile | nindent 14 }}
            {{- else if .Values.shapeInsidePods }}
            # The runtime's profile hides the namespaces of processes that have another one.
            appArmorProfile: {type: Unconfined}
            {{- end }}
            capabilities:
              drop: [ALL]
              add: {{ include "pumice.agentCapabilities" . }}
            {{- with .Values.seLinuxOptions | default (include "pumice.onOpenShift" . | empty | ternary dict (dict "type" "spc_t")) }}
            seLinuxOptions: {{- toYaml . | nindent 14 }}
            {{- end }}
          volumeMounts:
            - {name: cgroup, mountPath: /host/sys/fs/cgroup}
            - {name: state, mountPath: /var/lib/pumice}
            {{- if .Values.tuneHostScheduler }}
            - {name: debugfs, mountPath: /host/sys/kernel/debug}
            {{- end }}
            {{- if .Values.kubeletRootDir }}
            - {name: cpu-manager, mountPath: /var/lib/kubelet/cpu_manager_state, readOnly: true}
            {{- end }}
      volumes:
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: state
          hostPath: {path: {{ quote .Values.stateDir }}, type: DirectoryOrCreate}
        {{- if .Values.tuneHostScheduler }}
        # Not just its sched folder: where that is missing, the agent must still start and say so.
        - name: debugfs
          hostPath: {path: /sys/kernel/debug, type: Directory}
        {{- end }}
        {{- with .Values.kubeletRootDir }}
        # This file alone: the rest of kubelet's directory holds every pod's secrets.
        - name: cpu-manager
          hostPath: {path: {{ print . "/cpu_manager_state" | clean | quote }}, type: File}
        {{- end }}
