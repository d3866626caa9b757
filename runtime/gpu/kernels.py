"""Which ops run on a GPU, for which dtypes, and with what kernel. The rest go through the host.

Most run the table's own kernel, whose NumPy calls CuPy takes over. An op is here only for dtypes
where CuPy gives NumPy's answers and errors, but for rounding. That leaves out:

- most functions of complex numbers, and their order, which differ at infinities and NaN;
- decompositions, since cuSOLVER reports other failures than LAPACK does, and picks other signs;
- random numbers, which must be the same for a seed on every device;
- histograms and ragged sums, which CuPy adds in no fixed order, or from running totals.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ringleader.core import cuda
from ringleader.core.cuda import GpuArray
from ringleader.core.dtypes import DType
from ringleader.core.ops import OPS, OpDef, Spec, creation, statistics
from ringleader.core.ops.rules import widened
from ringleader.runtime.gpu import elementwise, fft, indexing, products, searching
from ringleader.runtime.gpu.elementwise import cast, in_common

_Test = Callable[[Sequence[DType]], bool]


def _any(dtypes: Sequence[DType]) -> bool:
    return True


def _real(dtypes: Sequence[DType]) -> bool:
    return all(dtype.kind != "c" for dtype in dtypes)


def _integers(dtypes: Sequence[DType]) -> bool:
    return all(dtype.kind in "iu" and dtype == dtypes[0] for dtype in dtypes)


def _doubles(dtypes: Sequence[DType]) -> bool:
    return all(dtype == np.float64 for dtype in dtypes)


def _real_and_alike(dtypes: Sequence[DType]) -> bool:
    return _real(dtypes) and (dtypes[0].kind not in "iu" or _integers(dtypes))


class _Kernel(NamedTuple):
    # Whether it takes inputs of these dtypes.
    takes: _Test = _any
    # In place of the table's kernel.
    function: Callable[..., Any] | None = None
    # The inputs are first cast to a dtype that holds them all and the output.
    promotes: bool = False
    in_place: Callable[..., Any] | None = None


def _each(names: str, kernel: _Kernel) -> dict[str, _Kernel]:
    return dict.fromkeys(names.split(), kernel)


def _in_cupy(kernel: Callable[..., Any]) -> Callable[..., Any]:
    return lambda **attributes: kernel(cuda.cupy(), **attributes)


def _on_bools(ufunc: np.ufunc) -> _Kernel:
    """CuPy's logic refuses complex numbers, and errs on a mix of int64 and uint64."""
    return _Kernel(_any, lambda *inputs: ufunc(*(cast(x, np.dtype(bool)) for x in inputs)))


