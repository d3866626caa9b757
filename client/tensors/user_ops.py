"""register_op: adds a user's op to the table."""

import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ringleader.client.execution.call_site import calling_frame
from ringleader.client.tensors.tensor import Tensor, apply_all
from ringleader.core import encoding
from ringleader.core.arrays.conversion import convert
from ringleader.core.dtypes import Array, as_dtype
from ringleader.core.errors import InternalError, InvalidArgumentError, InvalidTypeError
from ringleader.core.graphs import validation
from ringleader.core.ops import Spec, define, rules
from ringleader.core.text import listing, quoted

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.]{0,127}")
_ACCEPTED: dict[type, Any] = {
    bool: bool | np.bool_,
    int: numbers.Integral,
    float: numbers.Real,
    str: str,
    tuple: tuple | list,
}


def register_op(
    name: str,
    kernel: Callable[..., Any],
    *,
    rule: Callable[..., Any] | None = None,
    gradient: Callable[..., Any] | None = None,
    attributes: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Add an op, and return a function that runs it: `op(*inputs, device=None, **attributes)`.

    - `kernel(*arrays, **attributes)` returns an array, and cannot change its inputs.
    - `rule(*inputs, **attributes)` gets each input's `.dtype` and `.shape`, and returns the
      output's `(dtype, shape)`, with None for a length that depends on data. By default the output
      is like the first input. For several outputs, the rule and the kernel return lists.
    - `gradient(g, y, *inputs, **attributes)` gets tensors, and returns each input's gradient.
    - `attributes` maps each name to bool, int, float, str, tuple or `numpy.dtype`, or to a default.

    Each worker must import the calling module too: `ringleader worker --import MODULE`.
    """
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidArgumentError(f"{quoted(name)} is no op's name: use letters, digits, _ and .")
    if not all(callable(f) for f in (kernel, rule or kernel, gradient or kernel)):
        raise InvalidTypeError(f"the kernel, the rule and the gradient of {name} must be functions")
    user_op = _UserOp(name, kernel, rule or (lambda x, *_, **__: x), gradient, attributes or {})
    op = define(
        name,
        user_op.kernel,
        user_op.rule,
        joint_gradient=user_op.gradient if gradient else None,
        many_outputs=True,
        takes_strings=True,
        scales_down=False,
        module=calling_frame().f_globals.get("__name__", "__main__"),
    )

    def run(*inputs: Any, device: Any = None, **given: Any) -> Any:
        outputs = apply_all(op, *inputs, device=device, **user_op.complete(given))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    run.__name__ = run.__qualname__ = name
    run.__doc__ = kernel.__doc__
    return run


class _UserOp:
    """Wraps a user's functions, and checks what they return."""

    def __init__(self, name: str, kernel: Any, rule: Any, gradient: Any, attributes: Any) -> None:
        self._name, self._kernel, self._rule, self._gradient = name, kernel, rule, gradient
        self._defaults = {key: v for key, v in attributes.items() if not isinstance(v, type)}
        self._types = {key: v if isinstance(v, type) else type(v) for key, v in attributes.items()}
        for key, kind in self._types.items():
            if key in ("device", "graphs") or not (kind in _ACCEPTED or issubclass(kind, np.dtype)):
                raise InvalidTypeError(f"{name} cannot have an attribute {key} of {kind.__name__}")

    def complete(self, given: Mapping[str, Any]) -> dict[str, Any]:
        given = {**self._defaults, **given}
        if given.keys() != self._types.keys():
            takes, got = (listing(names) or "none" for names in (self._types, given))
            raise InvalidTypeError(f"{self._name} takes the attributes {takes}, and got {got}")
        return {key: self._typed(key, given[key], kind) for key, kind in self._types.items()}

    def _typed(self, key: str, value: Any, kind: Any) -> Any:
        if issubclass(kind, np.dtype):
            return as_dtype(value)
        if not isinstance(value, _ACCEPTED[kind]) or (kind is not bool and isinstance(value, bool)):
            raise InvalidTypeError(
                f"{self._name}: {key} must be {kind.__name__}, not {quoted(value)}"
            )
        return _frozen(value) if kind is tuple else kind(value)

    def rule(self, *inputs: Spec, **attributes: Any) -> list[Spec]:
        predicted = self._rule(*inputs, **attributes)
        return [
            rules.new_tensor(as_dtype(dtype), tuple(n if n is None else int(n) for n in shape))
            for dtype, shape in (predicted if isinstance(predicted, list) else [predicted])
        ]

    def kernel(self, *inputs: Array, **attributes: Any) -> list[Array]:
        expected = self.rule(*(Spec(x.dtype, x.shape) for x in inputs), **attributes)
        try:
            result = self._kernel(*map(_read_only, inputs), **attributes)
        except (SystemExit, GeneratorExit) as error:
            # These would end the thread that runs this executor's ops.
            raise InternalError(f"the kernel raised {error!r}") from None
        several = len(expected) != 1 or isinstance(result, tuple)
        # A copy, since the kernel may keep what it returned, or have returned a part of an input.
        outputs = [convert(y, copy=True) for y in (result if several else [result])]
        made = [Spec(y.dtype, y.shape) for y in outputs]
        if not validation.all_fit(made, expected):
            raise InternalError(
                f"the kernel gave {listing(made)}, but its rule says {listing(expected)}"
            )
        return outputs

    def gradient(
        self, xp: Any, g: Any, y: Any, *inputs: Tensor, **attributes: Any
    ) -> Sequence[Any]:
        g = [xp.zeros_like(z) if each is None else each for each, z in zip(g, y, strict=True)]
        given = self._gradient(*((g[0], y[0]) if len(y) == 1 else (g, y)), *inputs, **attributes)
        return given if isinstance(given, list | tuple) else [given]


def _frozen(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    encoding.encode_attribute(value := value.item() if isinstance(value, np.generic) else value)
    return value


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
