"""Compares a tape's gradients with finite differences."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ringleader.client.array.promotion import finfo
from ringleader.client.dispatch.scopes import scope
from ringleader.client.gradients.tape import GradientTape
from ringleader.client.tensors import nests
from ringleader.client.tensors.tensor import Tensor, asarray, tensor_of
from ringleader.core import cuda
from ringleader.core.dtypes import Array, is_inexact
from ringleader.core.errors import InvalidArgumentError, WrongGradientError

# A larger argument is checked along this many random directions, not along each element.
_MAX_DIRECTIONS = 32


def check_gradient(f: Callable[..., Any], *args: Any, rtol: float = 1e-5) -> bool:
    """Raise an AssertionError unless the gradient of `f(*args)` matches central differences.

    Each floating-point argument is checked on its own device, in double precision. The outputs get
    random weights, so errors cannot cancel. The differences' own error is allowed on top of
    `rtol`. A variable is passed to `f` as a tensor. Returns True.
    """
    leaves = [_widened(leaf) for leaf in nests.flatten(args)]
    checked = [i for i, x in enumerate(leaves) if isinstance(x, Tensor) and is_inexact(x.dtype)]
    if not checked:
        raise InvalidArgumentError("check_gradient needs a floating-point argument")

    def outputs_at(values: list[Any]) -> list[Tensor]:
        # Copies, since `f` may write to its arguments.
        given = [tensor_of(x) if isinstance(x, Tensor) else x for x in values]
        results = map(tensor_of, nests.flatten(f(*nests.fill(args, given))))
        return [y for y in results if is_inexact(y.dtype)]

    def outputs_with(index: int, moved: Tensor) -> list[Tensor]:
        return outputs_at([*leaves[:index], moved, *leaves[index + 1 :]])

    with GradientTape() as tape:
        tape.watch([leaves[i] for i in checked])
        outputs = outputs_at(leaves)
    if not outputs:
        raise InvalidArgumentError("check_gradient needs a floating-point result")
    generator = np.random.default_rng(0)
    weights = [_noise(generator, y.shape, y.dtype.kind == "c") for y in outputs]
    gradients = tape.gradient(outputs, [leaves[i] for i in checked], output_gradients=weights)
    epsilon = max(finfo(y).eps for y in outputs)

    for index, gradient in zip(checked, gradients, strict=True):
        x = leaves[index]
        differences = _Differences(x, functools.partial(outputs_with, index), weights, epsilon)
        slope = np.zeros(x.shape) if gradient is None else gradient.numpy()
        differences.compare(slope, generator, rtol, f"argument {index}")
    return True


class _Differences:
    """Central differences of a weighted sum of outputs, each with a bound on its error."""

    def __init__(
        self, x: Tensor, f: Callable[..., list[Tensor]], weights: list[Array], epsilon: float
    ) -> None:
        self._point, self._device = x.numpy(), x.device
        self._f, self._weights, self._epsilon = f, weights, epsilon

    def compare(self, slope: Array, generator: np.random.Generator, rtol: float, name: str) -> None:
        directions, step = list(_directions(generator, self._point)), self._epsilon ** (1 / 3)
        estimates = self._estimate([(direction, step) for direction in directions])
        floor = 0.01 * max((abs(n) for n, _ in estimates if np.isfinite(n)), default=0)
        for number, direction in enumerate(directions):
            numeric, error = estimates[number]
            analytic, allowed = np.vdot(slope, direction).real, rtol * (abs(numeric) + floor)
            if abs(analytic - numeric) <= allowed and error <= 100 * allowed:
                continue
            numeric, error = self._refine(direction, step)
            if not abs(analytic - numeric) <= rtol * (abs(numeric) + floor) + error:
                unit = np.abs(direction).max()
                raise WrongGradientError(
                    f"the gradient for {name} is wrong: along direction {number} the tape gives "
                    f"{analytic / unit:.8g}, and finite differences give {numeric / unit:.8g}"
                )

    def _refine(self, direction: Array, step: float) -> tuple[float, float]:
        """Take the best of many step sizes: long ones suffer curvature, short ones rounding."""
        estimates = self._estimate([(direction, step * 4.0**power) for power in range(-7, 8)])
        neighbours = zip(estimates, estimates[1:], estimates[2:], strict=False)
        bounds = [
            (n, error + 2 * max(abs(n - shorter) - noise, abs(n - longer) / 8))
            for (shorter, noise), (n, error), (longer, _) in neighbours
        ]
        usable = [bound for bound in bounds if np.isfinite(bound[1])]
        # Far away, anything bounded looks flat, so stop where the error starts to grow.
        best = usable[0] if usable else (np.nan, 0.0)
        for bound in usable[1:]:
            if bound[1] > 4 * best[1]:
                break
            best = min(best, bound, key=lambda each: each[1])
        return best

    def _estimate(self, moves: list[tuple[Array, float]]) -> list[tuple[float, float]]:
        def outputs_after(move: Array) -> list[Tensor]:
            return self._f(asarray(self._point + move, device=self._device))

        # Every evaluation is submitted before any is waited for.
        ends = [(outputs_after(step * way), outputs_after(-step * way)) for way, step in moves]
        estimates = []
        with np.errstate(all="ignore"):
            for (ahead, behind), (_, step) in zip(ends, moves, strict=True):
                change = rounding = 0.0
                for weight, *pair in zip(self._weights, ahead, behind, strict=True):
                    a, b = (y.numpy().astype(np.complex128) for y in pair)
                    change += np.vdot(weight, a - b).real
                    rounding += float(np.linalg.norm(weight * (abs(a) + abs(b)))) * self._epsilon
                estimates.append((change / (2 * step), rounding / (2 * step)))
        return estimates


def _widened(leaf: Any) -> Any:
    if not (
        isinstance(leaf, Tensor | np.ndarray | np.inexact | float | complex) or cuda.is_cupy(leaf)
    ):
        return leaf
    x = leaf if isinstance(leaf, Tensor) else asarray(leaf)
    with scope.changed(tapes=()):
        wide = np.complex128 if x.dtype.kind == "c" else np.float64
        return asarray(x, dtype=wide if is_inexact(x.dtype) else None, device=x.device, copy=True)


def _noise(generator: np.random.Generator, shape: tuple[int, ...], imaginary: bool) -> Array:
    numbers = np.asarray(generator.uniform(0.5, 1.5, shape) * generator.choice([-1, 1], shape))
    return np.asarray(numbers + 1j * _noise(generator, shape, False)) if imaginary else numbers


def _directions(generator: np.random.Generator, point: Array) -> Iterator[Array]:
    """Yield each direction, scaled to the elements that it moves."""
    imaginary, sizes = point.dtype.kind == "c", np.where(point == 0, 1, np.abs(point))
    if point.size > _MAX_DIRECTIONS:
        for _ in range(_MAX_DIRECTIONS):
            yield _noise(generator, point.shape, imaginary) * sizes
        return
    for position in np.ndindex(point.shape):
        for unit in (1, 1j) if imaginary else (1,):
            direction = np.zeros_like(point)
            direction[position] = unit * sizes[position]
            yield direction
