"""Traced functions.

`tracing` runs a Python function once, with `dispatch` sending its ops to a graph. It lies beneath
custom devices and tapes, so the graph has only plain ops on real devices. `partition` cuts that
into a part for each task, and an `Executable` sends each part once and calls it with one op.
`replay` instead feeds a graph's nodes back through `dispatch`, for a tape or another trace to see.
"""
