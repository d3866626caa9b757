"""Compares a tape's gradients with finite differences."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ringleader.client import nests, scopes
from ringleader.client.array.creation import asarray
from ringleader.client.tape import GradientTape
from ringleader.client.tensor import Tensor, tensor_of
from ringleader.core.dtypes import Array, is_bfloat16, is_inexact
from ringleader.core.errors import InvalidArgumentError, WrongGradientError

# A larger argument is checked along this many random directions, not along each element.
_MAX_DIRECTIONS = 32


def check_gradient(f: Callable[..., Any], *args: Any, rtol: float | None = None) -> bool:
    """Raise an AssertionError unless the gradient of `f(*args)` matches central differences.

    Each floating-point argument is checked on its own device, in double precision. The outputs get
    random weights, so errors cannot cancel. `rtol` is by default 1e-5, or more if `f` rounds to a
    narrower dtype. Returns True.
    """
    leaves = [_widened(leaf) for leaf in nests.flatten(args)]
    checked = [i for i, x in enumerate(leaves) if isinstance(x, Tensor) and is_inexact(x.dtype)]
    if not checked:
        raise InvalidArgumentError("check_gradient needs a floating-point argument")

    def outputs_at(values: list[Any]) -> list[Tensor]:
        results = map(tensor_of, nests.flatten(f(*nests.fill(args, values))))
        return [y for y in results if is_inexact(y.dtype)]

    with GradientTape() as tape:
        tape.watch([leaves[i] for i in checked])
        outputs = outputs_at(leaves)
    if not outputs:
        raise InvalidArgumentError("check_gradient needs a floating-point result")
    generator = np.random.default_rng(0)
    weights = [_noise(generator, y.shape, y.dtype.kind == "c") for y in outputs]
    gradients = tape.gradient(outputs, [leaves[i] for i in checked], output_gradients=weights)
    step = max(2.0**-7 if is_bfloat16(y.dtype) else np.finfo(y.dtype).eps for y in outputs) ** (
        1 / 3
    )
    rtol = max(1e-5, 100 * step**2) if rtol is None else rtol

    for index, gradient in zip(checked, gradients, strict=True):
        point = leaves[index].numpy()
        directions = list(_directions(generator, point, float(step)))
        moved = [
            [outputs_at(_with(leaves, index, point + sign * size * way)) for sign in (1, -1)]
            for way, size in directions
        ]
        numeric = np.array(
            [
                sum(
                    np.vdot(w, _wide(a) - _wide(b)).real
                    for w, a, b in zip(weights, *ends, strict=True)
                )
                / (2 * size)
                for ends, (_, size) in zip(moved, directions, strict=True)
            ]
        )
        slope = np.zeros_like(point) if gradient is None else gradient.numpy()
        _compare(
            index, np.array([np.vdot(slope, way).real for way, _ in directions]), numeric, rtol
        )
    return True


def _widened(leaf: Any) -> Any:
    if not isinstance(leaf, Tensor | np.ndarray | np.inexact | float | complex):
        return leaf
    x = leaf if isinstance(leaf, Tensor) else asarray(leaf)
    with scopes.changed(tapes=()):
        wide = np.complex128 if x.dtype.kind == "c" else np.float64
        return asarray(x, dtype=wide if is_inexact(x.dtype) else None, device=x.device, copy=True)


def _wide(y: Tensor) -> Array:
    return y.numpy().astype(np.complex128)


def _with(leaves: list[Any], index: int, array: Array) -> list[Any]:
    return [*leaves[:index], asarray(array, device=leaves[index].device), *leaves[index + 1 :]]


def _noise(generator: np.random.Generator, shape: tuple[int, ...], imaginary: bool) -> Array:
    numbers = np.asarray(generator.uniform(0.5, 1.5, shape) * generator.choice([-1, 1], shape))
    return np.asarray(numbers + 1j * _noise(generator, shape, False)) if imaginary else numbers


def _directions(
    generator: np.random.Generator, point: Array, step: float
) -> Iterator[tuple[Array, float]]:
    """Yield each direction, with how far to go along it."""
    imaginary, sizes = point.dtype.kind == "c", np.where(point == 0, 1, np.abs(point))
    if point.size > _MAX_DIRECTIONS:
        for _ in range(_MAX_DIRECTIONS):
            yield _noise(generator, point.shape, imaginary) * sizes, step
        return
    for position in np.ndindex(point.shape):
        for unit in (1, 1j) if imaginary else (1,):
            way = np.zeros_like(point)
            way[position] = unit
            # Near zero a relative step would drown in rounding, and a large one might cross it.
            yield way, step * max(float(sizes[position]), 0.01)


def _compare(argument: int, analytic: Array, numeric: Array, rtol: float) -> None:
    scale = np.abs(numeric).max(initial=0)
    wrong = ~(np.abs(analytic - numeric) <= rtol * (np.abs(numeric) + 0.1 * scale + 0.01))
    if wrong.any():
        first = int(wrong.argmax())
        raise WrongGradientError(
            f"the gradient for argument {argument} is wrong along {wrong.sum()} of {wrong.size} "
            f"directions: along number {first} the tape gives {analytic[first]:.8g}, and finite "
            f"differences give {numeric[first]:.8g}"
        )
