"""Devices: their names, which one an op goes to, and those that intercept their ops."""
