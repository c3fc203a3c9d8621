# A plain Prometheus rule file. It expects the agents under job="pumice", with a `node` label.
# The kube_* series come from kube-state-metrics.
groups:
  - name: pumice
    rules:
      - alert: PumiceTaintStuck
        # The second series is still there when the agent is not.
        expr: |
          max by (node) (
            pumice_node_tainted == 1
            or kube_node_spec_taint{key="volcano.sh/offline-job-evicting"}
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has had the eviction taint for 30 minutes"
          description: No new pod is scheduled there unless it tolerates the taint. `pumice status` says what would lift it. Look for evicted pods that keep returning, and give them both batch resources. If the node has no agent, run manifests/examples/cleanup-job.yaml.

      - alert: PumiceAgentMissing
        # Node labels need an allowlist, and resources under kubernetes.io/ are never exposed.
        expr: |
          group by (node) (
            kube_node_labels{label_volcano_sh_colocation=~"1|t|T|true|True|TRUE"}
            or kube_node_labels{label_volcano_sh_oversubscription=~"1|t|T|true|True|TRUE"}
            or kube_node_labels{label_pumice_io_managed!=""}
            or kube_node_status_allocatable{resource=~".+_batch_(cpu|memory)"} > 0
          )
          unless on (node) up{job="pumice"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is set up for colocation but has no agent"
          description: Nothing there limits or evicts batch pods. Look for a taint that the DaemonSet does not tolerate. If this fires for every node, check that the scrape has job="pumice" and a node label.

      - alert: PumiceAgentsNotScheduled
        expr: |
          max by (namespace) (kube_daemonset_status_desired_number_scheduled{daemonset="pumice"})
          - max by (namespace) (kube_daemonset_status_current_number_scheduled{daemonset="pumice"})
          > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} labelled nodes have no agent pod"
          description: The events of the DaemonSet {{ $labels.namespace }}/pumice say why its pods are not created.

      - alert: PumiceAgentDown
        expr: max by (node) (up{job="pumice"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} does not answer
          description: Its pod exists, but cannot be scraped. Read the pod's events and its previous log. If it is Ready, open port 3300 of the node to Prometheus.

      - alert: PumiceConfigInvalid
        # One alert for the cluster: every agent reads the same ConfigMap.
        expr: count(pumice_config_valid == 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} agents refuse the ConfigMap volcano-agent-configuration"
          description: They keep their last good configuration, or only observe if they have none. `pumice config check` names the fault.

      - alert: PumiceWatchDown
        expr: max by (node, kind) (pumice_watch_up) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} cannot watch {{ $labels.kind }}
          description: It does not see changes. Its log has the API server's answer.

      - alert: PumiceWritesFailing
        expr: sum by (node, target) (rate(pumice_writes_total{result="failed", target!="eviction"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Changes to the {{ $labels.target }} keep failing on {{ $labels.node }}
          description: A limit, cap, offer or taint is not as it should be. The agent's log names the write and the error.

      - alert: PumiceEvictionsRefused
        expr: sum by (node) (rate(pumice_writes_total{result="failed", target="eviction"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Evictions keep being refused on {{ $labels.node }}
          description: Batch pods that should leave are staying. Look for a disruption budget that covers them.

      - alert: PumiceReadingsFailing
        expr: sum by (node, source) (rate(pumice_read_failures_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} keeps failing to read {{ $labels.source }}
          description: It makes no decision that needs this reading. The node's ReadingFailed event names the file.

      - alert: PumiceEvictionRateHigh
        expr: sum by (node) (increase(pumice_writes_total{result="done", target="eviction"}[1h])) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.node }} evicted {{ $value | printf "%.0f" }} batch pods in an hour'
          description: Batch work is being lost. `pumice why node/{{ $labels.node }}` gives the causes. Under fill, lower memoryCeilingPercent. Under extend, lower oversubscriptionRatio. Under peak, lower the high watermark.

      - alert: PumiceBatchHurtsService
        # Taking cores ends such a wait within seconds, so here that is off, failing or too slow.
        expr: |
          avg_over_time(
            (sum by (node) (pumice_online_pods_waiting{cause=~"batch|unchecked"}) > bool 0)[10m:1m]
          ) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A service on {{ $labels.node }} keeps waiting for a CPU beside batch work
          description: "`pumice status` names the pod, and says which cores are taken from batch work. Check that backOff is on, and give the service a larger CPU request."

      - alert: PumiceNotOffering
        expr: |
          max by (node, resource) (volcano_agent_oversubscription_resource_quantity) == 0
          and on (node, resource) pumice_offer_enabled == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has offered no batch {{ $labels.resource }} for an hour"
          description: No new batch pod can run there. `pumice why node/{{ $labels.node }}` gives the reason.

      - alert: PumiceBatchPodWaiting
        expr: max by (mode) (pumice_admission_longest_wait_seconds) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A converted pod has waited for batch capacity for over 30 minutes
          description: "`kubectl get pods -A -l pumice.io/converted --field-selector spec.nodeName=` lists such pods, and `pumice why` says when an offer is expected."

      - alert: PumiceLeftPaused
        expr: max by (node) (pumice_mode{mode="paused"}) == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} has been paused for 2 hours
          description: Batch pods there are not throttled, and are evicted only when memory runs short. Remove the annotation pumice.io/pause, or modeConfig.pause.

      - alert: PumiceEvictionOff
        # A pause and a dry run are asked for. These modes are not.
        expr: max by (node, mode) (pumice_mode{mode=~"cleaning-up|observing|node-missing"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} is in the mode {{ $labels.mode }}
          description: Batch pods there are evicted only when memory runs short. `pumice doctor` names the cause, such as an uninstall that a batch pod holds up.
