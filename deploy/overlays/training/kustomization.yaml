apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base/training
components:
  - ../../components/image
patches:
  - target: {kind: Job, name: ringleader-training}
    patch: |
      - op: replace
        path: /spec/completions
        value: 3  # The number of workers.
replacements:
  - source: {kind: Job, name: ringleader-training, fieldPath: spec.completions}
    targets:
      - select: {kind: Job, name: ringleader-training}
        fieldPaths:
          - spec.parallelism
          - spec.template.spec.containers.[name=ringleader].env.[name=WORLD_SIZE].value
