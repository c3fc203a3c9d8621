# An ordinary Job. In a namespace with the label pumice.io/batch=prefer it runs on batch resources:
#   kubectl create namespace reports
#   kubectl label namespace reports pumice.io/batch=prefer
#   kubectl -n reports apply -f job.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: report
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: docker.io/library/busybox:1.37
          command: [sh, -c, "seq 10000000 | sha256sum"]
          resources:
            requests: {cpu: 500m, memory: 128Mi}
            limits: {memory: 128Mi}
