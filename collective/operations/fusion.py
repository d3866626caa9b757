"""The all-reduce of a dict of arrays, as one call that packs the small ones of each dtype."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ringleader.collective.algorithms import tuning
from ringleader.collective.engine import dtype_names, native_core
from ringleader.collective.engine.plan import Part, Plan
from ringleader.collective.engine.reduction import check_op
from ringleader.collective.operations import kinds
from ringleader.collective.operations.arrays import Prepared, staged
from ringleader.collective.operations.operands import Operands
from ringleader.collective.operations.planner import Planner
from ringleader.collective.operations.signatures import spell_array
from ringleader.core import cuda
from ringleader.core.dtypes import Array, DType
from ringleader.core.errors import InvalidArgumentError

_CACHED = 64


class _Bucket(NamedTuple):
    plan: Plan
    length: int
    pick: Callable[[tuple[Array, ...]], tuple[Array, ...]]


class _Packing(NamedTuple):
    buckets: list[_Bucket]
    # The large arrays, each by its place in the dict.
    alone: list[tuple[Plan, int]]


class Fuser:
    """Remembers how recent dicts were packed: working that out takes longer than the call."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._packings: dict[tuple[Any, ...], _Packing] = {}

    def prepare(self, x: Mapping[Any, Any], op: Any, out: Any) -> Prepared:
        """Check the arguments. The keys' order need not agree between ranks."""
        keys, inputs, operands = tuple(x), tuple(x.values()), Operands()
        if not (fingerprint := _fingerprint(inputs)) or type(x) is not dict:
            fingerprint = _fingerprint(inputs := tuple(map(operands.read, inputs)))
            x = dict(zip(keys, inputs, strict=True))
        packing = self._packings.get((keys, fingerprint, op)) if type(op) is str else None
        packing = packing or self._packing_for(keys, inputs, fingerprint, check_op(op))

        if out is not None:
            outputs, result = _outputs(keys, inputs, out, operands)
        elif operands.stage:
            outputs = tuple(map(operands.stage.result_like, inputs))
            result = dict(zip(keys, map(operands.result, outputs), strict=True))
        else:
            result = _empty_like(x)
            outputs = tuple(result.values())
        parts = []
        for plan, length, pick in packing.buckets:
            bucket = np.empty(length, plan.dtype)
            parts.append(Part(plan, bucket, bucket, None, None, pick(inputs), pick(outputs)))
        written: list[Array] = []
        for plan, place in packing.alone:
            (source, packed), (target, unpacked) = staged(inputs[place]), staged(outputs[place])
            # Tied weights are one array under two keys, and must not be summed twice.
            if not packed and any(np.may_share_memory(source, other) for other in written):
                source, packed = np.empty_like(source), (source,)
            written.append(target)
            parts.append(Part(plan, source, target, None, None, packed, unpacked))
        if operands.stage:
            parts[0] = parts[0]._replace(staging=operands.stage)
        return Prepared(parts, lambda _: result)

    def _packing_for(
        self, keys: tuple[Any, ...], inputs: tuple[Array, ...], fingerprint: bytes | None, op: str
    ) -> _Packing:
        if not fingerprint:
            return self._pack(keys, inputs, op)
        # Keys such as 1 and 1.0 are equal, and yet are not the same to other ranks.
        key = keys if all(type(each) is str for each in keys) else repr(keys), fingerprint, op
        if (packing := self._packings.get(key)) is None:
            if len(self._packings) >= _CACHED:
                self._packings.clear()
            packing = self._packings[key] = self._pack(keys, inputs, op)
        return packing

    def _pack(self, keys: tuple[Any, ...], inputs: tuple[Array, ...], op: str) -> _Packing:
        names = [repr(key.item() if isinstance(key, np.generic) else key) for key in keys]
        dtypes = [dtype_names.native(array.dtype) for array in inputs]
        order = sorted(range(len(keys)), key=names.__getitem__)
        listed = (f"{names[i]}: {spell_array(dtypes[i], inputs[i].shape)}" for i in order)
        kind = kinds.ALL_REDUCE.serving("all_reduce", tuple(listed))
        plan = functools.partial(self._planner.plan, kind)
        # Copying a large array costs more than the exchange that packing it would save.
        small: dict[DType, list[int]] = {} if keys else {np.dtype(float): []}
        alone = []
        for i in order:
            if inputs[i].nbytes > tuning.SEGMENT_BYTES:
                alone.append((plan(dtypes[i], op, 0), i))
            else:
                small.setdefault(dtypes[i], []).append(i)
        buckets = [
            _Bucket(
                plan(dtype, op if places else "sum", 0),
                sum(inputs[i].size for i in places),
                _picker(places),
            )
            for dtype, places in small.items()
        ]
        return _Packing(buckets, alone)


def _outputs(
    keys: tuple[Any, ...], inputs: tuple[Array, ...], out: Any, operands: Operands
) -> tuple[tuple[Array, ...], Any]:
    """Return the arrays of a user's `out`, and what the call should return."""
    given: Any = (
        tuple(map(out.get, keys)) if isinstance(out, Mapping) and len(out) == len(keys) else None
    )
    if given and (fingerprint := _fingerprint(given, True)) and fingerprint == _fingerprint(inputs):
        return given, out
    if given is None or any(each is None for each in given):
        raise InvalidArgumentError("out must be a dict with an array for each key")
    outputs = tuple(operands.write(each, in_place=True) for each in given)
    for y, x in zip(outputs, inputs, strict=True):
        if (dtype_names.native(y.dtype), y.shape) != (dtype_names.native(x.dtype), x.shape):
            raise InvalidArgumentError(
                f"out is {spell_array(y.dtype, y.shape)}, "
                f"but the result is {spell_array(x.dtype, x.shape)}"
            )
    if all(map(cuda.is_array, given)):
        return outputs, out
    return outputs, dict(zip(keys, map(operands.result, outputs), strict=True))


def _picker(places: Sequence[int]) -> Callable[[tuple[Array, ...]], tuple[Array, ...]]:
    if len(places) > 1:
        return operator.itemgetter(*places)
    return lambda arrays: tuple(arrays[i] for i in places)


def _fingerprint(arrays: tuple[Any, ...], writable: bool = False) -> bytes | None:
    return native_core.native.fingerprint(arrays, writable) if native_core.AVAILABLE else None


def _empty_like(arrays: dict[Any, Array]) -> dict[Any, Array]:
    if native_core.AVAILABLE:
        return native_core.native.empty_like(arrays)
    return {key: np.empty(array.shape, array.dtype) for key, array in arrays.items()}
