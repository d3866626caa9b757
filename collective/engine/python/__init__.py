"""The lanes in Python. They serve installs without a compiler, and tests compare the C with them.

`lanes.py` documents their public methods.
"""
