"""CuPy's functions, which are NumPy's run as kernels, with only the parameters that CuPy has."""

import numpy as np

from cupy import fft, quirks
from cupy.arrays import launch
from cupy.cuda import cublas

_PARAMETERS = {
    name: parameters.split()
    for names, parameters in {
        "sum prod argmax argmin mean": "a axis dtype out keepdims",
        "max min all any": "a axis out keepdims",
        "cumsum cumprod": "a axis dtype out",
        "cumulative_sum cumulative_prod": "x axis dtype out include_initial",
        "sort argsort": "a axis kind",
        "searchsorted": "a v side sorter",
        "nonzero real imag": "a",
        "count_nonzero flip squeeze expand_dims size": "a axis",
        "unique": "ar return_index return_inverse return_counts axis equal_nan",
        "isin": "element test_elements assume_unique invert",
        "array_equal": "a1 a2 equal_nan",
        "concatenate stack": "tup axis out dtype casting",
        "split": "ary indices_or_sections axis",
        "roll": "a shift axis",
        "repeat": "a repeats axis",
        "tile": "A reps",
        "may_share_memory": "a b max_work",
        "tril triu": "m k",
        "transpose": "a axes",
        "moveaxis": "a source destination",
        "broadcast_to": "array shape",
        "reshape": "a newshape order copy",
        "where": "condition x y",
        "clip": "a a_min a_max out",
        "cross": "a b axisa axisb axisc axis",
        "copyto": "dst src casting where",
        "zeros ones": "shape dtype order",
        "full": "shape fill_value dtype order",
        "empty_like zeros_like ones_like": "a dtype order subok shape",
        "full_like": "a fill_value dtype order subok shape",
        "arange": "start stop step dtype",
        "eye": "N M k dtype order",
        "fft ifft rfft irfft": "a n axis norm",
    }.items()
    for name in names.split()
}
_MISSING_UFUNCS = {"isnat", "matvec", "spacing", "vecdot", "vecmat"}
# Their results' shapes depend on data.
_WAITING = {"nonzero", "unique", "repeat"}


def find(name):
    """Return `cupy.NAME`."""
    if isinstance(found := getattr(np, name, None), np.ufunc) and name not in _MISSING_UFUNCS:
        return lambda *inputs, **options: _call_ufunc(found, inputs, options)
    if name not in _PARAMETERS:
        raise AttributeError(name)
    return lambda *arguments, **options: dispatch(found, arguments, options)


def dispatch(function, arguments, options):
    if (name := function.__name__) not in _PARAMETERS:
        return NotImplemented
    _check(name, _PARAMETERS[name][len(arguments) :], options)
    if name.endswith("fft"):
        fft.plans.plan_for(arguments[0])
    writes = arguments[0] if function is np.copyto else options.get("out")
    kernel = quirks.FUNCTIONS.get(name, function)
    return launch(kernel, *arguments, writes=writes, waits=name in _WAITING, **options)


def dispatch_ufunc(ufunc, method, inputs, options):
    if "out" in options:
        (options["out"],) = options["out"]
    if method == "reduce" and ufunc in (np.add, np.multiply):
        return dispatch(np.sum if ufunc is np.add else np.prod, inputs, {"axis": 0, **options})
    if method != "__call__" or ufunc.__name__ in _MISSING_UFUNCS:
        return NotImplemented
    return _call_ufunc(ufunc, inputs, options)


def _call_ufunc(ufunc, inputs, options):
    _check(ufunc.__name__, ["out", "dtype", "casting"], options)
    if (out := inputs[ufunc.nin] if len(inputs) > ufunc.nin else options.get("out")) is not None:
        return launch(ufunc, *inputs, writes=out, **options)
    if ufunc is np.matmul:
        return launch(quirks.matmul, *inputs, cublas.HANDLE.mode)
    return launch(quirks.FUNCTIONS.get(ufunc.__name__, ufunc), *inputs, **options)


def _check(name, parameters, options):
    if unknown := set(options) - set(parameters):
        raise TypeError(f"{name}() got an unexpected keyword argument {unknown.pop()!r}")
