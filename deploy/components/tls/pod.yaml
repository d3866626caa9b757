apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: any
spec:
  template:
    spec:
      containers:
        - name: ringleader
          env:
            - {name: RINGLEADER_TLS_CA, value: /etc/ringleader/tls/ca.crt}
            - {name: RINGLEADER_TLS_CERT, value: /etc/ringleader/tls/tls.crt}
            - {name: RINGLEADER_TLS_KEY, value: /etc/ringleader/tls/tls.key}
            # One name for every pod, so that the certificate does not depend on their number.
            - {name: RINGLEADER_TLS_NAME, value: ringleader}
          volumeMounts:
            # The whole folder, since kubelet does not renew a file mounted with subPath.
            - {name: tls, mountPath: /etc/ringleader/tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: ringleader-tls, defaultMode: 0440}
