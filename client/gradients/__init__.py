"""Gradients: `recording` is what a tape remembers, and `backward` walks that in reverse.

The rules themselves stand beside their ops, in the op table.
"""
