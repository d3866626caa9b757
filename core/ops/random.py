"""Random numbers, made where they are needed. Each op is a pure function of its seed tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ringleader.core.dtypes import FLOAT32, Array, DType, Shape, is_bfloat16
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError
from ringleader.core.ops import rules
from ringleader.core.ops.table import OpDef, Spec, define


def _sampler(name: str, draw: Callable[..., Array], kinds: str) -> OpDef:
    def kernel(seed: Array, **attributes: Any) -> Array:
        # The length is appended, or NumPy would treat the seeds (1, 0) and 1 alike.
        words = np.append(seed.astype(np.uint64), np.uint64(seed.size)).view(np.uint32)
        return draw(np.random.Generator(np.random.PCG64(words)), **attributes)

    def rule(seed: Spec, *, shape: Shape, dtype: DType, **bounds: int) -> Spec:
        rules.require_integers(seed, "the seed")
        if ("f" if is_bfloat16(dtype) else dtype.kind) not in kinds:
            raise InvalidTypeError(f"cannot draw {dtype}")
        if bounds:
            low, high, limits = bounds["low"], bounds["high"], np.iinfo(dtype)
            if not limits.min <= low < high <= limits.max + 1:
                raise InvalidArgumentError(f"no {dtype} range goes from {low} to {high}")
        return rules.new_tensor(dtype, shape)

    return define(f"random.{name}", kernel, rule)


def _uniform(generator: Any, *, shape: Shape, dtype: DType) -> Array:
    if dtype.itemsize > 2:
        numbers: Array = generator.random(shape, _drawn_as(dtype))
    else:
        # Rounding a wider number to a half type could give 1.
        steps = 1 << (8 if is_bfloat16(dtype) else 11)
        numbers = np.asarray(generator.integers(steps, size=shape) / steps)
    return numbers.astype(dtype, copy=False)


def _normal(generator: Any, *, shape: Shape, dtype: DType) -> Array:
    numbers: Array = generator.standard_normal(shape, _drawn_as(dtype))
    return numbers.astype(dtype, copy=False)


def _drawn_as(dtype: DType) -> DType:
    return FLOAT32 if dtype.itemsize <= 4 else np.dtype(np.float64)


uniform = _sampler("uniform", _uniform, "f")
normal = _sampler("normal", _normal, "f")
integers = _sampler(
    "integers",
    lambda generator, *, shape, dtype, low, high: generator.integers(low, high, shape, dtype),
    "iu",
)
permutation = _sampler(
    "permutation",
    lambda generator, *, shape, dtype: generator.permutation(np.arange(shape[0], dtype=dtype)),
    "iu",
)
fresh_seed = define(
    "random.seed",
    lambda: np.random.SeedSequence().generate_state(2, np.uint64),
    lambda: Spec(np.dtype(np.uint64), (2,)),
    stateful=True,
)
