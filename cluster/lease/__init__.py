"""Election through a Kubernetes Lease, which needs no majority of the tasks."""
