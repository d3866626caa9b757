"""Functions that count elements into bins, with NumPy's signatures."""

from typing import Any, NamedTuple

import numpy as np

from ringleader.client.array import statistics
from ringleader.client.array.elementwise import where
from ringleader.client.array.manipulation import reshape, stack
from ringleader.client.array.promotion import astype
from ringleader.client.array.searching import searchsorted
from ringleader.client.dispatch import placement
from ringleader.client.tensors.tensor import Tensor, apply, known_shape, tensor_of
from ringleader.core.arguments import integer
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError, translate
from ringleader.core.ops import histograms as ops
from ringleader.core.ops import rules


class Histogram(NamedTuple):
    """What each bin holds, and the bins' edges, of which there is one more."""

    hist: Tensor
    bin_edges: Tensor


def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Tensor:
    """Count how often each integer from 0 up occurs, or add up its `weights`."""
    x = tensor_of(x)
    inputs = [astype(x, np.uint8) if x.dtype.kind == "b" else x]
    inputs += [] if weights is None else [weights]
    return apply(ops.bincount, *inputs, minlength=integer(minlength, "minlength"))


def histogram(
    x: Any, /, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> Histogram:
    """Count the elements in each bin, or add up their `weights`.

    `bins` is the edges, or a number of equal bins in `range`, which by default spans the elements.
    A bin holds its left edge, and the last one its right edge too.
    """
    x, weights = tensor_of(x), None if weights is None else tensor_of(weights)
    if x.dtype.kind == "c":
        raise InvalidTypeError("a histogram needs real numbers")
    if weights is not None and rules.agree(x._value.spec.shape, weights._value.spec.shape) is None:
        raise InvalidArgumentError(f"shape {x.shape} cannot have weights of shape {weights.shape}")
    x = astype(x, np.uint8) if x.dtype.kind == "b" else x
    edges = _edges(x, bins, range)
    (count,) = known_shape(edges)
    if weights is None:
        hist = apply(ops.histogram, x, edges)
    else:
        # What lies outside the edges, as NaN does, goes to an extra bin at each end.
        numbers = where(x == edges[-1], count - 1, searchsorted(edges, x, side="right"))
        totals = bincount(reshape(numbers, -1), reshape(weights, -1), count + 1)
        # The reshape tells the client the length.
        hist = astype(reshape(totals, count + 1)[1:-1], weights.dtype)
    if density:
        hist = hist / astype(statistics.diff(edges), np.float64) / statistics.sum(hist)
    return Histogram(hist, edges)


def _edges(x: Tensor, bins: Any, limits: Any) -> Tensor:
    device = placement.place([x._value])
    if isinstance(bins, str):
        raise InvalidTypeError("bins must be a number, or the edges")
    if isinstance(bins, Tensor) and bins.ndim:
        return apply(ops.bin_edges, bins, bins=None, device=device)
    bins = integer(bins, "bins") if isinstance(bins, Tensor) else bins
    try:
        edges = np.histogram_bin_edges(np.empty(0, x.dtype), bins, limits)
    except (ValueError, TypeError) as error:
        raise translate(error) from None
    if np.ndim(bins) or limits is not None or x.size == 0:
        return apply(ops.bin_edges, edges, bins=None, device=device)
    extremes = stack([statistics.min(x), statistics.max(x)])
    return apply(ops.bin_edges, extremes, bins=len(edges) - 1)
