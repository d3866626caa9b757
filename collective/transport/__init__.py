"""Byte streams between processes, over shared memory, TCP or gRPC."""
