"""The kernels that a sharded array's devices run together. Importing this defines their ops."""

from ringleader.runtime.ops.sharded import (  # noqa: F401
    calculus,
    decompositions,
    fft,
    histograms,
    joining,
    picking,
    products,
    random,
    redistribution,
    reductions,
    repetition,
    reshaping,
    scans,
    searching,
    slicing,
    sorting,
    storage,
    unique,
    variables,
)
