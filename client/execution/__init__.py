"""Executors, their queues of ops, and the connections that carry those to workers."""
