# Lets teams queue for batch capacity through Kueue, and share it.
# Label a Job kueue.x-k8s.io/queue-name=batch. Its namespace needs no label of Pumice's.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: pumice
spec:
  # Pumice converts the pods that have this.
  tolerations:
    - {key: pumice.io/batch, operator: Equal, value: prefer, effect: NoSchedule}
---
# Pumice keeps this Cohort's quota at what all nodes offer.
apiVersion: kueue.x-k8s.io/v1beta2
kind: Cohort
metadata:
  name: pumice
---
# One of these for each team. It has no quota of its own, and borrows the Cohort's.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: reports
spec:
  cohortName: pumice
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: reports}
  resourceGroups:
    - coveredResources: [cpu, memory]
      flavors:
        - name: pumice
          resources:
            - {name: cpu, nominalQuota: 0, borrowingLimit: 64}
            - {name: memory, nominalQuota: 0}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: batch
  namespace: reports
spec:
  clusterQueue: reports
