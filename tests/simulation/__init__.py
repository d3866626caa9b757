"""A whole cluster's state machines on one thread, under faults that follow from a seed."""
