# TLS from the Secret ringleader-tls, which has ca.crt, tls.crt and tls.key.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: pod.yaml
    target: {kind: StatefulSet|Job, labelSelector: app.kubernetes.io/name=ringleader}
