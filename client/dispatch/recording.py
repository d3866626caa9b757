"""What a tape remembers of the ops that it sees.

An entry points to the entries that made its inputs, and the tape holds it only while its output
lives. So an entry is freed, with the values that it kept, once nothing made from it is alive.
"""

import itertools
import threading
import weakref
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from ringleader.client.dispatch.device import Device
from ringleader.client.dispatch.values import Value
from ringleader.core.dtypes import is_inexact
from ringleader.core.ops import OpDef, Spec
from ringleader.core.ops.table import Gradient

_clock = itertools.count()
_recordings: "weakref.WeakSet[Recording]" = weakref.WeakSet()
_listing = threading.Lock()


class RecordedOutput(NamedTuple):
    """One result of an entry. If a gradient needs the value, the entries that use it keep it."""

    spec: Spec
    device: Device
    value: weakref.ref[Value]


class TapeEntry:
    """One recorded op. A watched tensor has an entry with no op."""

    __slots__ = ("arguments", "attributes", "device", "kept", "op", "outputs", "parents", "time")

    def __init__(self, outputs: Sequence[Value]) -> None:
        self.time = next(_clock)
        self.outputs = [
            RecordedOutput(value.spec, value.device, weakref.ref(value)) for value in outputs
        ]
        self.op: OpDef | None = None
        self.device: Device | None = None
        self.attributes: Mapping[str, Any] = {}
        # For each input: where it came from if it is tracked, and what its gradient is given.
        self.parents: Sequence[OutputRef | None] = ()
        self.arguments: Sequence[Value | Spec] = ()
        self.kept: list[Any] = []


class OutputRef(NamedTuple):
    """One output of one entry."""

    entry: TapeEntry
    position: int


class WatchedView(Protocol):
    """What it takes to keep tracking a view once its base is written."""

    def read(self) -> Value:
        """Return the present value."""

    def assign(self, value: Value) -> None:
        """Write a value into the view, and so into its base."""


class Recording:
    """One tape's entries."""

    def __init__(self) -> None:
        self.tracked: weakref.WeakKeyDictionary[Value, OutputRef] = weakref.WeakKeyDictionary()
        # By their base, the views that are watched though the base is not.
        self.watched_views: dict[object, list[WatchedView]] = {}
        with _listing:
            _recordings.add(self)

    def watch(self, value: Value) -> None:
        """Track a floating-point value from now on. One that is tracked stays as it is."""
        if is_inexact(value.dtype) and value not in self.tracked:
            self.tracked[value] = OutputRef(TapeEntry([value]), 0)

    def needs(self, value: Value, custom_inputs: Sequence[Value]) -> bool:
        """Whether what is computed from `value` must be recorded, for the gradients to be right."""
        if (ref := self.tracked.get(value)) is None:
            return value.is_cell
        if not custom_inputs:
            return True
        # A custom gradient stands for whatever its function does with its arguments.
        return bool(other_origins([ref], {self.tracked.get(x) for x in custom_inputs}))

    def record(
        self,
        op: OpDef,
        inputs: Sequence[Value],
        attributes: Mapping[str, Any],
        outputs: Sequence[Value],
        device: Device | None,
    ) -> None:
        """Remember an op, if it makes floating-point values of tracked ones."""
        if op.access == "read":
            for cell in inputs:
                self.watch(cell)
        elif op.stateful and not (op.collective or op.joint_gradient):
            return
        parents = [self.tracked.get(value) for value in inputs]
        if op.gradients:
            parents = [p if g else None for p, g in itertools.zip_longest(parents, op.gradients)]
        self.link(op, inputs, parents[: len(inputs)], attributes, outputs, device)

    def link(
        self,
        op: OpDef,
        inputs: Sequence[Value],
        parents: Sequence[OutputRef | None],
        attributes: Mapping[str, Any],
        outputs: Sequence[Value],
        device: Device | None,
    ) -> None:
        """Add an entry with the given parents."""
        if not any(parents) or not any(is_inexact(value.dtype) for value in outputs):
            return
        entry = TapeEntry(outputs)
        entry.op, entry.attributes, entry.device, entry.parents = op, attributes, device, parents
        entry.arguments = [v.spec if op.linear and _shape_will_do(v) else v for v in inputs]
        needed = filter(_is_needed, filter(None, parents))
        used = (ref.entry.outputs[ref.position].value() for ref in needed)
        entry.kept = [value for value in used if value is not None]
        # Keeping an output makes the entry last as long as the tape, so most are computed again.
        if len(outputs) > 1 and _needs_all_outputs(op, outputs):
            entry.kept += outputs
        for position, value in enumerate(outputs):
            if is_inexact(value.dtype):
                self.tracked[value] = OutputRef(entry, position)


def any_tape_tracks(value: Value, base: object) -> bool:
    """Whether any tape, even one that has stopped, tracks a base's value or watches its view."""
    with _listing:
        tapes = list(_recordings)
    return any(value in tape.tracked or base in tape.watched_views for tape in tapes)


def ancestors(
    ends: Iterable[OutputRef | None], stops: Container[OutputRef | None] = ()
) -> list[TapeEntry]:
    """Return the entries that `ends` came from, oldest first, without going back past `stops`."""
    seen, unvisited = set[TapeEntry](), list(ends)
    while unvisited:
        if (ref := unvisited.pop()) and ref not in stops and ref.entry not in seen:
            seen.add(ref.entry)
            unvisited += ref.entry.parents
    return sorted(seen, key=lambda entry: entry.time)


def descendants(entries: list[TapeEntry], starts: Container[object]) -> set[TapeEntry]:
    """Return those of `entries`, which are oldest first, that came from one of `starts`."""
    found = set[TapeEntry]()
    for entry in entries:
        if any(ref and (ref in starts or ref.entry in found) for ref in entry.parents):
            found.add(entry)
    return found


def other_origins(ends: list[OutputRef | None], starts: set[OutputRef | None]) -> list[OutputRef]:
    """Return the tracked values that `ends` use and that do not come from `starts`."""
    inside = descendants(ancestors(ends, starts), starts)
    used = itertools.chain(ends, *(entry.parents for entry in inside))
    return [ref for ref in used if ref and ref not in starts and ref.entry not in inside]


def _shape_will_do(value: Value) -> bool:
    return is_inexact(value.dtype) and value.spec.known


def _needs_all_outputs(op: OpDef, outputs: Sequence[Value]) -> bool:
    if op.linear or op.forgets_output:
        return not all(value.spec.known for value in outputs)
    return op.stateful


def _is_needed(ref: OutputRef) -> bool:
    """Whether the gradient of an entry will look at this output."""
    op, spec = ref.entry.op, ref.entry.outputs[ref.position].spec
    return (op is not None and not (op.linear or op.forgets_output)) or not spec.known


def function_op(name: str, gradients: Gradient) -> OpDef:
    """Return a stand-in op for Python code. `gradients` maps its outputs' to its inputs'."""

    def joint(xp: Any, g: Any, y: Any, *inputs: Any) -> Any:
        return gradients(g)

    return OpDef(name, list, list, (), joint, linear=True, many_outputs=True)
