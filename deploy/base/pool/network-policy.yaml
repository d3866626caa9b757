apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ringleader
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: worker}
  policyTypes: [Ingress]
  ingress:
    # Every TCP port, since the system picks the data plane's.
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: ringleader, app.kubernetes.io/component: worker}
        - podSelector:
            # With matchLabels, Kustomize would add the workers' own labels to this.
            matchExpressions: [{key: ringleader/client, operator: In, values: ["true"]}]
      ports: [{protocol: TCP}]
    - from:
        - namespaceSelector:
            matchLabels: {ringleader/metrics: "true"}
      ports: [{protocol: TCP, port: metrics}]
