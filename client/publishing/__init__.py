"""Tensors and variables that outlive their client, and that other clients find by name."""
