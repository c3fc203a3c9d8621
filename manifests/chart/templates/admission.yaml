{{- with .Values.admission }}
{{- if .enabled }}
{{- $own := dict "root" $ "name" "pumice-admission" "values" . }}
{{- $rules := toYaml .rules }}
{{- $hasOwnCertificate := not .certManager.enabled }}
{{- include "pumice.controlObjects" $own }}
---
apiVersion: v1
kind: Service
metadata:
  name: pumice-admission
  namespace: {{ $.Release.Namespace }}
  labels:
    app.kubernetes.io/name: pumice-admission
spec:
  selector:
    app.kubernetes.io/name: pumice-admission
  ports:
    - {name: https, port: 443, targetPort: https}
{{- if .rules }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: pumice-admission
  namespace: {{ $.Release.Namespace }}
data:
  rules.yaml: | {{- nindent 4 $rules }}
{{- end }}
{{- if .priorityClass.enabled }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: pumice-batch
value: {{ int .priorityClass.value }}
preemptionPolicy: Never
description: Pods on reclaimed capacity. The cluster autoscaler adds no node for a value under -10.
{{- end }}
---
{{- if $hasOwnCertificate }}
# The webhook fills it.
apiVersion: v1
kind: Secret
metadata:
  name: pumice-admission
  namespace: {{ $.Release.Namespace }}
{{- else }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: pumice-admission
  namespace: {{ $.Release.Namespace }}
spec:
  secretName: pumice-admission-tls
  dnsNames: [pumice-admission.{{ $.Release.Namespace }}.svc]
  issuerRef: {{- .certManager.issuerRef | default (dict "name" "pumice-admission") | toYaml | nindent 4 }}
{{- if not .certManager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: pumice-admission
  namespace: {{ $.Release.Namespace }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pumice-admission
  namespace: {{ $.Release.Namespace }}
  labels:
    app.kubernetes.io/name: pumice-admission
spec:
  replicas: {{ int .replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: pumice-admission
  strategy:
    {{- /* On the host's network, a new replica may need the port of an old one. */}}
    rollingUpdate: {{ ternary "{maxSurge: 0, maxUnavailable: 1}" "{maxSurge: 1, maxUnavailable: 0}" .hostNetwork }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pumice-admission
      {{- $notes := dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString .healthPort) "prometheus.io/path" "/metrics" "pumice.io/config-sha256" (sha256sum $rules) }}
      annotations: {{- mergeOverwrite $notes .podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "pumice.controlPodSpec" $own | nindent 6 }}
      hostNetwork: {{ .hostNetwork }}
      containers:
        - name: admission
          {{- include "pumice.image" $ | nindent 10 }}
          command: [pumice-admission]
          args:
            - --port={{ .port }}
            - --health-port={{ .healthPort }}
            - --tls-cert-file=/etc/pumice/tls/tls.crt
            - --tls-private-key-file=/etc/pumice/tls/tls.key
            {{- if $hasOwnCertificate }}
            - --tls-secret=pumice-admission
            {{- end }}
            - --secret-path
            {{- with .fallbackAfter }}
            - --fallback-after={{ . }}
            {{- end }}
            {{- with .defaultRequests }}
            - --default-requests=cpu={{ .cpu }},memory={{ .memory }}
            {{- end }}
            - --extend-resource-cpu-name={{ $.Values.batchResources.cpu }}
            - --extend-resource-memory-name={{ $.Values.batchResources.memory }}
            - --logging-format={{ $.Values.loggingFormat }}
            {{- if .rules }}
            - --rules=/etc/pumice/rules/rules.yaml
            {{- end }}
            {{- if .priorityClass.enabled }}
            - --priority-class=pumice-batch
            {{- end }}
            {{- range .extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            {{- with include "pumice.apiServerEnv" $ }}
            {{- nindent 12 . }}
            {{- end }}
          ports:
            - {name: https, containerPort: {{ .port }}}
            - {name: health, containerPort: {{ .healthPort }}}
          startupProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 600
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 5
          # It goes on answering until the API server has stopped calling it.
          lifecycle:
            preStop: {sleep: {seconds: 2}}
          resources: {{- toYaml .resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "pumice.unprivileged" $ | nindent 10 }}
          volumeMounts:
            - {name: tls, mountPath: /etc/pumice/tls, readOnly: {{ not $hasOwnCertificate }}}
            {{- if .rules }}
            - {name: rules, mountPath: /etc/pumice/rules, readOnly: true}
            {{- end }}
      volumes:
        - name: tls
          {{- if $hasOwnCertificate }}
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
          {{- else }}
          secret: {secretName: pumice-admission-tls}
          {{- end }}
        {{- if .rules }}
        - name: rules
          configMap: {name: pumice-admission}
        {{- end }}
{{- end }}
{{- end }}
