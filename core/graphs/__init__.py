"""Graphs of ops: their form, their formats, their checks, and the passes that improve them."""
