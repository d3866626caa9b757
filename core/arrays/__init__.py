"""Turns users' values and other libraries' arrays into NumPy arrays."""
