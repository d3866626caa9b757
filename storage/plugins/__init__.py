"""Calls fsspec's plugins, and works around those that hide or misreport failures."""
