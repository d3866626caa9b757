"""The lanes in Python. They serve installs without a compiler, and are the oracle for the C."""
