"""Finds what a traced function read from outside, and tells when that has changed."""
