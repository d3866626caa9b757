"""Feeds mutations of good input to the parsers that we wrote."""
