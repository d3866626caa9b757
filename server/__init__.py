"""The worker: mounts the gRPC services, and holds each client's connection."""
