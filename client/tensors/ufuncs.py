"""What NumPy's ufuncs do when they are given a tensor."""

from typing import Any

import numpy as np

from ringleader.client.tensors.operands import value_of
from ringleader.client.tensors.tensor_state import TensorState
from ringleader.client.tensors.views.writes import Write
from ringleader.core.dtypes import Array
from ringleader.core.ops import OPS, OpDef, indexing

# The ops behind Python's operators. NumPy has a ufunc of each name.
_OPERATOR_NAMES = (
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "pow", "matmul"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
)
_OPERATORS = {getattr(np, name): OPS[name] for name in _OPERATOR_NAMES}


def operator_op(ufunc: np.ufunc, method: str, inputs: Any, options: Any) -> OpDef | None:
    """Return the op for a call that comes from an operator, as in `array + tensor`."""
    plain = method == "__call__" and not options and isinstance(inputs[0], np.ndarray | np.generic)
    return _OPERATORS.get(ufunc) if plain else None


def call(ufunc: np.ufunc, method: str, inputs: Any, options: Any) -> Any:
    """Have NumPy compute on copies of the tensors, and write back those that it is to change."""
    arrays: dict[int, Array] = {}
    # A result that is true or false has no gradient to lose.
    is_predicate = all(types.endswith("?") for types in ufunc.types if "O" not in types)

    def fetched(x: Any) -> Any:
        if not isinstance(x, TensorState):
            return x
        if id(x) not in arrays:
            if not is_predicate:
                x._check_untracked()
            arrays[id(x)] = x._to_numpy(None)
        return arrays[id(x)]

    targets = inputs[:1] if method == "at" else options.get("out", ())
    options = {k: tuple(map(fetched, v)) if k == "out" else fetched(v) for k, v in options.items()}
    result = getattr(ufunc, method)(*map(fetched, inputs), **options)
    written = {id(arrays[id(x)]): x for x in targets if isinstance(x, TensorState)}
    for tensor in written.values():
        elements = value_of(arrays[id(tensor)])
        tensor._store(Write(indexing.setitem, [elements], {"key": (indexing.ELLIPSIS,)}))
    if isinstance(result, tuple):
        return tuple(written.get(id(each), each) for each in result)
    return written.get(id(result), result)
