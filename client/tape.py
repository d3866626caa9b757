"""GradientTape, and the ways to change what it sees."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

from ringleader.client import nests, scopes
from ringleader.client.array.creation import ones_like
from ringleader.client.backward import propagate
from ringleader.client.recording import Recording, Slot, clock, function_op
from ringleader.client.scopes import scope
from ringleader.client.tensor import Tensor, apply, tensor_of
from ringleader.client.values import Value
from ringleader.core.errors import (
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    InvalidTypeError,
)
from ringleader.core.ops import OpDef
from ringleader.core.ops.manipulation import identity


class GradientTape:
    """Records the calling thread's ops on watched tensors and floating-point variables.

    Unless it is `persistent`, it gives gradients once and frees what it kept. Nest tapes for
    higher orders.
    """

    def __init__(self, persistent: bool = False) -> None:
        self._persistent = persistent
        self._recording: Recording | None = Recording()

    def __enter__(self) -> Self:
        if (recording := self._unspent()) in scope.tapes:
            raise FailedPreconditionError("the tape is recording already")
        scope.tapes = (*scope.tapes, recording)
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()

    def watch(self, tensors: Any) -> None:
        """Track a tensor, or nested lists and dicts of them. Integers and bools are ignored."""
        for tensor in _tensors(tensors, "what is watched"):
            self._unspent().watch(tensor._described)

    def gradient(self, target: Any, sources: Any, *, output_gradients: Any = None) -> Any:
        """Return the gradient of `target`'s sum for each source, in the form of `sources`.

        It is None for a source that the target does not depend on. Several targets add up.
        `output_gradients`, in the form of `target`, weighs their elements.
        """
        recording, targets = self._unspent(), _tensors(target, "the target")
        slots = [recording.slots.get(x._described) for x in _tensors(sources, "each source")]
        weights = [None] * len(targets)
        if output_gradients is not None:
            single = isinstance(target, Tensor)
            weights = [output_gradients] if single else nests.flatten(output_gradients)
        if len(weights) != len(targets):
            raise InvalidArgumentError(f"{len(targets)} targets have {len(weights)} gradients")

        seeds = [
            (slot, ones_like(y, device=y.device) if weight is None else tensor_of(weight))
            for y, weight in zip(targets, weights, strict=True)
            if (slot := recording.slots.get(y._described))
        ]
        if not self._persistent:
            self._stop()
            self._recording = None
            recording.slots.clear()
        return nests.fill(sources, propagate(seeds, slots, consume=not self._persistent))

    def _stop(self) -> None:
        scope.tapes = tuple(tape for tape in scope.tapes if tape is not self._recording)

    def _unspent(self) -> Recording:
        if self._recording is None:
            raise FailedPreconditionError(
                "this tape has given its gradients: for more, use GradientTape(persistent=True)"
            )
        return self._recording


def _tensors(nest: Any, name: str) -> list[Tensor]:
    for leaf in (found := nests.flatten(nest)):
        if not isinstance(leaf, Tensor):
            raise InvalidTypeError(f"{name} must be a tensor, not {type(leaf).__name__}")
    return found


def stop_gradient(tensor: Any) -> Tensor:
    """Return a tensor that tapes take for a constant."""
    with scopes.changed(tapes=()):
        held = tensor_of(tensor)
        return apply(identity, held, device=held._value.device)


def custom_gradient(f: Callable[..., tuple[Any, Callable[..., Any]]]) -> Callable[..., Any]:
    """Decorate a function that returns its result and a function for its gradient.

    That gets the gradient of each tensor in the result, and returns one, or None, for each tensor
    among the positional arguments.
    """
    name = getattr(f, "__name__", "a custom gradient")

    @functools.wraps(f)
    def wrapper(*args: Any, **options: Any) -> Any:
        args = nests.map_leaves(lambda x: tensor_of(x) if isinstance(x, Tensor) else x, args)
        inputs = [x._value for x in nests.flatten(args) if isinstance(x, Tensor)]
        began = next(clock)
        returned = f(*args, **options)
        if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
            raise InvalidTypeError(f"{name} must return its result and its gradient's function")
        result, backward = returned
        inner = [tensor_of(y) for y in nests.flatten(result)]
        outputs = [stop_gradient(y) for y in inner]
        for tape in scope.tapes:
            _record_custom(tape, name, backward, inputs, inner, outputs, began)
        return nests.fill(result, outputs)

    return wrapper


def _record_custom(
    tape: Recording,
    name: str,
    backward: Callable[..., Any],
    inputs: list[Value],
    inner: list[Tensor],
    outputs: list[Tensor],
    began: int,
) -> None:
    parents = [tape.slots.get(value) for value in inputs]
    # Whatever else the function used has no gradient, and asking for one must not give None.
    strays = _origins([tape.slots.get(y._value) for y in inner], began) - set(parents)
    if strays:
        marker = stop_gradient(inner[0])._value
        reason = f"what {name} uses besides its positional arguments"
        stray_op = OpDef(reason, identity.kernel, identity.rule, linear=True)
        tape.link(stray_op, [], list(strays), {}, [marker], None)
        parents.append(tape.slots.get(marker))

    def gradients(g: list[Tensor]) -> list[Any]:
        given = nests.flatten(backward(*g))
        if len(given) != len(inputs):
            raise InternalError(f"{name} has {len(inputs)} inputs, but {len(given)} gradients")
        return given + g[:1] * bool(strays)

    values = [y._value for y in outputs]
    tape.link(function_op(name, gradients), [], parents, {}, values, None)


def _origins(ends: Sequence[Slot | None], since: int) -> set[Slot | None]:
    """Return the tracked values from before a time that `ends` were made from."""
    found, seen, unvisited = set[Slot | None](), set(), list(filter(None, ends))
    while unvisited:
        slot = unvisited.pop()
        if slot.step.time < since or slot.step.op is None:
            found.add(slot)
        elif slot.step not in seen:
            seen.add(slot.step)
            unvisited.extend(filter(None, slot.step.parents))
    return found
