"""Collective algorithms, written without I/O.

An algorithm is a generator of `Step`s. Whatever drives it moves the bytes of each step, over any
mix of transports or inside a test's memory, and then resumes it.
"""
