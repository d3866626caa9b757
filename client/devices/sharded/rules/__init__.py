"""The sharding rules, a module for each family of ops. Importing this declares them."""

from ringleader.client.devices.sharded.rules import (  # noqa: F401
    axes,
    creation,
    elementwise,
    histograms,
    reductions,
    variables,
)
