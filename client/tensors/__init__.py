"""Tensor, Variable and RaggedTensor: the objects that users hold, on top of immutable values."""
