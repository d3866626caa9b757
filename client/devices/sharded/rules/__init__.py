"""The sharding rules, a module for each family of ops. Importing this declares them."""

from ringleader.client.devices.sharded.rules import (  # noqa: F401
    along_axis,
    axes,
    calculus,
    columns,
    creation,
    decompositions,
    elementwise,
    histograms,
    joining,
    products,
    reading,
    reductions,
    repetition,
    reshaping,
    scans,
    searching,
    triangles,
    variables,
    writing,
)
