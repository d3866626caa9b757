# The image that every overlay runs. Put your own here.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
images:
  - name: ringleader
    newName: localhost/ringleader
    newTag: dev
