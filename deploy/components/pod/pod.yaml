apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: any
spec:
  template:
    spec:
      # A Service named ringleader-metrics would otherwise set RINGLEADER_METRICS_PORT.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: ringleader
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          env:
            - {name: RINGLEADER_TOKEN_FILE, value: /etc/ringleader/token/token}
          volumeMounts:
            - {name: token, mountPath: /etc/ringleader/token, readOnly: true}
      volumes:
        # The operator makes this Secret. No pod starts without it.
        - name: token
          secret:
            secretName: ringleader-token
            items: [{key: token, path: token}]
            defaultMode: 0440
