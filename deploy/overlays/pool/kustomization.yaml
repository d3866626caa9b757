apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base/pool
components:
  - ../../components/image
replicas:
  - name: ringleader
    count: 3  # The number of workers.
replacements:
  - source: {kind: StatefulSet, name: ringleader, fieldPath: spec.replicas}
    targets:
      - select: {kind: StatefulSet, name: ringleader}
        fieldPaths:
          - spec.template.spec.containers.[name=ringleader].env.[name=WORLD_SIZE].value
