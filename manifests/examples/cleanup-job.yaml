# Undoes Pumice's changes on one node whose agent is gone. It needs the agent's ServiceAccount and
# roles (base/rbac.yaml). Set nodeName, and match the image, flags and paths to the DaemonSet's.
#
#   kubectl create -f cleanup-job.yaml
#   kubectl -n volcano-system logs -f job/pumice-cleanup
#   kubectl delete -f cleanup-job.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: pumice-cleanup
  namespace: volcano-system
spec:
  backoffLimit: 0
  template:
    spec:
      nodeName: NODE
      serviceAccountName: pumice
      restartPolicy: Never
      hostNetwork: true
      hostPID: true
      containers:
        - name: cleanup
          image: pumice:0.2.0
          args: [cleanup]
          env:
            - name: KUBE_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN, DAC_OVERRIDE, KILL, SYS_NICE] # With shapeInsidePods: SYS_ADMIN, SYS_PTRACE
            # seLinuxOptions: {type: spc_t} # Where the agent has it, as on OpenShift.
          volumeMounts:
            - {name: cgroup, mountPath: /host/sys/fs/cgroup}
            - {name: state, mountPath: /var/lib/pumice}
            # - {name: debugfs, mountPath: /host/sys/kernel/debug} # With tuneHostScheduler.
      volumes:
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: state
          hostPath: {path: /var/lib/pumice, type: DirectoryOrCreate}
        # - name: debugfs
        #   hostPath: {path: /sys/kernel/debug, type: Directory}
