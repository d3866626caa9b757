apiVersion: batch/v1
kind: Job
metadata:
  name: ringleader-training
spec:
  completionMode: Indexed
  # An overlay sets these two and WORLD_SIZE together. Raising the two adds pods to a running Job.
  completions: 2
  parallelism: 2
  # A rank succeeds only when the training is done. A pod that comes after that would wait in
  # `init` for ranks that have gone, so the first to succeed ends the Job.
  successPolicy:
    rules: [{succeededCount: 1}]
  # Two pods must not share one rank's name.
  podReplacementPolicy: Failed
  # Kubernetes waits 10 s before it replaces a pod, and twice as long each time, up to 600 s, even
  # for a failure that it ignores. These make it count each rank apart, and --timeout outlasts it.
  backoffLimitPerIndex: 6
  maxFailedIndexes: 0
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
      # SIGTERM. `kubectl delete pod` sets no condition.
      - action: Ignore
        onExitCodes: {containerName: ringleader, operator: In, values: [143]}
      # The volume cannot be written, and another try would not help.
      - action: FailJob
        onExitCodes: {containerName: ringleader, operator: In, values: [73]}
  template:
    spec:
      subdomain: ringleader-training
      serviceAccountName: ringleader-training
      restartPolicy: Never
      # Otherwise the script is process 1, which ignores SIGTERM.
      shareProcessNamespace: true
      containers:
        - name: ringleader
          image: ringleader
          command:
            - sh
            - -c
            - |
              # Most drivers ignore fsGroup on a ReadWriteMany volume. Find out before any training.
              folder=/checkpoints/training
              if [ -d /checkpoints ] && ! { mkdir -p $folder && [ -w $folder ]; }; then
                echo "This pod's user cannot write to $folder, since the volume's driver ignores" \
                  "fsGroup. Apply deploy/volume-owner once: see docs/kubernetes.md." >&2
                exit 73
              fi
              # A pod that was added is not in RINGLEADER_CLUSTER, so it joins through the Service.
              if [ $JOB_COMPLETION_INDEX -ge $WORLD_SIZE ]; then
                export RINGLEADER_JOIN=ringleader-training:2222
              fi
              exec "$@"
            - sh
            - python
            - examples/elastic_training.py
          args:
            - --kill-leader-at=-1
            - --steps=6000
            - --checkpoint=/checkpoints/training
            - --timeout=1200
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - {name: WORLD_SIZE, value: "2"}
            - name: RINGLEADER_CLUSTER
              value: ringleader-training-{index}.ringleader-training:2222
            - {name: RINGLEADER_LEASE, value: ringleader-training}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {cpu: "1", memory: 512Mi}
          volumeMounts:
            - {name: checkpoints, mountPath: /checkpoints}
      volumes:
        - name: checkpoints
          persistentVolumeClaim: {claimName: ringleader-checkpoints}
