# What every pod has: the token, and the settings of the restricted Pod Security level.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: pod.yaml
    target: {kind: StatefulSet|Job}
