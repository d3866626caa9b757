"""What an op is, and the one table that clients, workers, the tape and the tracer all read.

An op's kernel, its rule and its gradients take inputs by position and attributes by keyword.

- The kernel gets arrays, and must not change them. It may return a view of all of an input, but
  not of a part, which would keep the rest alive uncounted. Most kernels get CuPy's arrays too, so
  they make new arrays `like` their inputs: `runtime/gpu/kernels.py` says which.
- The rule gets the inputs' `Spec`s, predicts the output's, and raises for anything that a dtype or
  a shape shows to be wrong.
- There is a gradient for each input, in order: `lambda xp, g, y, *inputs: ...`, where `xp` is the
  array namespace, `y` the output and `g` the output's gradient. Inputs past the last have none.
  The tape sums over broadcast axes and casts, so a gradient need not. That of a complex number is
  d/d(real) + i d/d(imag).
"""

import dataclasses
import functools
import importlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from ringleader.core.dtypes import DType, is_string
from ringleader.core.errors import AlreadyExistsError, InvalidTypeError, NotFoundError
from ringleader.core.text import quoted, suggestion

# Each length is an int, or None while it depends on data.
Dims: TypeAlias = tuple[Any, ...]
Gradient: TypeAlias = Callable[..., Any]


class Spec(NamedTuple):
    """What is known of a tensor before it is computed."""

    dtype: DType
    shape: Dims

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def known(self) -> bool:
        """Whether every length is known."""
        return None not in self.shape

    @property
    def nbytes(self) -> int:
        """The size of the tensor's data, or 0 if that is not known."""
        return math.prod(self.shape) * self.dtype.itemsize if self.known else 0

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join('?' if n is None else str(n) for n in self.shape)}]"


@dataclasses.dataclass(frozen=True, eq=False)
class OpDef:
    """One op."""

    name: str
    kernel: Callable[..., Any]
    rule: Callable[..., Any]
    gradients: Sequence[Gradient | None] = ()
    # In place of `gradients`: one function that returns a list of them all.
    joint_gradient: Gradient | None = None
    # The gradients read no floating-point values, so the tape keeps none. They get None for `y`,
    # and may get a `Spec` in place of an input.
    linear: bool = False
    # The gradients get no `y`, though they read the inputs.
    forgets_output: bool = False
    # The kernel and the rule return lists, and `g` and `y` are lists. An unused output's `g` is
    # zeros if the gradients get no `y`, and otherwise None.
    many_outputs: bool = False
    takes_strings: bool = False
    # Small inputs and outputs mean a kernel so quick that it may run on the event loop.
    scales_down: bool = True

    # The op has an effect, or another result each time, so it is never dropped, merged or moved.
    stateful: bool = False
    # What the op does to the variable that is its first input, or a collective on each rank.
    access: Literal["read", "fetch", "update", "assign"] | None = None
    # The kernel gets a `runtime.KernelContext` before its inputs.
    takes_context: bool = False
    # The op runs on several tasks at once.
    collective: bool = False
    # A kernel that takes a context, or runs other ops, gets a GPU's inputs where they are.
    stays_on_gpu: bool = False
    # A collective's kernel for when every rank is in the client, if it is not one of `Group`'s.
    in_one_process: Callable[..., Any] | None = None
    # Tells the other tasks that the kernel will not run. Gets the context, error and attributes.
    on_skip: Callable[..., None] | None = None
    # Given the kernel's arguments, finds an output length that depends on data, so that memory
    # can be reserved first. `max_length` is a cheaper upper bound, given only the inputs.
    length: Callable[..., int] | None = None
    max_length: Callable[..., int] | None = None
    # Given the kernel's arguments, says that it will return a view, which needs no memory.
    is_view: Callable[..., bool] | None = None
    # A kernel that overwrites and returns its first input. If it raises, the input is unchanged.
    in_place: Callable[..., Any] | None = None
    # Marks a copy of an op that gives a tensor, its first input, a new value. If the op fails,
    # the output is the old value. "donate" also lets the op reuse that input's memory.
    write: Literal["replace", "donate"] | None = None
    # For a user's op: the module that a worker must import to have it.
    module: str = ""

    def infer(self, inputs: Sequence[Spec], attributes: Mapping[str, Any]) -> list[Spec]:
        """Apply the rule, and return every output."""
        if not self.takes_strings and any(is_string(x.dtype) for x in inputs):
            raise InvalidTypeError("not defined for strings")
        outputs = self.rule(*inputs, **attributes)
        return list(outputs) if self.many_outputs else [outputs]


OPS: dict[str, OpDef] = {}
# For ops that most processes never run: the module that defines those named "PREFIX.NAME".
DEFINED_ON_FIRST_USE: dict[str, str] = {}


def define(
    name: str,
    kernel: Callable[..., Any],
    rule: Callable[..., Any],
    *gradients: Gradient | None,
    **options: Any,
) -> OpDef:
    """Add an op to the table."""
    if name in OPS:
        raise AlreadyExistsError(f"there is already an op called {name!r}")
    OPS[name] = OpDef(name, kernel, rule, gradients, **options)
    return OPS[name]


# Defines an op that only copies or rearranges elements, of any dtype.
copying = functools.partial(define, linear=True, takes_strings=True)


def find_op(name: str, module: str = "") -> OpDef:
    """Look an op up by a name that came from the wire. `module` only helps to word the error."""
    if name not in OPS and (ours := DEFINED_ON_FIRST_USE.get(name.partition(".")[0])):
        importlib.import_module(ours)
    if name in OPS:
        return OPS[name]
    advice = suggestion(name, OPS)
    if module == "__main__":
        advice = ": move it to a module, and start workers with `ringleader worker --import MODULE`"
    elif module:
        advice = f": start workers with `ringleader worker --import {module}`"
    raise NotFoundError(f"this process has no op called {quoted(name)}{advice}")
