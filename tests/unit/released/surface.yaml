# The public surface of release 78f2cea. Add to it at a release, and never take anything out.
# Each value under `configuration` differs from its default, to show that the key is read.
flags:
  pumice: []
  pumice agent: [$KUBE_NODE_NAME, $KUBE_POD_NAME, $KUBE_POD_NAMESPACE, --dry-run, --extend-resource-cpu-name,
    --extend-resource-memory-name, --healthz-address, --healthz-port, --include-system-usage, --kube-cgroup-root,
    --kube-node-name, --kube-pod-name, --kube-pod-namespace, --kubeconfig, --logging-format, --logtostderr,
    --max-evictions-per-minute, --oversubscription-policy, --oversubscription-ratio, --state-dir,
    --supported-features, --v, --vmodule, --write-jitter, -v]
  pumice cleanup: [$KUBE_NODE_NAME, $KUBE_POD_NAME, $KUBE_POD_NAMESPACE, --extend-resource-cpu-name,
    --extend-resource-memory-name, --healthz-address, --healthz-port, --include-system-usage, --json,
    --kube-cgroup-root, --kube-node-name, --kube-pod-name, --kube-pod-namespace, --kubeconfig, --logging-format,
    --logtostderr, --max-evictions-per-minute, --oversubscription-policy, --oversubscription-ratio,
    --state-dir, --supported-features, --v, --vmodule, --write-jitter, -v]
  pumice config: []
  pumice config check: [--at, --node-label]
  pumice doctor: [$KUBE_NODE_NAME, $KUBE_POD_NAME, $KUBE_POD_NAMESPACE, --dry-run, --extend-resource-cpu-name,
    --extend-resource-memory-name, --healthz-address, --healthz-port, --include-system-usage, --json,
    --kube-cgroup-root, --kube-node-name, --kube-pod-name, --kube-pod-namespace, --kubeconfig, --logging-format,
    --logtostderr, --max-evictions-per-minute, --oversubscription-policy, --oversubscription-ratio,
    --state-dir, --supported-features, --v, --vmodule, --write-jitter, -v]
  pumice simulate: [--bounds, --ca-file, --chart, --config, --cores, --cpu-column, --cpu-unit, --date-order,
    --job-length, --job-memory-percent, --job-percent, --json, --memory-column, --memory-query, --memory-unit,
    --node, --node-label, --oversubscription-policy, --oversubscription-ratio, --query, --sample,
    --series, --span, --step, --time-column, --time-zone, --token-file]
  pumice status: [--all, --healthz-address, --healthz-port, --json, --state-dir, --watch, -w]
  pumice uninstall: [--kubeconfig, --namespace, --selector, --timeout]
  pumice-extender: [$KUBECONFIG, $KUBE_CONFIG, $POD_NAME, $POD_NAMESPACE, --address, --agent-port,
    --balancedResource, --cacert, --cert, --config, --enableAllowlist, --enableDenylist, --extend-resource-cpu-name,
    --extend-resource-memory-name, --fallback-metric-provider, --gpu-claims-namespace, --gpu-port,
    --health-port, --key, --kubeconfig, --leader-elect, --leader-elect-namespace, --logging-format,
    --logtostderr, --max-metric-age, --metric-provider, --metric-provider-address, --metric-provider-ca-file,
    --metric-provider-insecure-skip-verify, --metric-provider-token-file, --metrics-interval, --metrics-lag,
    --metrics-window, --pod-name, --port, --port-tls, --prometheus-cpu-query, --prometheus-memory-query,
    --prometheus-node-label, --strategy, --syncPeriod, --telemetry-port, --telemetry-prometheus-address,
    --telemetry-prometheus-query, --telemetry-source, --tolerance-cpu-rate, --tolerance-memory-rate,
    --v, --vmodule, --watcher-address, --watcher-port, -v]
configuration:
  nodeLabelConfig: {nodeColocationEnable: true, nodeOverSubscriptionEnable: false} # Only accepted.
  modeConfig: {dryRun: true, pause: true}
  cpuQosConfig: {enable: false, useCpuIdle: true, highPriorityWeightPercent: 101}
  cpuBurstConfig: {enable: false}
  memoryQosConfig: {enable: false, reservePercent: 6}
  memoryQosV2Config: {enable: true}
  diskQosConfig: {enable: false, weight: 2, readBytesPerSecond: 1, writeBytesPerSecond: 1, readIops: 1,
    writeIops: 1}
  networkQosConfig: {enable: false, onlineBandwidthWatermarkPercent: 81, offlineLowBandwidthPercent: 11,
    offlineHighBandwidthPercent: 41, qosCheckInterval: 10000001, useLinkSpeed: true}
  overSubscriptionConfig: {enable: false, overSubscriptionTypes: cpu, sampleInterval: 11, policy: peak}
  evictingConfig: {evictingCPUHighWatermark: 81, evictingMemoryHighWatermark: 61, evictingCPULowWatermark: 31,
    evictingMemoryLowWatermark: 31, monitorInterval: 11, highUsageCountLimit: 7, maxGracePeriodSeconds: 31,
    emergencyGracePeriodSeconds: 3, taintHoldSeconds: 601}
  cpuThrottlingConfig: {enable: true, cpuThrottlingThreshold: 81, cpuJitterLimitPercent: 2, cpuRecoverLimitPercent: 11,
    minPodMillicores: 21, onlineStallPercent: 6}
