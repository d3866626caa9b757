apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ringleader-training
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: training}
  policyTypes: [Ingress]
  ingress:
    # Every TCP port, since the system picks the data plane's.
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: ringleader, app.kubernetes.io/component: training}
      ports: [{protocol: TCP}]
