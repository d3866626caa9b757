"""Signatures: what a rank believes a call to be, in the words that an error would use.

Ranks agree if their signatures are the same bytes, such as `all_reduce(float32[3, 4], op=sum)`.
A rank that cannot make the call sends its error in place of a signature.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence

from ringleader.collective.algorithms.steps import Buffer
from ringleader.core import dtypes
from ringleader.core.dtypes import Array
from ringleader.core.encoding import decode_error, encode_error
from ringleader.core.errors import MismatchError, RingleaderError
from ringleader.core.text import listing, printable
from ringleader.proto import core_pb2

# What every rank signs while they swap their real signatures, having found that those differ.
COMPARING = b"?"
# What a rank signs that cannot make the call.
DECLINING = b"!"
_MAX_LENGTH = 1000


def sign(kind: str, *arguments: str, **options: object) -> bytes:
    """Return the signature of a call."""
    words = ", ".join([*arguments, *(f"{name}={value}" for name, value in options.items())])
    text = f"{kind}({words})".encode(errors="backslashreplace")
    if len(text) <= _MAX_LENGTH:
        return text
    return text[:_MAX_LENGTH] + f"... {hashlib.sha256(text).hexdigest()})".encode()


def spell(dtype: str, shape: Iterable[object]) -> str:
    """Return a dtype and a shape as a signature spells them."""
    return f"{dtype}[{', '.join(map(str, shape))}]"


def layout(array: Array) -> str:
    """Spell an array's dtype and shape."""
    return spell(dtypes.name_of(array.dtype), array.shape)


def row_layout(array: Array) -> str:
    """Spell an array whose length may differ between ranks."""
    return spell(dtypes.name_of(array.dtype), ("*", *array.shape[1:]))


def excuse(error: RingleaderError) -> bytes:
    """Return what a rank that declines a call shows the others."""
    return DECLINING + encode_error(error).SerializeToString()


def show(signature: Buffer) -> str:
    """Return a signature as text that is safe to print."""
    return printable(bytes(signature).decode(errors="replace"))


def disagreement(
    number: int, signatures: Sequence[Buffer], describe: Callable[[int], str]
) -> RingleaderError:
    """Explain why a call did not run. Every rank gets the same explanation."""
    makers: dict[str, list[int]] = {}
    for rank, signature in enumerate(signatures):
        if signature[:1] == DECLINING:
            cause = decode_error(core_pb2.Error.FromString(bytes(signature[1:])))
            return cause.reworded(f"{describe(rank)} could not make call {number}: {cause}")
        makers.setdefault(show(signature), []).append(rank)
    lines = [f"\n  {listing(map(describe, ranks))}: {call}" for call, ranks in makers.items()]
    return MismatchError(f"the ranks disagree about call {number}:{''.join(lines)}")
