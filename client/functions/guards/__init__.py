"""Finds what a traced function read from outside, and tells when that has changed.

Python reports no reads, but it does report calls. So `watching` sees each frame start, `bytecode`
lists the paths that its code may read, and `frames` follows them from its variables. `reads` keeps
a `snapshot` of each step. `checks` then takes the steps that can be reached from outside, and does
them again before each call. In doubt, more is noted: that may cost a trace, but not a right result.
"""
