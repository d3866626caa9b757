"""The ways to start tasks: a local cluster, a worker process, a program's ranks, and `init`."""
