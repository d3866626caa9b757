"""The life of an op once it has a real device: from its executor's queue to its end.

An `Executor` is the public face of a `Scheduler`, which keeps its rules. That hands each
`Operation` to a stream, which runs it here (`LocalStream`) or sends it down a `Connection` to a
worker (`RemoteStream`).
"""
