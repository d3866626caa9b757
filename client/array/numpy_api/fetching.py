"""Has NumPy compute on fetched arrays, for what has no op."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ringleader.client.tensors.tensor import Tensor
from ringleader.core.dtypes import Array

# These use only attributes that a tensor has too.
READ_NO_ELEMENTS = {
    *(np.shape, np.ndim, np.size, np.iscomplexobj, np.isrealobj, np.result_type, np.can_cast),
    *(np.common_type, np.tril_indices_from, np.triu_indices_from, np.diag_indices_from),
}


def without_dispatch(function: Any) -> Callable[..., Any]:
    """Return NumPy's own code for a function, under the name that NEP 18 gives it."""
    implementation: Callable[..., Any] = getattr(function, "_implementation", function)
    return implementation


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: Any) -> Any:
    """Compute on copies of the tensors, and write back those that the ufunc is to change."""
    arrays: dict[int, Array] = {}
    # A result that is true or false has no gradient to lose.
    is_predicate = all(types.endswith("?") for types in ufunc.types if "O" not in types)

    def fetched(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        if id(x) not in arrays:
            if not is_predicate:
                x._check_untracked()
            arrays[id(x)] = x.numpy()
        return arrays[id(x)]

    targets = inputs[:1] if method == "at" else options.get("out", ())
    options = {k: tuple(map(fetched, v)) if k == "out" else fetched(v) for k, v in options.items()}
    result = getattr(ufunc, method)(*map(fetched, inputs), **options)
    return _write_back(result, targets, arrays)


def call_function(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any) -> Any:
    """Compute on exported arrays, whose changes reach their tensors as those of `asarray` do."""
    arrays: dict[int, Array] = {}

    def fetched(x: Any) -> Any:
        if type(x) in (list, tuple):
            return type(x)(map(fetched, x))
        if not isinstance(x, Tensor):
            return x
        if id(x) not in arrays:
            arrays[id(x)] = np.array(x) if x is out else np.asarray(x)
        return arrays[id(x)]

    args, kwargs = fetched(tuple(args)), {name: fetched(x) for name, x in kwargs.items()}
    # Another library's array gets its turn in the second dispatch. A tensor that is out of reach
    # here, as in a deque, would start one dispatch after another.
    result = (function if arrays else without_dispatch(function))(*args, **kwargs)
    return _write_back(result, [out], arrays)


def _write_back(result: Any, targets: Sequence[Any], arrays: Mapping[int, Array]) -> Any:
    """Give each target its array's elements, and put it in its array's place in the result."""
    written = {id(arrays[id(x)]): x for x in targets if isinstance(x, Tensor)}
    for tensor in written.values():
        tensor[...] = arrays[id(tensor)]
    if type(result) is tuple:
        return tuple(written.get(id(each), each) for each in result)
    return written.get(id(result), result)
