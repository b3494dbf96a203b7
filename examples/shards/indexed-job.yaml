# An indexed Job that splits a search over four pods. Its image holds towtank, a shell, and the search's files in /search.
#
#   kubectl apply -f indexed-job.yaml
#   kubectl wait --for=condition=Complete job/search --timeout=2h
#   kubectl logs --selector job-name=search --tail=-1 > shards.log
#   towtank search search.yaml --merge shards.log
apiVersion: batch/v1
kind: Job
metadata: {name: search}
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: shard
          image: registry.example.com/towtank-search
          workingDir: /search
          command: [sh, -c, 'towtank search search.yaml --jobs 4 --shard "$((JOB_COMPLETION_INDEX + 1))/4"']
          resources:
            requests: {cpu: 4, memory: 2Gi}
