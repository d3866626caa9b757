"""Each parser, with good input to start from and what must hold of anything that it accepts."""

import math
import struct
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from ringleader.cluster import host_list
from ringleader.cluster.address import Address
from ringleader.collective.algorithms import opening
from ringleader.collective.transport import framing
from ringleader.core import dtypes, encoding
from ringleader.core.device_name import DeviceName
from ringleader.core.graphs import files, graph, messages
from ringleader.errors import DataLossError
from ringleader.proto import core_pb2
from ringleader.proto.data_plane_pb2 import Transfer
from ringleader.proto.worker_pb2 import Batch, Op
from ringleader.runtime import batches
from ringleader.runtime.memory import Budget
from ringleader.storage import formats, layout

ARRAYS = [
    np.arange(6, dtype="f4").reshape(2, 3),
    np.array(True),
    np.zeros((0, 7), "i8"),
    np.ones(3, "c16"),
    np.ones((1,) * 20, dtypes.named("bfloat16")),
]


class Target(NamedTuple):
    """`parse` may raise only a RingleaderError."""

    seeds: list[bytes]
    parse: Callable[[bytes], None]


def _decode(kind, data):
    try:
        return kind.FromString(data)
    except DecodeError:
        raise DataLossError("protobuf refuses it") from None


def _tensor(data):
    array = encoding.decode_tensor(message := _decode(core_pb2.Tensor, data))
    assert array.shape == tuple(message.shape) and array.nbytes == len(message.data)


def _attribute(data):
    encoding.encode_attribute(encoding.decode_attribute(_decode(core_pb2.Attribute, data)))


def _error(data):
    assert "\x1b" not in str(encoding.decode_error(_decode(core_pb2.Error, data)))


def _feed(steps, data):
    """Run an algorithm as a link would."""
    try:
        while True:
            for _, space in next(steps).receives:
                if len(space) > len(data):
                    raise DataLossError("the link closed")
                space[:], data = data[: len(space)], data[len(space) :]
    except StopIteration as finished:
        return finished.value


def _frame(data):
    header, array = _feed(framing.receive(0, lambda _, size: Budget(1 << 20).charge(size)), data)
    assert array is None or array.size == math.prod(header.tensor.shape)


def _opening(data):
    """The first byte picks a group that opens in one step or in several."""
    size = 9 if data[:1] == b"9" else 2
    payloads = _feed(opening.open_call(0, size, 1, b"barrier()", b"x"), data[1:])
    assert payloads is None or len(payloads) == size


def _opening_seed(counts):
    def message(count):
        body = b"x" * count + struct.pack(f"<{count}I", *[1] * count)
        return struct.pack("<III", 1, 16, len(body)) + b"barrier()".ljust(16, b"\0") + body

    return b"".join(map(message, counts))


def _device_name(data):
    name = DeviceName.parse(data.decode(errors="surrogateescape"))
    assert DeviceName.parse(str(name)) == name


def _host_list(data):
    text = data.decode(errors="surrogateescape")
    expand = host_list.expand_counts if text[:1].isdigit() else host_list.expand_hosts
    assert 0 < len(expand(text)) <= host_list.MAX_ENTRIES


def _address(data):
    address = Address.parse(data.decode(errors="surrogateescape"))
    assert Address.parse(str(address)) == address


class _File(NamedTuple):
    data: bytes
    url: str = "a file"

    @property
    def size(self):
        return len(self.data)

    def read_into(self, offset, space, within=None):
        space[:] = self.data[offset : offset + len(space)]


def _array_file(data):
    where = formats.find_layout(_File(data), None)
    assert layout.read(_File(data), where, None).shape == where.shape


def _graph(data):
    assert str(parsed := graph.parse(data)) == str(graph.parse(messages.encode(parsed)))


def _program(data):
    instructions, count = batches.read_program(_decode(Batch, data))
    assert count <= len(instructions)


_ARRAY_FILES = [formats.npy_parts(ARRAYS[0]), formats.safetensors_parts({"x": ARRAYS[0]})]
_GRAPH = files.read(Path(__file__).parents[1] / "core/graphs/version_1.graph")
_BATCH = Batch(ops=[Op(name="add")], program=[1, 7, 2, 0, 9, 0, 9])

TARGETS = {
    "array-files": Target([b"".join(parts) for parts in _ARRAY_FILES], _array_file),
    "graphs": Target([_GRAPH], _graph),
    "batches": Target([_BATCH.SerializeToString()], _program),
    "tensors": Target([encoding.encode_tensor(a).SerializeToString() for a in ARRAYS], _tensor),
    "attributes": Target(
        [encoding.encode_attribute((1, (2.5, "a", None), np.dtype("f2"))).SerializeToString()],
        _attribute,
    ),
    "errors": Target(
        [core_pb2.Error(code=14, kind="PeerLostError", message="lost").SerializeToString()], _error
    ),
    "frames": Target(
        [b"".join(d for _, d in framing.frame(0, Transfer(tag=3), a)) for a in [None, *ARRAYS]],
        _frame,
    ),
    "openings": Target([b"2" + _opening_seed([1]), b"9" + _opening_seed([1, 2, 4, 1])], _opening),
    "device-names": Target(
        [b"/job:worker/replica:0/task:12/device:CPU:3", b"cpu:*", b"/task:1/device:*:0"],
        _device_name,
    ),
    "host-lists": Target(
        [b"n[009-011],b04-[09-10]", b"r[1-2]n[1,3-4].x", b"2(x3),1(x2),7"], _host_list
    ),
    "addresses": Target([b"grpc://a.b-c:2222", b"[fe80::1%eth0]:65535", b"10.0.0.1:0"], _address),
}
