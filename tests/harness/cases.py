"""Random calls of every collective, each with what NumPy says that every rank should get."""

import dataclasses
import random

import numpy as np

from ringleader.core.dtypes import named
from tests.harness.arrays import TYPE_CODES, assert_same, folded, ops_for, random_array

KINDS = [
    *("all_reduce", "reduce", "reduce_scatter"),
    *("broadcast", "all_gather", "gather", "scatter", "all_to_all"),
]
TINY_TUNING = {
    "INLINE_BYTES": 96,
    "SHM_INLINE_BYTES": 96,
    "SEGMENT_BYTES": 64,
    "SOCKET_SEGMENT_BYTES": 64,
    "WORKING_SPACE_BYTES": 512,
}


def unaligned(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def strided(array):
    return np.stack([array, np.zeros_like(array)], axis=-1)[..., 0]


def read_only(array):
    return np.broadcast_to(array, array.shape)


def big_endian(array):
    return array.astype(array.dtype.newbyteorder(">")) if array.dtype.kind != "V" else array


LAYOUTS = {
    "packed": np.array,
    "strided": strided,
    "reversed": lambda array: np.flip(np.flip(array).copy()) if array.ndim else array.copy(),
    "fortran": lambda array: np.array(array, order="F"),
    "big-endian": big_endian,
    "unaligned": unaligned,
    "read-only": read_only,
}


@dataclasses.dataclass
class Case:
    kind: str
    inputs: list
    options: list
    expected: list

    def call(self, group):
        return getattr(group, self.kind)(self.inputs[group.rank], **self.options[group.rank])

    def check(self, results):
        for result, expected, x in zip(results, self.expected, self.inputs, strict=True):
            if expected is None:
                assert result is None
            else:
                assert_same(result, expected if x is None else expected.astype(x.dtype))


def random_case(kind, size, seed, *, any_order=False, bfloat16=True):
    """With `any_order`, values are such that no order of adding or multiplying them rounds."""
    rng = random.Random(f"{kind} {size} {seed}")
    code, root = rng.choice([*TYPE_CODES, *["bfloat16"] * bfloat16]), rng.randrange(size)
    dtype = named(code) if code == "bfloat16" else np.dtype(code)
    op, rest = rng.choice(ops_for(dtype)), rng.choice([(), (), (3,), (0,), (2, 5)])

    def length():
        return rng.choice([0, 1, size - 1, size, rng.randrange(20), rng.randrange(400)])

    def make(shapes):
        arrays = [random_array(rng.getrandbits(32), shape, dtype) for shape in shapes]
        if any_order and dtype.kind not in "biu":
            arrays = [np.asarray(np.sign(a.real.astype(float))).astype(dtype) for a in arrays]
        return arrays

    def cut(array):
        if rng.random() < 0.5:
            return None, np.array_split(array, size)
        cuts = sorted(rng.randint(0, len(array)) for _ in range(size - 1))
        parts = np.split(array, cuts)
        return [len(part) for part in parts], parts

    def on_root(value):
        return [value if rank == root else None for rank in range(size)]

    scalar = rng.random() < 0.1 and kind in (
        "all_reduce",
        "reduce",
        "broadcast",
        "all_gather",
        "gather",
    )
    arrays = make([() if scalar else (length(), *rest)] * size)
    options, per_rank = {}, None
    if kind in ("all_reduce", "reduce", "reduce_scatter"):
        options["op"], expected = op, [folded(arrays, op)] * size
    if kind in ("reduce", "broadcast", "gather", "scatter"):
        options["root"] = root
    match kind:
        case "reduce":
            expected = on_root(expected[0])
        case "reduce_scatter":
            options["counts"], expected = cut(expected[0])
        case "broadcast":
            arrays, expected = on_root(arrays[0]), [arrays[0]] * size
        case "scatter":
            options["counts"], expected = cut(arrays[0])
            arrays = on_root(arrays[0])
        case "all_gather" | "gather":
            options["stack"] = rng.random() < 0.3
            if not (scalar or options["stack"]):
                arrays = make([(length(), *rest) for _ in range(size)])
            whole = np.stack(arrays) if scalar or options["stack"] else np.concatenate(arrays)
            expected = on_root(whole) if kind == "gather" else [whole] * size
        case "all_to_all":
            arrays = make([(length(), *rest) for _ in range(size)])
            counts, parts = zip(*map(cut, arrays), strict=True)
            per_rank = [{"counts": each} for each in counts]
            expected = [np.concatenate(column) for column in zip(*parts, strict=True)]
    inputs = [a if a is None else rng.choice(list(LAYOUTS.values()))(a) for a in arrays]
    return Case(kind, inputs, per_rank or [options] * size, expected)
