"""Each parser, with good input to start from and what must hold of anything that it accepts."""

import dataclasses
import io
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from ringleader.cluster.bootstrap import host_list
from ringleader.cluster.config.address import Address
from ringleader.collective.engine import dtype_names, header
from ringleader.collective.engine.header import Descriptor, Header, Layout
from ringleader.collective.engine.native_core import native
from ringleader.core import dtypes, encoding
from ringleader.core.device_name import DeviceName
from ringleader.core.graphs import files, graph, messages
from ringleader.errors import DataLossError
from ringleader.proto import core_pb2
from ringleader.proto.worker_pb2 import Batch, Op
from ringleader.runtime import batches
from ringleader.storage.arrays import array_files, formats, npz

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


def _frame(data):
    """The C parser and the Python one must accept the same frames, and read them alike."""
    found = native.parse_frame(data, 3)
    try:
        start = Header.parse(data)
        described = data[header.HEADER_BYTES :][: start.descriptor_bytes]
        has_descriptor = start.kind <= header.ANNOUNCEMENT
        layout = Descriptor.parse(start, described, 3).layout if has_descriptor else None
    except DataLossError:
        assert found is None
        raise
    assert found == (start, layout.encode() if layout else b"", layout.row_bytes if layout else 0)


def _frame_seeds():
    yield Header(header.CREDIT, rows=5).encode()
    yield Header(header.FRAGMENT, body_bytes=9).encode()
    for x in ARRAYS:
        layout = Layout(x.itemsize, x.ndim, x.shape[1:], dtype_names.encode(x.dtype)).encode()
        rows = len(x) if x.ndim else 1
        counts = header.encode_counts([0, rows, 0]) * 2
        for kind, flags, described in [
            (header.MESSAGE, 0, layout),
            (
                header.CALL,
                header.INLINE | header.HAS_COUNTS | header.HAS_OUT_COUNTS,
                counts + layout,
            ),
        ]:
            yield (
                Header(kind, flags, 1, 7, rows, rows, len(described), x.nbytes).encode() + described
            )


def _dtype_name(data):
    assert not dtype_names.decode(data).hasobject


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


@dataclasses.dataclass
class _File:
    data: bytes
    url: str = "a file"
    id: None = None

    @property
    def size(self):
        return len(self.data)

    def read_into(self, offset, space, within=None):
        space[:] = self.data[offset : offset + len(space)]


def _array_file(data):
    spec = array_files.describe(_File(data), None, None)
    # A compressed array may be far larger than its file.
    if spec.nbytes < 1 << 24:
        assert array_files.read(_File(data), None, None, spec).shape == spec.shape


def _compressed(array):
    np.savez_compressed(file := io.BytesIO(), array)
    return [file.getvalue()]


def _graph(data):
    assert str(parsed := graph.parse(data)) == str(graph.parse(messages.encode(parsed)))


def _program(data):
    instructions, count = batches.read_program(_decode(Batch, data))
    assert count <= len(instructions)


_ARRAY_FILES = [formats.npy_parts(ARRAYS[0]), formats.safetensors_parts({"x": ARRAYS[0]})]
_ARRAY_FILES += [npz.parts({"x": ARRAYS[0]}), _compressed(ARRAYS[0])]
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
    "frames": Target([*_frame_seeds()], _frame),
    "dtype-names": Target(
        [
            dtype_names.encode(np.dtype(d))
            for d in ["M8[5s]", "U3", [("a", "f4", (2,)), ("b", "i1,S2")]]
        ],
        _dtype_name,
    ),
    "device-names": Target(
        [b"/job:worker/replica:0/task:12/device:CPU:3", b"cpu:*", b"/task:1/device:*:0"],
        _device_name,
    ),
    "host-lists": Target(
        [b"n[009-011],b04-[09-10]", b"r[1-2]n[1,3-4].x", b"2(x3),1(x2),7"], _host_list
    ),
    "addresses": Target([b"grpc://a.b-c:2222", b"[fe80::1%eth0]:65535", b"10.0.0.1:0"], _address),
}
