apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - checkpoints.yaml
  - job.yaml
  - lease.yaml
  - network-policy.yaml
  - service.yaml
components:
  - ../../components/pod
labels:
  - includeSelectors: true
    pairs:
      app.kubernetes.io/name: ringleader
      app.kubernetes.io/component: training
