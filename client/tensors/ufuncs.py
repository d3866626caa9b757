"""What NumPy's ufuncs do when they are given a tensor."""

from typing import Any

import numpy as np

from ringleader.client.tensors.operands import value_of
from ringleader.client.tensors.tensor_state import TensorState
from ringleader.client.tensors.views.writes import Write
from ringleader.core.dtypes import Array
from ringleader.core.ops import OpDef, elementwise, indexing, linalg

_OPERATORS: dict[np.ufunc, OpDef] = {
    np.add: elementwise.add,
    np.subtract: elementwise.subtract,
    np.multiply: elementwise.multiply,
    np.divide: elementwise.divide,
    np.floor_divide: elementwise.floor_divide,
    np.remainder: elementwise.remainder,
    np.power: elementwise.pow,
    np.matmul: linalg.matmul,
    np.bitwise_and: elementwise.bitwise_and,
    np.bitwise_or: elementwise.bitwise_or,
    np.bitwise_xor: elementwise.bitwise_xor,
    np.left_shift: elementwise.bitwise_left_shift,
    np.right_shift: elementwise.bitwise_right_shift,
    np.equal: elementwise.equal,
    np.not_equal: elementwise.not_equal,
    np.less: elementwise.less,
    np.less_equal: elementwise.less_equal,
    np.greater: elementwise.greater,
    np.greater_equal: elementwise.greater_equal,
}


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
