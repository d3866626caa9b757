"""Where an array lies in a file, and how to read some of its rows."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ringleader.core import dtypes
from ringleader.core.dtypes import Array, DType, Shape
from ringleader.core.errors import DataLossError, InvalidArgumentError, InvalidTypeError
from ringleader.core.ops import Spec, rules
from ringleader.core.text import quoted
from ringleader.storage import parallel
from ringleader.storage.arrays.slabs import Box
from ringleader.storage.filesystems.backend import Reader
from ringleader.storage.filesystems.local import LocalReader

# In Fortran order a shard is a run in each column. Many short runs are read with their gaps.
_MAX_SHORT_RUNS = 64
_SHORT_RUN_BYTES = 512
_BAND_BYTES = 8 << 20


class StoredArray(NamedTuple):
    """An array in a file. `dtype` may have either byte order."""

    dtype: DType
    shape: Shape
    offset: int
    fortran: bool = False
    # Whether it must be read from start to end, by one thread.
    sequential: bool = False

    def check(self, reader: Reader) -> "StoredArray":
        """Refuse an array that is impossible, or that the file is too short for."""
        spec = rules.new_tensor(dtypes.as_dtype(self.dtype), self.shape)
        if (end := self.offset + spec.nbytes) > reader.size:
            raise DataLossError(
                f"{reader.url} is cut short: it has {reader.size:,} of {end:,} bytes"
            )
        return self

    def spec(self, shard: Any) -> Spec:
        """Return what reading a shard gives."""
        shape = self.shape if shard is None else (len(rows_of(self.shape, shard)), *self.shape[1:])
        return Spec(dtypes.as_dtype(self.dtype), shape)


def check_shard(shard: Any) -> tuple[int, int] | None:
    """Read a user's `(i, n)`."""
    if shard is None:
        return None
    if not (
        isinstance(shard, tuple | list)
        and len(shard) == 2
        and all(isinstance(n, int | np.integer) for n in shard)
    ):
        raise InvalidTypeError(f"shard is (i, n), for part i of n, not {quoted(shard)}")
    if not 0 <= shard[0] < shard[1]:
        raise InvalidArgumentError(f"there is no shard {shard[0]} among {shard[1]}")
    return int(shard[0]), int(shard[1])


def rows_of(shape: Shape, shard: Sequence[int]) -> range:
    """Return the rows that `numpy.array_split` would give to a shard."""
    return box_of(shape, shard)[0]


def box_of(shape: Shape, shard: Sequence[int], axis: int = 0) -> Box:
    """Return a shard's indices. `(i, n, j, m)` cuts shard `(i, n)` again, along `axis`."""
    if not shape:
        raise InvalidArgumentError("a scalar has no rows to shard")
    box = [*map(range, shape)]
    for along, index, count in zip((0, axis), shard[::2], shard[1::2], strict=False):
        each, extra = divmod(len(box[along]), count)
        start, stop = (i * each + min(i, extra) for i in (index, index + 1))
        box[along] = box[along][start:stop]
    return tuple(box)


def subdivided(shard: tuple[int, int] | None, index: int, count: int) -> tuple[int, ...]:
    """Name one of `count` parts of a shard, or with None of the whole."""
    return (*(shard or (0, 1)), index, count)


def read(reader: Reader, stored: StoredArray, shard: Any) -> Array:
    """Return a shard, or with None the whole, in this machine's byte order."""
    dtype, shape = stored.spec(shard)
    first = 0 if shard is None else rows_of(stored.shape, shard).start
    whole = range(stored.offset, stored.offset + math.prod(stored.shape) * dtype.itemsize)
    array = np.empty(shape[::-1] if stored.fortran else shape, dtype)
    if array.size and stored.fortran and shape != stored.shape:
        _read_columns(reader, stored, first, array.reshape(-1, shape[0]), whole)
    elif array.size:
        start = first * math.prod(shape[1:]) * dtype.itemsize
        reader.read_into(stored.offset + start, dtypes.bytes_of(array), whole)
    if not stored.dtype.isnative:
        array.byteswap(inplace=True)
    return array.T if stored.fortran else array


def _read_columns(
    reader: Reader, stored: StoredArray, first: int, columns: Array, whole: range
) -> None:
    height, size = stored.shape[0], columns.itemsize

    def read_run(number: int) -> None:
        start = stored.offset + (number * height + first) * size
        reader.read_into(start, dtypes.bytes_of(columns[number]), whole)

    if len(columns) <= _MAX_SHORT_RUNS or columns[0].nbytes >= _SHORT_RUN_BYTES:
        parallel.each(read_run, range(len(columns)), serially=stored.sequential)
        return
    width = max(1, _BAND_BYTES // (height * size))
    for number in range(0, len(columns), width):
        band = np.empty((len(columns[number : number + width]), height), columns.dtype)
        reader.read_into(stored.offset + number * height * size, dtypes.bytes_of(band), whole)
        columns[number : number + width] = band[:, first : first + columns.shape[1]]


def mapped(reader: Reader, stored: StoredArray, shard: Any) -> Array:
    """Return a shard as read-only memory that the system fills as it is used."""
    if not isinstance(reader, LocalReader):
        raise InvalidArgumentError("only a local file can be mapped")
    if not stored.dtype.isnative or stored.offset % stored.dtype.alignment:
        raise InvalidArgumentError(
            "its data is in another byte order or misaligned, and cannot be mapped"
        )
    data = np.frombuffer(reader.map(), np.uint8)[stored.offset :]
    array = np.ndarray(stored.shape, stored.dtype, data, order="F" if stored.fortran else "C")
    if shard is None:
        return array
    rows = rows_of(stored.shape, shard)
    return array[rows.start : rows.stop]
