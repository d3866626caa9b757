import pytest

import ringleader as rl


@pytest.fixture(params=["worker", "local", "sharded"])
def device(ctx, request):
    """Each kind of device that holds whole arrays. An op that fails there raises at once."""
    with ctx.use_executor(rl.Executor("sync")):
        yield {
            "worker": ctx.tasks[0],
            "local": "/job:localhost",
            "sharded": rl.ShardedDevice(ctx.tasks),
        }[request.param]
