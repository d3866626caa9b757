"""Random tensors, generated on their device from a seed."""

from ringleader.client.array.random import integers, normal, permutation, uniform

__all__ = ["integers", "normal", "permutation", "uniform"]
