"""GradientTape: records ops, and gives their gradients."""

import contextlib
import weakref
from typing import Any, Self

from ringleader.client.array.creation import ones_like
from ringleader.client.dispatch.recording import OutputRef, Recording
from ringleader.client.dispatch.scopes import scope
from ringleader.client.gradients.backward import propagate
from ringleader.client.tensors import nests
from ringleader.client.tensors.tensor import Tensor, apply, tensor_of
from ringleader.core.errors import FailedPreconditionError, InvalidArgumentError, InvalidTypeError
from ringleader.core.ops import calculus, manipulation, rules


class GradientTape:
    """Records the calling thread's ops on watched tensors and floating-point variables.

    Unless it is `persistent`, it gives gradients once and frees what it kept. Nest tapes for
    higher orders.
    """

    def __init__(self, persistent: bool = False) -> None:
        self._persistent = persistent
        self._recording: Recording | None = Recording()
        self._trace = scope.trace
        # What each watched tensor was when it was watched. By id, since `==` compares elements.
        self._watched: dict[int, tuple[weakref.ref[Tensor], OutputRef]] = {}

    def __enter__(self) -> Self:
        if (recording := self._live_recording()) in scope.tapes:
            raise FailedPreconditionError("the tape is recording already")
        self._trace = scope.trace
        scope.tapes = (*scope.tapes, recording)
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()

    def watch(self, tensors: Any) -> None:
        """Track a tensor, or nested lists and dicts of them. Integers and bools are ignored."""
        recording, given = self._live_recording(), self._tensors(tensors, "what is watched")
        with self._resumed():
            # A base comes before its views, so that they are tracked as parts of it.
            for tensor in sorted(given, key=lambda tensor: tensor._view_depth):
                recording.watch(value := tensor._identity)
                if ref := recording.tracked.get(value):
                    self._watched[id(tensor)] = weakref.ref(tensor), ref
                    if tensor._view_depth and ref.entry.op is None and tensor._view.layout.writable:
                        view = tensor._view
                        recording.watched_views.setdefault(view.base, []).append(view)

    def gradient(self, target: Any, sources: Any, *, output_gradients: Any = None) -> Any:
        """Return the gradient of `target`'s sum for each source, in the form of `sources`.

        A watched source counts as it was when it was watched, whatever was written to it later.
        It is None for a source that the target does not depend on. Several targets add up.
        `output_gradients`, in the form of `target`, weighs their elements.
        """
        recording, targets = self._live_recording(), self._tensors(target, "the target")
        weights = [None] * len(targets)
        if output_gradients is not None:
            single = isinstance(target, Tensor)
            weights = [output_gradients] if single else nests.flatten_like(target, output_gradients)

        with self._resumed():
            # A view may have to be derived again, if its base was written after it was last read.
            ends = [y._identity for y in targets]
        for cell in (end for end in ends if end.is_cell):
            recording.watch(cell)
        refs = [self._source(x) for x in self._tensors(sources, "each source")]
        seeds = [
            (ref, _seed(y, weight))
            for y, end, weight in zip(targets, ends, weights, strict=True)
            if (ref := recording.tracked.get(end))
        ]
        if not self._persistent:
            self._stop()
            self._recording, self._watched = None, {}
            recording.tracked.clear()
            recording.watched_views.clear()
        return nests.fill(sources, propagate(seeds, refs, consume=not self._persistent))

    def _source(self, tensor: Tensor) -> OutputRef | None:
        watched = self._watched.get(id(tensor))
        if watched and watched[0]() is tensor:
            return watched[1]
        return self._live_recording().tracked.get(tensor._identity)

    def _tensors(self, nest: Any, name: str) -> list[Tensor]:
        foreign = None if scope.trace is self._trace else scope.trace
        for leaf in (found := nests.flatten(nest)):
            if not isinstance(leaf, Tensor):
                raise InvalidTypeError(f"{name} must be a tensor, not {type(leaf).__name__}")
            if foreign and foreign.owns(leaf._described):
                raise FailedPreconditionError(
                    "a tape from outside a traced function cannot see the tensors inside it"
                )
        return found

    def _resumed(self) -> contextlib.AbstractContextManager[None]:
        others = (tape for tape in scope.tapes if tape is not self._recording)
        return scope.changed(tapes=(*others, self._live_recording()))

    def _stop(self) -> None:
        scope.tapes = tuple(tape for tape in scope.tapes if tape is not self._recording)

    def _live_recording(self) -> Recording:
        if self._recording is None:
            raise FailedPreconditionError(
                "this tape has given its gradients: for more, use GradientTape(persistent=True)"
            )
        return self._recording


def _seed(target: Tensor, weight: Any) -> Tensor:
    if weight is None:
        return ones_like(target, device=target.device)
    given, spec = tensor_of(weight), target._described.spec
    if given._value.spec.shape == spec.shape:
        return given
    try:
        rules.require_broadcasts_to(given._value.spec.shape, spec.shape)
    except InvalidArgumentError as error:
        raise error.reworded(f"the output gradient does not fit {spec}: {error}") from None
    return apply(calculus.broadcast_like, given, stop_gradient(target), device=target.device)


def stop_gradient(tensor: Any) -> Tensor:
    """Return a tensor that tapes take for a constant."""
    held = tensor_of(tensor)
    return apply(manipulation.stop_gradient, held, device=held._value.device)
