"""The eager client: contexts, executors, tensors and the array namespace.

An op goes from `dispatch`, which places it, through a `Scheduler`, which keeps an executor's
rules, to a stream, which runs it here (`LocalStream`) or sends it to a worker (`RemoteStream`).
"""
