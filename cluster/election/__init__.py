"""Who leads: decided by a vote, by a Kubernetes Lease, or by the launcher."""
