"""ringleader measured beside Gloo and Open MPI. `make bench` runs it."""
