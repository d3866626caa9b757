"""What both lanes do with a part's arrays."""

import numpy as np

from ringleader.collective.engine import dtype_names
from ringleader.collective.engine.header import Layout
from ringleader.collective.engine.plan import FROM_ROOT, OF_MESSAGE, REDUCES, STACKS, Part
from ringleader.core.dtypes import Array
from ringleader.core.errors import DataLossError


def rows_and_layout(part: Part) -> tuple[int, Layout | None]:
    """Return the rows of the input, and the layout of the result if this rank can know it."""
    flags, source = part.plan.flags, part.source
    if (array := part.target if source is None else source) is None:
        return 0, None
    shape = array.shape
    concatenates = not flags & (REDUCES | FROM_ROOT | OF_MESSAGE)
    if source is not None and (flags & STACKS or (concatenates and not shape)):
        shape = (1, *shape)
    rows = 0 if source is None else shape[0] if shape else 1
    return rows, Layout(array.itemsize, len(shape), shape[1:], part.plan.dtype_name)


def new_array(part: Part, layout: Layout, rows: int) -> Array:
    """Return room for a result that another rank has described."""
    if part.staging and (staged := part.staging.allocate(layout.encode(), rows)) is not None:
        return staged
    dtype = dtype_names.decode(layout.dtype_name)
    if dtype.itemsize != layout.itemsize:
        raise DataLossError("the dtype that came does not have the size that came with it")
    return np.empty(layout.shape(rows), dtype)


def pack(part: Part) -> None:
    """Fill the source from its pieces."""
    for piece, place in _places(part.source, part.packed):
        place[...] = piece


def unpack(part: Part) -> None:
    """Copy the target into its pieces."""
    for piece, place in _places(part.target, part.unpacked):
        piece[...] = place


def _places(whole: Array | None, pieces: tuple[Array, ...] | None) -> list[tuple[Array, Array]]:
    if whole is None or not pieces:
        return []
    ends = np.cumsum([piece.size for piece in pieces])
    places = np.split(whole.reshape(-1), ends[:-1])
    return [(each, place.reshape(each.shape)) for each, place in zip(pieces, places, strict=True)]
