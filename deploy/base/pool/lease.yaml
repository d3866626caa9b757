# The Lease is made here because the right to create one cannot be limited to a name.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: ringleader
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ringleader
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ringleader
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [ringleader]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ringleader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ringleader}
subjects:
  - {kind: ServiceAccount, name: ringleader}
