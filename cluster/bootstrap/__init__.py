"""Finds a process's cluster from what its launcher gives it."""
