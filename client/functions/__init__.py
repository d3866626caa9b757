"""Traced functions: from Python code to a graph, and from a graph to one op on each task."""
