"""Custom devices, which intercept their ops and hand them on to real devices."""
