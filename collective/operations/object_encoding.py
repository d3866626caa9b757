"""JSON values, bytes and arrays, as bytes. Nothing is pickled.

An object is two lengths, a JSON text, and the bytes that the text points to. In the text each dict,
byte string, array and NumPy scalar is an object with one key, its kind.
"""

import json
import struct
from typing import Any

import numpy as np

from ringleader.collective.engine import dtype_names
from ringleader.core.arrays import array_likes
from ringleader.core.arrays.conversion import to_array
from ringleader.core.dtypes import Array, bytes_of
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError
from ringleader.core.text import quoted

MAX_DEPTH = 100
_LENGTHS = struct.Struct("<QQ")


def encode(value: Any) -> Array:
    """Return a value as bytes. A tuple becomes a list, as in JSON."""
    attachments: list[Any] = []
    size = 0

    def attach(data: bytes | memoryview) -> list[int]:
        nonlocal size
        attachments.append(data)
        size += len(data)
        return [size - len(data), size]

    def describe(item: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise InvalidArgumentError(f"the object is nested more than {MAX_DEPTH} deep")
        if isinstance(item, int | float) and type(item) not in (bool, int, float):
            array_likes.check(item)
        match item:
            case None | str() | bool() | int():
                return item
            case bytes() | bytearray():
                return {"bytes": attach(bytes(item))}
            case _ if isinstance(item, np.generic) or hasattr(item, "__dlpack__"):
                array = to_array(item)
                array = np.asarray(array, dtype_names.native(array.dtype), order="C")
                name = dtype_names.encode(array.dtype).decode()
                kind = "scalar" if isinstance(item, np.generic) else "array"
                return {kind: [name, array.shape, *attach(bytes_of(array))]}
            case float():
                return item
            case list() | tuple():
                return [describe(each, depth + 1) for each in item]
            case dict():
                for key in item:
                    if not isinstance(key, str):
                        raise InvalidTypeError(f"a dict's keys must be strings, not {quoted(key)}")
                return {"dict": {key: describe(each, depth + 1) for key, each in item.items()}}
        raise InvalidTypeError(
            f"cannot send a {type(item).__name__}: use JSON values, bytes and arrays"
        )

    text = json.dumps(describe(value, 0)).encode()
    lengths = _LENGTHS.pack(len(text), size)
    return np.frombuffer(bytearray().join([lengths, text, *attachments]), np.uint8)


def decode_all(encoded: Array) -> list[Any]:
    """Return the values whose encodings lie one after another."""
    values, rest = [], bytes_of(encoded)
    while rest:
        text_bytes, attached_bytes = _LENGTHS.unpack_from(rest)
        end = (middle := _LENGTHS.size + text_bytes) + attached_bytes
        values.append(_decode(rest[_LENGTHS.size : middle], rest[middle:end]))
        rest = rest[end:]
    return values


def decode(encoded: Array) -> Any:
    """Invert `encode`."""
    return decode_all(encoded)[0]


def _decode(text: memoryview, attached: memoryview) -> Any:
    def build(item: Any) -> Any:
        match item:
            case list():
                return [build(each) for each in item]
            case {"dict": entries}:
                return {key: build(each) for key, each in entries.items()}
            case {"bytes": [start, end]}:
                return bytes(attached[start:end])
            case {"array": [dtype, shape, start, end]}:
                return np.ndarray(
                    shape, dtype_names.decode(dtype.encode()), attached[start:end]
                ).copy()
            case {"scalar": description}:
                return build({"array": description})[()]
        return item

    return build(json.loads(bytes(text)))
