# Written by `make manifests` from manifests/chart. Change the chart, not this file.
apiVersion: v1
kind: ConfigMap
metadata:
  name: volcano-agent-configuration
  namespace: volcano-system
data:
  colocation-config: |
    {
      "globalConfig": {},
      "nodesConfig": []
    }
