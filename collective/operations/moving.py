"""The collectives that only move data.

What the ranks need not agree on, such as a length or the root's shape, travels in the opening as
a `Parcel`. So does the data itself if it is small.
"""

import math
from typing import Any

import numpy as np

from ringleader.collective import arrays
from ringleader.collective import signature as signatures
from ringleader.collective.algorithms import tuning
from ringleader.collective.algorithms.steps import blocks_of, bounds_of
from ringleader.collective.communicator import Communicator
from ringleader.collective.operations.arguments import rank_in, row_counts
from ringleader.collective.signature import layout, row_layout, sign
from ringleader.core import encoding
from ringleader.core.dtypes import Array, bytes_of
from ringleader.core.errors import InvalidArgumentError
from ringleader.proto.data_plane_pb2 import Parcel


def broadcast(
    member: Communicator, x: Any, root: Any, out: Any = None, kind: str = "broadcast"
) -> Array:
    """Give every rank the root's `x`."""
    root = rank_in(member.size, root, "root")
    source, destination = None, arrays.Destination(out)
    if member.rank == root:
        source = arrays.read(_roots(x))
        room = destination.room(source.shape, source.dtype)
    # Off the root `x` is ignored, but an `out` must suit what the root sends.
    shown = destination.out if source is None else source
    inline = source is not None and _fits(member, source, senders=1)
    parcels = _post(member, sign(kind, root=root), shown, inline=inline)
    if len({layout for parcel in parcels for layout in _layouts(parcel)}) > 1:
        member.disagree([sign(kind, *_layouts(parcel), root=root) for parcel in parcels])

    if source is None:
        room = destination.room(*encoding.decode_layout(parcels[root].tensor))
    elif source is not room:
        room[...] = source
    if not _has_data(parcels[root]):
        member.run(member.choose.broadcast(bytes_of(room), root))
    elif source is None:
        bytes_of(room)[:] = parcels[root].tensor.data
    return destination.deliver(room, x)


def all_gather(member: Communicator, x: Any, stack: bool = False) -> Array:
    """Give every rank all the ranks' rows."""
    return arrays.like(x, collect(member, "all_gather", arrays.read(x), stack, None)[0])


def gather(member: Communicator, x: Any, root: Any, stack: bool = False) -> Array | None:
    """Give the root all the ranks' rows."""
    root = rank_in(member.size, root, "root")
    result, _ = collect(member, "gather", arrays.read(x), stack, root)
    return arrays.like(x, result) if member.rank == root else None


def collect(
    member: Communicator,
    kind: str,
    source: Array,
    stack: bool,
    root: int | None,
    into: Array | None = None,
) -> tuple[Array, list[int]]:
    """Concatenate on the root, or with None on every rank. Also return each rank's bytes."""
    rows = source[np.newaxis] if stack or source.ndim == 0 else source
    options = {"stack": True} if stack else {}
    agreed = layout(source) if stack else row_layout(rows)
    signature = sign(kind, agreed, **options, **({} if root is None else {"root": root}))
    parcels = _post(member, signature, rows, inline=_fits(member, rows, member.size - 1))
    lengths = [parcel.tensor.shape[0] for parcel in parcels]
    sizes = [length * _row_bytes(rows) for length in lengths]
    inline = all(map(_has_data, parcels))

    if root is not None and member.rank != root:
        if not inline:
            member.run(member.choose.gather(bytes_of(rows), sizes, root))
        return rows, sizes
    result = arrays.room((sum(lengths), *rows.shape[1:]), rows.dtype, into)
    data = bytes_of(result)
    if inline:
        data[:] = b"".join(parcel.tensor.data for parcel in parcels)
        return result, sizes
    start = sum(lengths[: member.rank])
    # Flat, so that NumPy sees when the rows are in their place already, and copies nothing.
    result[start : start + len(rows)].reshape(-1)[:] = rows.reshape(-1)
    choose = member.choose
    member.run(choose.all_gather(data, sizes) if root is None else choose.gather(data, sizes, root))
    return result, sizes


