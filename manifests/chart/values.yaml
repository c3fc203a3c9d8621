image:
  # No image is published: build the Dockerfile, push it, and name it here.
  repository: pumice
  tag: "" # Empty is the chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The ConfigMap volcano-agent-configuration. Text that the chart did not write is never replaced.
config:
  create: true
  # Replaces whatever the ConfigMap holds. Tools that only render templates, such as Argo CD, can't
  # see an existing one, so they write the settings below only with this.
  overwrite: false
  globalConfig: {} # Empty is the agent's defaults.
  nodesConfig: []

supportedFeatures: "*"
oversubscriptionPolicy: extend # Or fill, or peak.
oversubscriptionRatio: 60
dryRun: false # Log and count every decision, and change nothing.
maxEvictionsPerMinute: 6
writeJitterSeconds: 5
loggingFormat: text # Or json.
includeSystemUsage: false
batchResources:
  cpu: kubernetes.io/batch-cpu
  memory: kubernetes.io/batch-memory
kubeCgroupRoot: "" # Empty is discovered.
port: 3300 # On the host's network.
extraArgs: []
extraEnv: []

# kubelet's --root-dir. Only its cpu_manager_state is mounted; empty mounts nothing.
kubeletRootDir: /var/lib/kubelet
stateDir: /var/lib/pumice

# For nodes from which the `kubernetes` Service cannot be reached.
apiServer:
  host: ""
  port: 6443

# Both are for network shaping alone. BPF needs Linux 5.8.
capabilities: [NET_ADMIN, BPF]
# Makes BE processes the OOM killer's first choice, and lets a memory clamp stop them instead of
# having them OOM-killed. It takes the host's PIDs, DAC_OVERRIDE and KILL.
oomPriority: true
# Makes BE threads yield to services at once. It takes SYS_NICE, and the PIDs that the above gives.
threadPriority: true
# Changes the scheduler features of the whole host while BE pods run, so that batch work can keep
# more cores at the same wait. It mounts the host's debugfs.
tuneHostScheduler: false
# Shapes a BE pod's traffic inside its own network namespace where that can't be done on its veth,
# as with Cilium. It takes SYS_ADMIN and SYS_PTRACE, which together amount to root on the node.
shapeInsidePods: false
# The agent's SELinux label. Where SELinux confines containers, it needs {type: spc_t} or the like.
seLinuxOptions: {}
# The agent's AppArmor profile. To stop or kill privileged BE pods, it needs {type: Unconfined}.
appArmorProfile: {}

# Ships a SecurityContextConstraints for the agent, and lets OpenShift choose the other pods' user.
openshift:
  enabled: false

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {cpu: "1", memory: 256Mi}
priorityClassName: system-node-critical
tolerations: [] # Besides Pumice's own taint.
podAnnotations: {}
maxUnavailable: 10%

# GKE admits pods of the system priority classes only to a namespace with a ResourceQuota for them.
priorityQuota:
  enabled: true

# Confines each agent's writes to Pumice's own keys on its own Node.
nodePolicy:
  enabled: true

# Holds tenants' pods to the rules of colocation.
tenantPolicy:
  enabled: false
  actions: [Deny] # Or [Warn, Audit], to see first what it would refuse.

# The webhook that puts unchanged pods on batch resources. It acts only where a namespace or a pod
# has the label pumice.io/batch, or a rule selects.
admission:
  enabled: true
  replicas: 2
  # Such as {name: spark, podSelector: {matchLabels: {spark-role: executor}}, mode: prefer, percent: 25}.
  # A namespaceSelector works too.
  rules: []
  fallbackAfter: 2m # Under prefer, a converted pod that waits this long is replaced by an ordinary one.
  # For a converted pod that requests none of a resource. "0" gives it none.
  defaultRequests: {cpu: 100m, memory: 200Mi}
  # Given to converted pods that name no class, so that services can preempt them.
  priorityClass:
    enabled: true
    value: -100
  # Without cert-manager, the webhook makes and renews a certificate itself.
  certManager:
    enabled: false
    issuerRef: {} # Empty is a self-signed Issuer of the chart's.
  timeoutSeconds: 3 # After that, a pod is admitted as it is.
  hostNetwork: false # For an API server that cannot reach pods' addresses.
  port: 8443
  healthPort: 8444
  extraArgs: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
  priorityClassName: "" # With a high one, it would preempt services on a full cluster.
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}

# Load-aware scheduling. It does nothing until a scheduler calls it: yours, or the one below.
extender:
  enabled: false
  replicas: 2 # One is active.
  # LeastLoaded, TargetLoadPacking, LoadVariationRiskBalancing, LowRiskOverCommitment or Peaks.
  strategy: "" # Empty is the one in `config`, or else the first.
  toleranceCpuRate: 80
  toleranceMemoryRate: 80
  config: {} # The content of --config, such as Trimaran's `pluginConfig: [...]`.
  source:
    # KubernetesMetricsServer, Prometheus, SignalFx or Pumice.
    provider: "" # Empty is the one in `config`, or else the first.
    address: "" # Of Prometheus or SignalFx.
    tokenSecretName: "" # With the key `token`.
    caSecretName: "" # With the key `ca.crt`.
    fallbackProvider: "" # With Pumice, for nodes that have no agent.
    watcherAddress: "" # A load-watcher service, in place of a provider.
  serveWatcher: false # load-watcher's API, on the Service's port 2020.
  tls:
    secretName: "" # tls.crt and tls.key, for pumice-extender.NAMESPACE.svc.
    clientCaSecretName: "" # ca.crt. Callers then need a certificate that it signed.
    onLoadPort: true # False leaves port 8080 plain, and TLS to the next two.
  # Intel's Telemetry Aware Scheduling, on port 9001. It needs both Secrets under `tls`.
  telemetry:
    enabled: false
    installCrd: true # False where the TASPolicy CRD is there already. Uninstalling leaves it.
    source: CustomMetrics # Or Prometheus, or Pumice.
    prometheusAddress: "" # Empty is source.address.
    syncPeriod: 5s
    weight: 1
  # Intel's GPU Aware Scheduling, on port 9002. It needs both Secrets too.
  gpu:
    enabled: false
    enableAllowlist: false
    enableDenylist: false
    balancedResource: "" # Such as millicores.
    weight: 1
  clusterIP: "" # A fixed address for the Service, for a scheduler without cluster DNS.
  weight: 10 # Of its scores, in the scheduler's configuration.
  # Admission policies that confine its writes to its own labels, annotations and Leases.
  podPolicy:
    enabled: true
  extraArgs: []
  extraEnv: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}

# A second, stock kube-scheduler that calls the extender, for clusters whose own can't be edited.
scheduler:
  enabled: false
  name: pumice # Pods choose it with spec.schedulerName.
  replicas: 2 # One is active.
  image:
    repository: registry.k8s.io/kube-scheduler
    tag: "" # Empty is the cluster's version.
    pullPolicy: IfNotPresent
  tlsSecretName: "" # With extender.tls: ca.crt, and for a client certificate tls.crt and tls.key.
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []

monitoring:
  # These two need the Prometheus Operator, and the labels that your Prometheus selects them by.
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    namespace: "" # Empty is the release's.
    labels: {grafana_dashboard: "1"}
    annotations: {}

# `helm uninstall` first has every agent clean up its node.
uninstall:
  enabled: true
  timeoutSeconds: 120
