apiVersion: v1
kind: Service
metadata:
  name: ringleader
spec:
  clusterIP: None
  # A worker must keep its name while it starts, drains or is too busy for a probe.
  publishNotReadyAddresses: true
  ports:
    - {name: grpc, port: 2222}
    - {name: metrics, port: 9090}
