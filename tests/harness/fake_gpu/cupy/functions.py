"""CuPy's functions, which are NumPy's run as kernels."""

import numpy as np

from cupy.arrays import launch

# Their results' shapes depend on data.
_WAITING = {"nonzero", "unique", "bincount", "flatnonzero"}


def find(name):
    """Return `cupy.NAME`."""
    if name.startswith("__") or not callable(found := getattr(np, name)) or isinstance(found, type):
        raise AttributeError(name)
    return lambda *arguments, **options: dispatch(found, arguments, options)


def dispatch(function, arguments, options):
    writes = arguments[0] if function is np.copyto else options.get("out")
    waits = function.__name__ in _WAITING
    return launch(function, *arguments, writes=writes, waits=waits, **options)


def dispatch_ufunc(ufunc, method, inputs, options):
    (writes,) = inputs[:1] if method == "at" else options.get("out", [None])
    return launch(getattr(ufunc, method), *inputs, writes=writes, **options)
