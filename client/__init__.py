"""The eager client: contexts, executors, tensors and the array namespace.

Every op goes through `dispatch`, which places it and shows it to tapes. On a real device, `eager`
hands it to a `Scheduler`, which keeps an executor's rules, and so to a stream, which runs it here
(`LocalStream`) or sends it to a worker (`RemoteStream`).
"""
