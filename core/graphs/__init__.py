"""Graphs of ops: their structure, formats and checks, and the passes that optimise them."""
