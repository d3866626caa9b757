apiVersion: batch/v1
kind: Job
metadata:
  name: ringleader-client
spec:
  backoffLimit: 2
  template:
    metadata:
      labels:
        ringleader/client: "true"  # The pool's NetworkPolicy lets these in.
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      # Otherwise the script is process 1, which ignores SIGTERM.
      shareProcessNamespace: true
      containers:
        - name: ringleader
          image: ringleader
          command: [python, /script/main.py]
          env:
            # Any worker tells a client about the rest.
            - {name: RINGLEADER_CLUSTER, value: "ringleader-0.ringleader:2222"}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {cpu: "1", memory: 512Mi}
          volumeMounts:
            - {name: script, mountPath: /script, readOnly: true}
      volumes:
        - name: script
          configMap: {name: ringleader-client}
