# Does once what fsGroup would, for a volume whose driver ignores it. It runs as root, which the
# `baseline` Pod Security level allows and `restricted` does not.
apiVersion: batch/v1
kind: Job
metadata:
  name: ringleader-volume-owner
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsUser: 0
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: ringleader
          image: ringleader
          command:
            - sh
            - -c
            - mkdir -p /checkpoints/training && chown -hR 65532:65532 /checkpoints/training
              && chgrp 65532 /checkpoints && chmod g+rx /checkpoints
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN, DAC_OVERRIDE, FOWNER]}
          volumeMounts:
            - {name: checkpoints, mountPath: /checkpoints}
      volumes:
        - name: checkpoints
          persistentVolumeClaim: {claimName: ringleader-checkpoints}
