# Has your own kube-scheduler ask the telemetry and GPU extenders. This is a file for its --config.
# Keep the entries that you use. scheduler-config.yaml has the one for load, and notes on addresses.
#
#   helm upgrade pumice manifests/chart -n volcano-system --reuse-values \
#     --set extender.enabled=true,extender.telemetry.enabled=true,extender.gpu.enabled=true \
#     --set extender.tls.secretName=SERVER,extender.tls.clientCaSecretName=CA
#   kube-scheduler --config=scheduler-config-intel.yaml
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf
extenders:
  - urlPrefix: https://pumice-extender.volcano-system.svc:9001/scheduler
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt # Nobody is preempted on a node that the policy rules out.
    weight: 1
    nodeCacheCapable: true
    ignorable: true
    httpTimeout: 5s
    managedResources:
      - {name: telemetry/scheduling, ignoredByScheduler: true} # No node has it.
    enableHTTPS: true
    tlsConfig: &tls
      caFile: /etc/kubernetes/pumice/ca.crt
      serverName: pumice-extender.volcano-system.svc
      certFile: /etc/kubernetes/pumice/tls.crt
      keyFile: /etc/kubernetes/pumice/tls.key
  - urlPrefix: https://pumice-extender.volcano-system.svc:9002/scheduler
    filterVerb: filter
    prioritizeVerb: prioritize # Favours nodes where the pod would get the preferred card.
    preemptVerb: preempt # Nobody is preempted unless that frees a card.
    bindVerb: bind
    weight: 1
    nodeCacheCapable: true
    ignorable: false # Or a failed bind would place the pod with no card.
    httpTimeout: 5s # At least 5s: bind gives up after 4s.
    managedResources:
      - {name: gpu.intel.com/i915, ignoredByScheduler: false}
      - {name: gpu.intel.com/xe, ignoredByScheduler: false}
    enableHTTPS: true
    tlsConfig: *tls
