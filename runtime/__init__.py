"""Runs ops on one process's devices, for a worker and for a client alike."""
