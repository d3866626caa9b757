"""Groups, the algorithms that they run, and the transports under those."""
