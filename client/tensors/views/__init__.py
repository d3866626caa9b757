"""NumPy's views and writes, on top of values that never change."""