_KERNELS = {
    **_each(
        """
        abs real imag set_real set_imag conj negative positive where equal not_equal isfinite isinf
        isnan bitwise_invert
        reshape broadcast_to expand_dims squeeze permute_dims split split_like unstack roll repeat
        tile tril triu sum_to sum_like reshape_like broadcast_like unbucket identity replace
        sum prod mean var std all any count_nonzero cumulative_sum cumulative_prod unless_all_nan
        linalg.diagonal linalg.vector_norm ragged.row_splits stop_gradient
        """,
        _Kernel(),
    ),
    **_each(
        """
        add subtract multiply square bitwise_and bitwise_or bitwise_xor
        concat stack bucket linalg.cross
        """,
        _Kernel(promotes=True),
    ),
    **_each(
        """
        divide reciprocal sqrt hypot exp expm1 log log1p log2 log10 logaddexp sin cos tan asin acos
        atan atan2 sinh cosh tanh asinh acosh atanh sign copysign ceil floor trunc round maximum
        minimum
        """,
        _Kernel(_real, promotes=True),
    ),
    **_each("less less_equal greater greater_equal signbit max min linspace", _Kernel(_real)),
    **_each("clip_below clip_above", _Kernel(_real_and_alike)),
    **_each("isin unique", _Kernel(_integers)),
    # CuPy flushes narrower subnormal numbers to zero, and those are the neighbours of zero.
    "nextafter": _Kernel(_doubles),
    "floor_divide": _Kernel(_real, widened(elementwise.floor_divide), promotes=True),
    "remainder": _Kernel(_real, widened(elementwise.remainder), promotes=True),
    "pow": _Kernel(_real, elementwise.pow, promotes=True),
    "bitwise_left_shift": _Kernel(
        _any, functools.partial(elementwise.shift, np.left_shift), promotes=True
    ),
    "bitwise_right_shift": _Kernel(
        _any, functools.partial(elementwise.shift, np.right_shift), promotes=True
    ),
    "logical_and": _on_bools(np.logical_and),
    "logical_or": _on_bools(np.logical_or),
    "logical_xor": _on_bools(np.logical_xor),
    "logical_not": _on_bools(np.logical_not),
    "astype": _Kernel(_any, cast),
    "full": _Kernel(_any, lambda value, *, shape: np.broadcast_to(value, shape).copy()),
    "arange": _Kernel(_any, _in_cupy(creation.arange_in)),
    "eye": _Kernel(_any, _in_cupy(creation.eye_in)),
    "matmul": _Kernel(_any, products.matmul, promotes=True),
    "vecdot": _Kernel(_any, widened(products.vecdot), promotes=True),
    **{
        name: _Kernel(_any, fft.planned(OPS[name].kernel))
        for name in ("fft.fft", "fft.ifft", "fft.rfft")
    },
    "fft.irfft": _Kernel(_any, fft.planned(fft.irfft)),
    "getitem": _Kernel(_any, indexing.getitem),
    "setitem": _Kernel(_any, indexing.setitem, in_place=indexing.setitem_in_place),
    "last_writes": _Kernel(_any, indexing.last_writes),
    "index_add": _Kernel(_any, indexing.index_add),
    "take_along_axis": _Kernel(_any, indexing.take_along_axis),
    "add_along_axis": _Kernel(_any, indexing.add_along_axis),
    "argmax": _Kernel(
        _real, functools.partial(searching.position_of, OPS["argmax"], statistics.max)
    ),
    "argmin": _Kernel(
        _real, functools.partial(searching.position_of, OPS["argmin"], statistics.min)
    ),
    "sort": _Kernel(_real, searching.with_nan_last(OPS["sort"])),
    "argsort": _Kernel(_real, searching.with_nan_last(OPS["argsort"])),
    "searchsorted": _Kernel(_real, widened(searching.searchsorted)),
    "nonzero": _Kernel(_any, lambda x: [indices.copy() for indices in np.nonzero(x)]),
}


def has_kernel(name: str, dtypes: Sequence[DType], attributes: Mapping[str, Any]) -> bool:
    """Whether a GPU runs an op itself, on inputs of these dtypes."""
    if (kernel := _KERNELS.get(name)) is None:
        return False
    wanted = attributes.get("dtype")
    held = all(map(cuda.holds, dtypes)) and (wanted is None or cuda.holds(wanted))
    return held and kernel.takes(dtypes)


def run(op: OpDef, inputs: Sequence[GpuArray], attributes: Mapping[str, Any]) -> list[GpuArray]:
    """Start an op that `has_kernel` on the current stream.

    The op's rule sees the inputs first, so that it is the rule that refuses a dtype or a shape, and
    that chooses the outputs' dtypes.
    """
    kernel, specs = _KERNELS[op.name], _infer(op, inputs, attributes)
    if kernel.promotes:
        inputs = in_common(*inputs, at_least=specs[0].dtype)
    result = (kernel.function or op.kernel)(*inputs, **attributes)
    outputs = result if op.many_outputs else [result]
    return [cast(y, spec.dtype) for y, spec in zip(outputs, specs, strict=True)]


def overwrite(op: OpDef, inputs: Sequence[GpuArray], attributes: Mapping[str, Any]) -> None:
    """Like `run`, but put the result in the first input, unless it raises."""
    if in_place := _KERNELS[op.name].in_place:
        _infer(op, inputs, attributes)
        in_place(*inputs, **attributes)
    else:
        indexing.setitem_in_place(inputs[0], *run(op, inputs, attributes), key=())


def _infer(op: OpDef, inputs: Sequence[GpuArray], attributes: Mapping[str, Any]) -> list[Spec]:
    return op.infer([Spec(x.dtype, x.shape) for x in inputs], attributes)
