apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  template:
    spec:
      restartPolicy: Never
      nodeSelector: {team: ml}
      tolerations:
        - {key: sku, operator: Exists}
        - {key: kubernetes.azure.com/scalesetpriority, operator: Exists}
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
          resources: {limits: {nvidia.com/gpu: 1}}
