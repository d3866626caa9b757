apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - job.yaml
components:
  - ../../components/pod
labels:
  - includeSelectors: true
    pairs:
      app.kubernetes.io/name: ringleader
      app.kubernetes.io/component: client
configMapGenerator:
  - name: ringleader-client
    files: [main.py]