entry:
  selector:
    matchLabels: {pool: a}
    matchExpressions:
    - key: zone
      operator: In
      values: [b]
  schedule: {timeZone: UTC, start: '11:00', end: '13:00', days: Mon-Fri}
  modeConfig: {pause: true}
agent routes: [GET /healthz, GET /load, GET /metrics, GET /status]
agent series:
  pumice_batch_cpu_budget_cores: {}
  pumice_batch_offer_ratio:
    resource: [cpu, memory]
  pumice_batch_pods: {}
  pumice_batch_requested_ratio:
    resource: [cpu, memory]
  pumice_build_info:
    version: []
  pumice_config_valid: {}
  pumice_high_usage_checks:
    resource: [cpu, memory]
  pumice_memory_available_bytes: {}
  pumice_memory_clamped_pods: {}
  pumice_mode:
    mode: [active, dry-run, paused]
  pumice_network_cap_bytes_per_second:
    direction: [egress, ingress]
  pumice_network_pods:
    state: [shaped, skipped]
  pumice_node_tainted: {}
  pumice_online_usage_ratio:
    resource: [cpu, memory]
  pumice_predicted_peak_ratio:
    resource: [cpu, memory]
  pumice_read_failures_total:
    source: [cgroups, cpu, memory, pod]
  pumice_tick_duration_seconds: {}
  pumice_usage_ratio:
    resource: [cpu, memory]
  pumice_watch_up:
    kind: [] # The test fills the watches by hand.
  pumice_watermark_ratio:
    resource: [cpu, memory]
    level: [high, low]
  pumice_writes_total:
    target: [cgroup, eviction, network, node]
    result: [deferred, done, dry_run, failed]
  volcano_agent_oversubscription_resource_quantity:
    node: []
    resource: [cpu, memory]
event reasons: [BatchLimitsNotEnforced, CPUBurstUnavailable, CgroupWriteFailed, CleaningUp, ColocationConfigParseFailed,
  ConfigApplyFailed, ConfigApplySuccess, Evicted, InvalidAnnotation, LedgerNotSaved, MemoryHighLifted,
  MemoryQoSUnavailable, MemoryShort, NetworkQoSSkipped, NetworkQoSUnavailable, NoExclusiveCores, ReadingFailed,
  SuspiciousBatchResource]
extender routes:
  8080: [GET /healthz, GET /metrics, GET /readyz, GET /watcher, GET /watcher/health, POST /dysched/extender/filter,
    POST /dysched/extender/prioritize]
  9001: [POST /scheduler/filter, POST /scheduler/prioritize]
  9002: [POST /scheduler/bind, POST /scheduler/filter, POST /scheduler/prioritize]
extender series:
  pumice_extender_active: {}
  pumice_extender_filtered_nodes_total:
    extender: [gpu, telemetry]
    cause: [cards, dontschedule]
  pumice_extender_gpu_binds_total:
    result: [done, failed]
  pumice_extender_gpu_nodes: {}
  pumice_extender_gpu_pods: {}
  pumice_extender_nodes: {}
  pumice_extender_nodes_without_metrics:
    resource: [cpu, memory]
  pumice_extender_oldest_reading_age_seconds: {}
  pumice_extender_placements_in_flight: {}
  pumice_extender_pods: {}
  pumice_extender_request_duration_seconds:
    extender: [gpu, load, telemetry]
    verb: [bind, filter, prioritize]
  pumice_extender_requests_total:
    extender: [gpu, load, telemetry]
    verb: [bind, filter, prioritize]
    code: ['200']
  pumice_extender_source_problems: {}
  pumice_extender_source_up: {}
  pumice_extender_telemetry_metrics:
    state: [exists, missing, unreadable]
  pumice_extender_telemetry_policies:
    compliance: [Invalid, MetricsMissing, Ok]
  pumice_extender_telemetry_unjudged_pods_total:
    cause: [invalid_policy, no_label, not_ready, unknown_policy]
  pumice_extender_telemetry_watch_up: {}
  pumice_extender_telemetry_writes_total:
    kind: [labels, status]
    result: [done, failed, overtaken]
  pumice_extender_watch_up:
    kind: [Node, Pod]
alerts: [PumiceTaintStuck, PumiceAgentMissing, PumiceAgentsNotScheduled, PumiceAgentDown, PumiceConfigInvalid,
  PumiceWatchDown, PumiceWritesFailing, PumiceEvictionsRefused, PumiceReadingsFailing, PumiceEvictionRateHigh,
  PumiceLeftPaused]
