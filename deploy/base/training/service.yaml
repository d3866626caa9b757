apiVersion: v1
kind: Service
metadata:
  name: ringleader-training
spec:
  clusterIP: None
  # Ranks look each other up as soon as they start.
  publishNotReadyAddresses: true
  ports:
    - {name: grpc, port: 2222}
