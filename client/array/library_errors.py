"""Lets a library catch an op's failure where it would catch NumPy's.

An asynchronous failure is stored until the program clears it. A library such as scikit-learn knows
nothing of that: it puts `try` around a factorization, and takes a return for a success.
"""

import functools
import inspect
import traceback
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from ringleader.client.dispatch import dispatcher, placement
from ringleader.client.dispatch.scopes import scope
from ringleader.client.tensors.operands import value_of
from ringleader.client.tensors.tensor import Tensor, tensor_of
from ringleader.core.ops import OpDef


def apply_for_caller(op: OpDef, /, *operands: Any, **attributes: Any) -> list[Tensor]:
    """Like `apply_all`, but as in sync mode if the calling module does not import ringleader."""
    inputs = [*map(value_of, operands)]
    client = placement.place(inputs).client
    if scope.trace or client.executor.mode == "sync" or _caller_imports_ringleader():
        return [*map(Tensor, dispatcher.dispatch(op, inputs, attributes))]
    with client.synchronously():
        return [*map(Tensor, dispatcher.dispatch(op, inputs, attributes))]


def raising_at_once(function: Callable[..., Any]) -> Callable[..., Any]:
    """Have a function wait for its ops, for a caller who wrote it as a call of NumPy."""

    @functools.wraps(function)
    def waiting(*args: Any, **options: Any) -> Any:
        # Variables are read first, on the executor that may still have writes to them queued.
        inputs = [tensor_of(x) if isinstance(x, Tensor) else x for x in args]
        named = {k: tensor_of(x) if isinstance(x, Tensor) else x for k, x in options.items()}
        values = [x._value for x in (*inputs, *named.values()) if isinstance(x, Tensor)]
        client = placement.place(values).client
        if scope.trace or client.executor.mode == "sync":
            return function(*inputs, **named)
        with client.synchronously():
            return function(*inputs, **named)

    return waiting


def _caller_imports_ringleader() -> bool:
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if not _is_ours(frame.f_globals.get("__name__")):
            return any(_is_ours(_home(each)) for each in [*frame.f_globals.values()])
    return True


def _home(item: Any) -> object:
    """Return the name of a module, or of the one that defines a function or a class."""
    if issubclass(type(item), ModuleType):
        return item.__name__
    return item.__module__ if type(item) in (FunctionType, type) else None


def _is_ours(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] == "ringleader"
