apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: ringleader-checkpoints
spec:
  # Whichever rank comes first saves, and every rank restores.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
