# The Lease is made here because the right to create one cannot be limited to a name.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: ringleader-training
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ringleader-training
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ringleader-training
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [ringleader-training]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ringleader-training
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ringleader-training}
subjects:
  - {kind: ServiceAccount, name: ringleader-training}
