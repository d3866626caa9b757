"""The dtypes that the engine moves, and their names on the wire.

Beyond those of tensors there are datetimes, timedeltas and records, whose name is JSON.
"""

import functools
import json
import math
import re
from typing import Any

import numpy as np

from ringleader.core import dtypes
from ringleader.core.dtypes import DType
from ringleader.core.errors import DataLossError, InvalidTypeError

_OTHER = re.compile(r"(datetime|timedelta)64(\[\w+\])?|[SUV][0-9]{1,9}")
_MAX_NAME_BYTES = 64 << 10


def native(dtype: DType) -> DType:
    """Return `dtype` in this machine's byte order, or raise if its elements are not plain bytes."""
    return decode(encode(dtype))


def has_gaps(dtype: DType) -> bool:
    """Whether some of a record's bytes are in no field. In a view, they may be another field's."""
    return dtype.kind == "V" and _bytes_in_fields(dtype) != dtype.itemsize


def is_plain(dtype: DType) -> bool:
    """Whether the engine can take arrays of this dtype as they are."""
    try:
        return dtype == native(dtype) and not has_gaps(dtype)
    except InvalidTypeError:
        return False


@functools.lru_cache(1024)
def encode(dtype: DType) -> bytes:
    """Return a dtype's name, which is the same in either byte order."""
    description = _describe(dtype)
    text = description if isinstance(description, str) else json.dumps(description)
    if len(text) > _MAX_NAME_BYTES:
        raise InvalidTypeError(f"a record's fields may take {_MAX_NAME_BYTES} bytes to describe")
    return text.encode()


@functools.lru_cache(1024)
def decode(name: bytes) -> DType:
    """Invert `encode`, for a name that may have come from another process."""
    try:
        return _build(json.loads(name) if name.startswith(b"{") else name.decode())
    except (TypeError, ValueError, OverflowError, RecursionError):
        raise DataLossError("a frame names no dtype that is known here") from None


def _bytes_in_fields(dtype: DType) -> int:
    if dtype.subdtype:
        return _bytes_in_fields(dtype.subdtype[0]) * math.prod(dtype.subdtype[1])
    if dtype.names:
        return sum(_bytes_in_fields(dtype[name]) for name in dtype.names)
    return dtype.itemsize


def _describe(dtype: DType) -> Any:
    if dtype.subdtype:
        return [_describe(dtype.subdtype[0]), dtype.subdtype[1]]
    if dtype.fields is not None:
        fields: list[Any] = [(name, *dtype.fields[name]) for name in dtype.names or ()]
        if any(not isinstance(title, str) for field in fields for title in field[3:]):
            raise InvalidTypeError("a field's title must be a string")
        described = [[name, _describe(kind), *place] for name, kind, *place in fields]
        return {"fields": described, "itemsize": dtype.itemsize}
    if dtype.kind in "mM":
        return dtype.name
    if dtype.type is np.void or (dtypes.is_string(dtype) and not dtype.itemsize):
        return f"{dtype.kind}{dtype.itemsize}"
    try:
        return dtypes.name_of(dtypes.as_dtype(dtype))
    except InvalidTypeError:
        raise InvalidTypeError(
            f"dtype {dtype} is not supported: use numbers, bools, times, fixed-width strings, "
            "or records of those"
        ) from None


def _build(description: Any) -> DType:
    match description:
        case str() if _OTHER.fullmatch(description):
            return np.dtype(description)
        case str():
            return dtypes.named(description)
        case [element, [*shape]]:
            return np.dtype((_build(element), tuple(shape)))
        case {"fields": [*fields], "itemsize": int(itemsize)}:
            specification: Any = {
                "names": [name for name, *_ in fields],
                "formats": [_build(kind) for _, kind, *_ in fields],
                "offsets": [offset for _, _, offset, *_ in fields],
                "titles": [title[0] if title else None for _, _, _, *title in fields],
                "itemsize": itemsize,
            }
            record: DType = np.dtype(specification)
            return record
    raise TypeError
