apiVersion: batch/v1
kind: Job
metadata:
  name: ringleader-training
spec:
  completionMode: Indexed
  # An overlay sets these two and WORLD_SIZE together.
  completions: 2
  parallelism: 2
  # A rank ends only when the training does. A replacement that comes after that would wait in
  # `init` for ranks that have gone, so the first to succeed ends the Job.
  successPolicy:
    rules: [{succeededCount: 1}]
  # Two pods must not share one rank's name.
  podReplacementPolicy: Failed
  backoffLimit: 6
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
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
          command: [python, examples/elastic_training.py]
          args: [--kill-leader-at=-1, --steps=6000, --checkpoint=/checkpoints/training]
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
