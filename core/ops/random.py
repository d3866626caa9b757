"""Random numbers, made where they are needed. Each op is a pure function of its seed tensor.

An op can make some `rows` of its tensor without the rest. A uniform number takes a fixed count of
bits, so the generator skips ahead to it. The other kinds reject some bits, so each `block` of them
has a stream of its own. That size decides the numbers, and so is an attribute, which a graph file
keeps. Without it the tensor is one block.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ringleader.core.dtypes import FLOAT32, Array, DType, Shape, accumulator, is_bfloat16
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError
from ringleader.core.ops import rules
from ringleader.core.ops.creation import Rows, new_rows
from ringleader.core.ops.table import OpDef, Spec, define

BLOCK = 1 << 20
# A bucket of a permutation is shuffled within the processor's cache.
_BUCKETS_PER_BLOCK = 16


def _stream(seed: Array, number: int = 0) -> Any:
    # The length is appended, or NumPy would treat the seeds (1, 0) and 1 alike.
    words = np.append(seed.astype(np.uint64), np.uint64(seed.size)).view(np.uint32)
    bits = np.random.PCG64(words)
    return np.random.Generator(bits.jumped(number) if number else bits)


def _uniform(out: Array, first: int, seed: Array, block: int) -> None:
    # Each step gives 64 bits, which is enough for two narrow numbers.
    generator, (steps, skipped) = _stream(seed), divmod(first, 2 if out.itemsize < 8 else 1)
    generator.bit_generator.advance(steps)
    if skipped:
        generator.random(dtype=FLOAT32)
    if out.itemsize > 2:
        generator.random(dtype=out.dtype, out=out)
    else:
        # Rounding a wider number to a half type could give 1.
        levels = 1 << (8 if is_bfloat16(out.dtype) else 11)
        out[:] = generator.integers(levels, size=out.size) / levels


def _normal(out: Array, first: int, seed: Array, block: int) -> None:
    generator, dtype = _stream(seed, first // block), accumulator(out.dtype)
    generator.standard_normal(first % block, dtype)
    if dtype == out.dtype:
        generator.standard_normal(dtype=dtype, out=out)
    else:
        out[:] = generator.standard_normal(out.size, dtype)


def _integers(out: Array, first: int, seed: Array, block: int, low: int, high: int) -> None:
    # In one call, since NumPy drops the spare bits of narrow integers after each.
    generator, skipped = _stream(seed, first // block), first % block
    out[:] = generator.integers(low, high, skipped + out.size, out.dtype)[skipped:]


def _fill(
    draw: Callable[..., None], out: Array, first: int, seed: Array, block: int, **bounds: int
) -> Array:
    """Fill `out` from index `first` of the flat tensor, with one call of `draw` for each block."""
    rest = out.reshape(-1)
    while rest.size:
        count = block - first % block
        draw(rest[:count], first, seed, block, **bounds)
        rest, first = rest[count:], first + count
    return out


def _rule(kinds: str) -> Callable[..., Spec]:
    def rule(
        seed: Spec, *, shape: Shape, dtype: DType, block: int = 0, rows: Rows = None, **bounds: int
    ) -> Spec:
        rules.require_integers(seed, "the seed")
        if ("f" if is_bfloat16(dtype) else dtype.kind) not in kinds:
            raise InvalidTypeError(f"cannot draw {dtype}")
        if bounds:
            low, high, limits = bounds["low"], bounds["high"], np.iinfo(dtype)
            if not limits.min <= low < high <= limits.max + 1:
                raise InvalidArgumentError(f"no {dtype} range goes from {low} to {high}")
        return new_rows(dtype, shape, rows)

    return rule


def _sampler(name: str, draw: Callable[..., None], kinds: str) -> OpDef:
    def kernel(
        seed: Array, *, shape: Shape, dtype: DType, block: int = 0, rows: Rows = None, **bounds: int
    ) -> Array:
        numbers = np.empty(new_rows(dtype, shape, rows).shape, dtype)
        first = rows[0] * math.prod(shape[1:]) if rows else 0
        return _fill(draw, numbers, first, seed, block or math.prod(shape), **bounds)

    return define(f"random.{name}", kernel, _rule(kinds))


class Buckets:
    """Rao and Sandelius's shuffle of the numbers below `n`, which can be done in parts.

    Each number goes to a random bucket, each bucket is shuffled, and the buckets are joined. Every
    order is then equally likely.
    """

    def __init__(self, seed: Array, n: int, block: int) -> None:
        self._seed, self._block, self._blocks = seed, block, math.ceil(n / block)
        self.count = self._blocks * _BUCKETS_PER_BLOCK

    def chosen(self, numbers: range) -> Array:
        """Return each number's bucket."""
        chosen = np.empty(len(numbers), np.min_scalar_type(self.count))
        return _fill(
            _integers, chosen, numbers.start, self._seed, self._block, low=0, high=self.count
        )

    def sizes(self, chosen: Array) -> Array:
        """Return how many numbers chose each bucket."""
        return np.bincount(chosen, minlength=self.count)

    def shuffle(self, numbers: Array, sizes: Array) -> None:
        """Shuffle numbers that are in order of bucket, and ascend within each."""
        bounds = itertools.pairwise([0, *np.cumsum(sizes)])
        for number, (start, stop) in enumerate(bounds, self._blocks):
            if start < stop:
                _stream(self._seed, number).shuffle(numbers[start:stop])


def _permutation(seed: Array, *, shape: Shape, dtype: DType, block: int = 0) -> Array:
    if not 0 < block < shape[0]:
        numbers: Array = _stream(seed).permutation(np.arange(shape[0], dtype=dtype))
        return numbers
    buckets = Buckets(seed, shape[0], block)
    chosen = buckets.chosen(range(shape[0]))
    sizes, numbers = buckets.sizes(chosen), np.argsort(chosen, stable=True)
    buckets.shuffle(numbers, sizes)
    return numbers.astype(dtype, copy=False)


uniform = _sampler("uniform", _uniform, "f")
normal = _sampler("normal", _normal, "f")
integers = _sampler("integers", _integers, "iu")
permutation = define("random.permutation", _permutation, _rule("iu"))
fresh_seed = define(
    "random.seed",
    lambda: np.random.SeedSequence().generate_state(2, np.uint64),
    lambda: Spec(np.dtype(np.uint64), (2,)),
    stateful=True,
)
