"""Signatures: what a rank believes a call to be, and how that reads in an error.

A signature is JSON of a call's kind, op and root. With the layout and the rows of a rank's frame it
reads as `all_reduce(float32[3, 4], op=sum)`. A rank that cannot make the call sends its error
instead. Signatures travel only when their digests differ.
"""

import functools
import hashlib
import json
from collections.abc import Callable, Iterable, Sequence, Set
from typing import Any

from ringleader.collective.engine import dtype_names
from ringleader.collective.engine import plan as flags
from ringleader.collective.engine.header import NO_ROWS, Frame, Layout
from ringleader.collective.operations.kinds import Kind
from ringleader.core.encoding import decode_error, encode_error
from ringleader.core.errors import MismatchError, RingleaderError
from ringleader.core.text import listing, printable
from ringleader.proto import core_pb2

_REJECTION = b"!"
# A signature must fit in a slot of the board.
_MAX_SIGNATURE_BYTES = 448 << 10
_MAX_SHOWN_ENTRIES = 8


def sign(kind: Kind, op: str | None, root: int) -> bytes:
    """Return the signature of a call."""
    arguments: object = kind.arguments
    if len(text := json.dumps(arguments)) > _MAX_SIGNATURE_BYTES:
        digest = hashlib.sha256(text.encode()).hexdigest()
        arguments = f"{_shown(kind.arguments or '')[:1000]} {digest}"
    return json.dumps([kind.name, kind.flags, arguments, op, root]).encode()


def sign_rejection(error: RingleaderError) -> bytes:
    """Return what a rank that cannot make a call shows the others."""
    return _REJECTION + encode_error(error).SerializeToString()


def rejection_in(signature: bytes) -> RingleaderError | None:
    """Invert `sign_rejection`."""
    if not signature.startswith(_REJECTION):
        return None
    return decode_error(core_pb2.Error.FromString(signature[len(_REJECTION) :]))


def spell_array(dtype: object, shape: Iterable[object]) -> str:
    """Return a dtype and a shape as errors give them."""
    return f"{dtype}[{', '.join(map(str, shape))}]"


def spell_layout(layout: Layout, shape: Iterable[object]) -> str:
    """Spell an array that a frame describes."""
    name = layout.dtype_name
    is_record = name.startswith(b"{")
    return spell_array(
        dtype_names.decode(name) if is_record else name.decode(errors="replace"), shape
    )


def spell(
    signature: bytes,
    layout: Layout | None,
    rows: int,
    details: Frame | None = None,
    shared: Set[str] = frozenset(),
) -> str:
    """Return a call as text that is safe to print.

    It shows what ranks must give alike, and with `details` all that one of them gave. Of a
    long dict, it leaves out the entries that are `shared`.
    """
    if signature.startswith(_REJECTION):
        return "a call that failed here"
    name, kind, arguments, op, root = _parse(signature)
    words = [] if arguments is None else [_shown(arguments, shared)]
    out_rows = details.header.out_rows if details else NO_ROWS
    if arguments is None and layout:
        shape: Sequence[object] = layout.shape(rows)
        if kind & flags.STACKS:
            words.append(spell_layout(layout, shape[1:]))
        elif not kind & flags.FROM_ROOT:
            is_shown = details or kind & flags.REDUCES
            words.append(spell_layout(layout, shape if is_shown else ("*", *shape[1:])))
        elif details and not kind & flags.SPLITS:
            words.append(spell_layout(layout, layout.shape(rows or out_rows % NO_ROWS)))
            out_rows = NO_ROWS
        elif details and (out_rows == NO_ROWS or (rows and not details.descriptor.counts)):
            words.append(spell_layout(layout, shape))
    options = {
        "op": op if arguments != "" else None,
        "exclusive": True if kind & flags.EXCLUSIVE else None,
        "stack": True if kind & flags.STACKS else None,
        "root": root if kind & (flags.FROM_ROOT | flags.TO_ROOT) else None,
    }
    if details:
        counts, out_counts, _ = details.descriptor
        options |= {"counts": counts and [*counts], "out_counts": out_counts and [*out_counts]}
        if (
            layout
            and out_rows != NO_ROWS
            and kind & (flags.REDUCES | flags.SPLITS) != flags.REDUCES
        ):
            options["out"] = spell_layout(layout, layout.shape(out_rows))
    words += (f"{key}={value}" for key, value in options.items() if value is not None)
    return printable(f"{name}({', '.join(filter(None, words))})")


def disagreement(
    number: int, frames: Sequence[Frame], describe: Callable[[int], str]
) -> RingleaderError:
    """Explain why a call did not run. Every rank gets the same explanation."""
    for rank, frame in enumerate(frames):
        if cause := rejection_in(bytes(frame.body)):
            return cause.reworded(f"{describe(rank)} could not make call {number}: {cause}")
    dicts = [_parse(bytes(frame.body))[2] for frame in frames]
    entries = [set(each) for each in dicts if isinstance(each, list)]
    shared = set.intersection(*entries) if len(entries) > 1 else set()
    makers: dict[str, list[int]] = {}
    # Lengths, counts and outputs may differ, so they are shown only if nothing else does.
    for in_detail in (False, True):
        makers = {}
        for rank, frame in enumerate(frames):
            shown = frame.descriptor.layout, frame.header.rows, frame if in_detail else None
            makers.setdefault(spell(bytes(frame.body), *shown, shared), []).append(rank)
        if len(makers) > 1:
            break
    lines = "".join(
        f"\n  {listing(map(describe, ranks))}: {call}" for call, ranks in makers.items()
    )
    if in_detail and any(frame.header.out_rows != NO_ROWS for frame in frames):
        return MismatchError(
            f"the ranks disagree about call {number}, or an out does not fit:{lines}"
        )
    return MismatchError(f"the ranks disagree about call {number}:{lines}")


@functools.lru_cache(16)
def _parse(signature: bytes) -> Any:
    """A trace spells the same long dict thousands of times."""
    return json.loads(signature)


def _shown(arguments: str | Sequence[str], shared: Set[str] = frozenset()) -> str:
    """Return a call's arguments, or as many of a dict's entries as are worth reading."""
    if isinstance(arguments, str):
        return arguments
    if len(arguments) > _MAX_SHOWN_ENTRIES and shared:
        own = [entry for entry in arguments if entry not in shared]
        alike = f"{len(shared)} entries that are alike"
        return f"{{{listing(own, _MAX_SHOWN_ENTRIES)}{', and ' * bool(own)}{alike}}}"
    return f"{{{listing(arguments, _MAX_SHOWN_ENTRIES)}}}"
