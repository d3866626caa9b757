"""Ops on mutable state. A variable's tensor is a `Cell`, which only these ops are given."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from ringleader.core import cuda
from ringleader.core.dtypes import Array
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.ops import indexing, rules
from ringleader.core.ops.calculus import same
from ringleader.core.ops.table import OpDef, Spec, define, find_op
from ringleader.core.references import is_private


class Cell:
    """A variable's value. Readers share its array, so a writer copies one that is still in use."""

    def __init__(self, array: Array, gpu: int | None = None) -> None:
        self.gpu = gpu
        self.dtype, self.shape, self.nbytes = array.dtype, array.shape, array.nbytes
        self.lock = threading.Lock()
        # If this is the first shard of a variable: held throughout a call on all of the shards.
        self.transaction_lock = threading.Lock()
        # If this is any shard: names the last write that reached it.
        self.version = 0
        self._array: Array = cuda.move(array, gpu)

    def read(self) -> Array:
        """Return the value, which no later write will change."""
        with self.lock:
            return self._array

    def replace(self, value: Array) -> None:
        """Assign a new value from any device, without changing the array that readers hold."""
        if (value.dtype, value.shape) != (self.dtype, self.shape):
            value = np.broadcast_to(cuda.to_host(value), self.shape).astype(self.dtype)
        if self.gpu is not None or type(value) is not np.ndarray:
            value = cuda.move(value, self.gpu)
        with self.lock:
            self._array = value

    def private(self) -> Array:
        """Return the value as an array that nobody else holds. Hold `lock` while changing it."""
        if not is_private(lambda: self._array):
            self._array = self._copy()
        return self._array

    @contextlib.contextmanager
    def on_host(self) -> Iterator["Cell"]:
        """Lend a block the variable in host memory, and keep what the block writes to it."""
        with self.lock:
            yield (borrowed := Cell(self._array))
            self._array = cuda.move(borrowed.read(), self.gpu)

    def _copy(self) -> Array:
        with contextlib.nullcontext() if self.gpu is None else cuda.running_on(self.gpu):
            return self._array.copy()


def _create_rule(x: Spec) -> Spec:
    if not x.known:
        raise InvalidArgumentError(f"a variable's shape must be known, and {x} is not")
    return x


def _assign_rule(variable: Spec, value: Spec) -> list[Spec]:
    rules.require_writable(value.dtype, variable.dtype)
    rules.require_broadcasts_to(value.shape, variable.shape)
    return []


def _update(name: str, ufunc: np.ufunc) -> OpDef:
    def kernel(cell: Cell, value: Array) -> list[Array]:
        if value.dtype is not cell.dtype and cell.dtype.kind in "iu":
            value = value.astype(cell.dtype)  # Signed with unsigned would go through float64.
        with cell.lock:
            array = cell.private()
            ufunc(array, value, array)
        return []

    def rule(variable: Spec, value: Spec) -> list[Spec]:
        rules.probe(ufunc, variable, value)
        return _assign_rule(variable, value)

    return _writer(name, kernel, rule, access="update")


def _scatter_add(cell: Cell, indices: Array, updates: Array) -> list[Array]:
    with cell.lock:
        indexing.add_at(cell.private(), indices, updates)
    return []


def _scatter_add_rule(variable: Spec, indices: Spec, updates: Spec) -> list[Spec]:
    rules.require_integers(indices, "indices")
    indexing.writing_rule(variable, updates, indices, key=(indexing.TENSOR,))
    return []


def _apply(cell: Cell, *operands: Array, key: indexing.Key, op: str, options: Any) -> list[Array]:
    definition, index = _pure(op), indexing.numpy_index(key, ())
    with cell.lock:
        # Without an ellipsis, NumPy would copy a single element.
        part = cell.private()[index if indexing.ELLIPSIS in key else (*index, ...)]
        if definition.in_place:
            definition.in_place(part, *operands, **dict(options))
        else:
            part[...] = definition.kernel(part, *operands, **dict(options))
    return []


def _apply_rule(
    variable: Spec, *operands: Spec, key: indexing.Key, op: str, options: Any
) -> list[Spec]:
    (part,) = indexing.getitem.infer([variable], {"key": key})
    return _assign_rule(part, *_pure(op).infer([part, *operands], dict(options)))


def _pure(name: str) -> OpDef:
    if (op := find_op(name)).stateful or op.takes_context or op.many_outputs:
        raise InvalidArgumentError(f"{name} cannot give a variable its value")
    return op


_writer = functools.partial(define, stateful=True, many_outputs=True)

create = define("variable", Cell, _create_rule, stateful=True, takes_strings=True)
_reader = functools.partial(define, linear=True, stateful=True, takes_strings=True)
read = _reader("variable.read", Cell.read, lambda variable: variable, same, access="read")
fetch = _reader("variable.fetch", Cell.read, lambda variable: variable, access="fetch")
assign = _writer(
    "variable.assign",
    lambda cell, value: cell.replace(value) or [],
    _assign_rule,
    access="assign",
    takes_strings=True,
)
assign_add = _update("variable.assign_add", np.add)
assign_sub = _update("variable.assign_sub", np.subtract)
# `variable[key] = op(variable[key], *operands, **options)`, with no other write in between.
apply = _writer("variable.apply", _apply, _apply_rule, access="assign", takes_strings=True)
scatter_add = _writer("variable.scatter_add", _scatter_add, _scatter_add_rule, access="update")
