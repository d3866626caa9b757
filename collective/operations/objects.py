"""Collectives on JSON values, bytes and arrays. Nothing is pickled.

An object is encoded as the length of a JSON text, the text, and the bytes that it points to. In
the text each dict, byte string, array and NumPy scalar is an object with one key, its kind.
"""

import json
import struct
from typing import Any

import numpy as np

from ringleader.collective import arrays
from ringleader.collective.algorithms.steps import blocks_of, bounds_of
from ringleader.collective.communicator import Communicator
from ringleader.collective.operations import moving
from ringleader.collective.operations.arguments import rank_in
from ringleader.core import dtypes
from ringleader.core.dtypes import Array, bytes_of
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError
from ringleader.core.text import quoted

MAX_DEPTH = 100
_LENGTH = struct.Struct("<Q")


def broadcast_object(member: Communicator, value: Any, root: Any) -> Any:
    """Give every rank a copy of the root's value."""
    encoded = encode(value) if member.rank == rank_in(member.size, root, "root") else None
    return decode(bytes_of(moving.broadcast(member, encoded, root, encoded, "broadcast_object")))


def all_gather_object(
    member: Communicator, value: Any, kind: str = "all_gather_object"
) -> list[Any]:
    """Give every rank a list of all the ranks' values."""
    encoded, sizes = moving.collect(member, kind, encode(value), False, None)
    return [decode(block) for block in blocks_of(bytes_of(encoded), bounds_of(sizes))]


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
        match item:
            case None | str() | bool() | int():
                return item
            case bytes() | bytearray():
                return {"bytes": attach(bytes(item))}
            case _ if isinstance(item, np.generic) or hasattr(item, "__dlpack__"):
                array = arrays.read(item)
                kind = "scalar" if isinstance(item, np.generic) else "array"
                return {kind: [dtypes.name_of(array.dtype), array.shape, *attach(bytes_of(array))]}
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
    return np.frombuffer(bytearray().join([_LENGTH.pack(len(text)), text, *attachments]), np.uint8)


def decode(data: memoryview) -> Any:
    """Invert `encode`."""
    end_of_text = _LENGTH.size + _LENGTH.unpack_from(data)[0]
    attached = data[end_of_text:]

    def build(item: Any) -> Any:
        match item:
            case list():
                return [build(each) for each in item]
            case {"dict": entries}:
                return {key: build(each) for key, each in entries.items()}
            case {"bytes": [start, end]}:
                return bytes(attached[start:end])
            case {"array": [dtype, shape, start, end]}:
                return np.frombuffer(attached[start:end], dtypes.named(dtype)).reshape(shape).copy()
            case {"scalar": description}:
                return build({"array": description})[()]
        return item

    return build(json.loads(bytes(data[_LENGTH.size : end_of_text])))
