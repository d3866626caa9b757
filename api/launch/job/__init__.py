"""`ringleader run`. `launcher` decides what a failure means, and `ranks` owns the processes."""