def scatter(
    member: Communicator, x: Any, root: Any, counts: Any = None, into: Array | None = None
) -> Array:
    """Give each rank some of the rows of the root's `x`."""
    root, rank = rank_in(member.size, root, "root"), member.rank
    source, inline = None, False
    if rank == root:
        source = arrays.read(_roots(x))
        counts, inline = row_counts(source.shape, member.size, counts), _fits(member, source, 1)
    elif counts is not None:
        counts = row_counts((sum(counts),), member.size, counts)
    parcels = _post(member, sign("scatter", root=root), source, inline=inline, counts=counts)
    rows = list(parcels[root].counts)
    if any(parcel.counts and list(parcel.counts) != rows for parcel in parcels):
        member.disagree([sign("scatter", root=root, counts=[*p.counts] or None) for p in parcels])

    shape, dtype = encoding.decode_layout(parcels[root].tensor)
    result, start = arrays.room((rows[rank], *shape[1:]), dtype, into), sum(rows[:rank])
    if _has_data(parcels[root]):
        source = encoding.decode_tensor(parcels[root].tensor)
    else:
        sizes = [count * _row_bytes(result) for count in rows]
        member.run(
            member.choose.scatter(bytes_of(result if source is None else source), sizes, root)
        )
    if source is not None:
        result[...] = source[start : start + len(result)]
    return arrays.like(x, result)


def all_to_all(member: Communicator, x: Any, counts: Any = None) -> Array:
    """Send some rows to each rank, and concatenate what each sent here."""
    return arrays.like(x, exchange(member, arrays.read(x), counts)[0])


def exchange(
    member: Communicator, source: Array, counts: Any, into: Array | None = None
) -> tuple[Array, list[int]]:
    """Make an all-to-all. Also return how many rows each rank sent here."""
    rank, size = member.rank, member.size
    mine, row = row_counts(source.shape, size, counts), _row_bytes(source)
    signature = sign("all_to_all", row_layout(source))
    inline = _fits(member, source, size - 1)
    parcels = _post(
        member, signature, source, inline=inline, counts=None if counts is None else mine
    )
    # Ranks that split evenly share one list, so this does not grow with the square of the group.
    even = {n: row_counts((n,), size) for n in {parcel.tensor.shape[0] for parcel in parcels}}
    rows = [parcel.counts or even[parcel.tensor.shape[0]] for parcel in parcels]

    coming = [sent[rank] for sent in rows]
    result = arrays.room((sum(coming), *source.shape[1:]), source.dtype, into, source)
    incoming = blocks_of(bytes_of(result), bounds_of(coming, row))
    if all(map(_has_data, parcels)):
        for space, sent, parcel in zip(incoming, rows, parcels, strict=True):
            start = sum(sent[:rank]) * row
            space[:] = parcel.tensor.data[start : start + len(space)]
    else:
        outgoing = blocks_of(bytes_of(source), bounds_of(mine, row))
        largest = row * max(max(p.counts or even[p.tensor.shape[0]][:1]) for p in parcels)
        member.run(
            member.choose.all_to_all(outgoing, incoming, lambda a, b: rows[a][b] * row, largest)
        )
    return result, coming


def _post(
    member: Communicator,
    signature: bytes,
    array: Array | None,
    *,
    inline: bool,
    counts: list[int] | None = None,
) -> list[Parcel]:
    """Open a call, and return every rank's parcel."""
    encode = encoding.encode_tensor if inline else encoding.encode_layout
    mine = Parcel(tensor=None if array is None else encode(array), counts=counts)
    return [Parcel.FromString(bytes(p)) for p in member.open(signature, mine.SerializeToString())]


def _fits(member: Communicator, array: Array, senders: int) -> bool:
    return member.size > 1 and array.nbytes * senders <= tuning.INLINE_BYTES // 2


def _has_data(parcel: Parcel) -> bool:
    return bool(parcel.tensor.data) or 0 in parcel.tensor.shape


def _layouts(parcel: Parcel) -> list[str]:
    tensor = parcel.tensor
    return [signatures.spell(tensor.dtype, tensor.shape)] if parcel.HasField("tensor") else []


def _roots(x: Any) -> Any:
    if x is None:
        raise InvalidArgumentError("the root must give an array, not None")
    return x


def _row_bytes(array: Array) -> int:
    return math.prod(array.shape[1:]) * array.itemsize
