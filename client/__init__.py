"""The eager client: contexts, tensors and the array namespace.

Every op goes through `dispatch`, which places it (`devices`) and shows it to tapes (`gradients`).
Unless a custom device or a trace (`functions`) takes it, `eager` submits it (`execution`).
"""
