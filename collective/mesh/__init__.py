"""A rank's links to the rest of its group, and the root cause of a failure."""
