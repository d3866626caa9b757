"""NumPy's views and writes, on top of values that never change.

A `Base` holds a tensor's present value. A `View` is a base and the `Step`s that lead from that
value to its own. Writing through a view gives the base a new value, by the inverse steps, and each
view is derived again when it is next read. Ops and tapes hold values, so no write can reach them.
"""
