"""Random tensors, generated on their device.

`seed` is an integer, several, or an integer tensor, such as a step count. One seed gives the same
numbers on every device that has the same NumPy release. None takes a new seed at each call.
"""

from typing import Any

import numpy as np

from ringleader.client.array.arguments import dtype_or
from ringleader.client.dispatch import placement
from ringleader.client.tensors.operands import holds_tensors
from ringleader.client.tensors.tensor import Tensor, apply, tensor_of
from ringleader.core.arguments import integer
from ringleader.core.arguments import integers as read_integers
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.ops import OpDef
from ringleader.core.ops import random as ops


def _draw(op: OpDef, shape: Any, seed: Any, device: Any, **attributes: Any) -> Tensor:
    if seed is None:
        device = placement.place([], device)
        seed = apply(ops.fresh_seed, device=device)
    elif isinstance(seed, Tensor) or holds_tensors(seed):
        seed = tensor_of(seed)
    else:
        words = read_integers(seed, "seed")
        if not all(-(2**63) <= word < 2**64 for word in words):
            raise InvalidArgumentError("each number of a seed must fit in 64 bits")
        # A sharded device would split a vector of one, and then have to join it again.
        seed = np.array([word % 2**64 for word in words], np.uint64).squeeze()
    shape = read_integers(shape, "shape")
    return apply(op, seed, shape=shape, block=ops.BLOCK, device=device, **attributes)


def uniform(shape: Any = (), *, seed: Any = None, dtype: Any = None, device: Any = None) -> Tensor:
    """Draw evenly from 0 up to but not including 1."""
    return _draw(ops.uniform, shape, seed, device, dtype=dtype_or(dtype))


def normal(shape: Any = (), *, seed: Any = None, dtype: Any = None, device: Any = None) -> Tensor:
    """Draw from the normal distribution with mean 0 and variance 1."""
    return _draw(ops.normal, shape, seed, device, dtype=dtype_or(dtype))


def integers(
    low: int, high: int, shape: Any = (), *, seed: Any = None, dtype: Any = None, device: Any = None
) -> Tensor:
    """Draw evenly from `low` up to but not including `high`."""
    bounds = {"low": integer(low, "low"), "high": integer(high, "high")}
    return _draw(ops.integers, shape, seed, device, dtype=dtype_or(dtype, np.int64), **bounds)


def permutation(n: int, *, seed: Any = None, device: Any = None) -> Tensor:
    """Return the numbers below `n` in a random order."""
    return _draw(ops.permutation, integer(n, "n"), seed, device, dtype=np.dtype(np.int64))
