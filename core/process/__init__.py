"""This process: its limits, threads, locks, signals and exit status."""
