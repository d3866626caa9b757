"""The kernels that a sharded array's devices run together. Importing this defines their ops."""

from ringleader.runtime.ops.sharded import histograms, redistribution, reductions  # noqa: F401
