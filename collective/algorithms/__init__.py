"""Collective algorithms, written without I/O and without lengths. `choice.py` picks among them.

An algorithm is a generator of the instructions of `engine/schedule.py`. It runs once for each kind
of call, and the schedule that it yields then serves arrays of any size over any transport. In a
reduction, the *terms* are the inputs, and `wide` says that partial results are kept as float32.
"""
