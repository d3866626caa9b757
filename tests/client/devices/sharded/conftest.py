import pytest

import ringleader as rl
from ringleader.runtime.ops.sharded import redistribution


@pytest.fixture
def sharded(ctx):
    return rl.ShardedDevice(ctx.tasks)


@pytest.fixture
def never_gathers(monkeypatch):
    """Make any op fail that would bring a split array to one device."""
    monkeypatch.setattr(redistribution, "MAX_GATHERED_BYTES", -1)
