import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp


def test_policies(ctx):
    here, there = xp.ones(2), xp.ones(2, device="/task:0")
    with ctx.device("/task:1"), ctx.placement_policy("explicit"):
        own = there.to_device("/task:1") + np.ones(2) + 1 + xp.asarray(here)
        for other in (here, there):
            with pytest.raises(
                ValueError, match=f"add runs on .*task:1.* input 1 is on {other.device}"
            ):
                own + other
        with ctx.placement_policy("warn"), pytest.warns(UserWarning, match="copied") as caught:
            own = own + there
        assert caught[0].filename == __file__
    assert (own + there).numpy().tolist() == [6, 6]
    with pytest.raises(ValueError, match="silent, warn, explicit"):
        ctx.placement_policy("loud")


def test_soft_placement_keeps_the_task_and_the_log_says_so(cluster, ctx, caplog):
    with pytest.raises(ValueError, match="no device"):
        xp.ones(1, device="/task:1/device:GPU:0")
    with rl.connect(cluster, soft_placement=True, log_placement=True) as soft:
        assert xp.ones(1, device="/task:1/device:GPU:0").device == soft.devices[2]
        with pytest.raises(ValueError, match="no device"):
            xp.ones(1, device="/task:7/device:GPU:0")
    (line,) = caplog.messages
    assert line.startswith(f"full on {soft.devices[2]}, at {__file__}:")


def test_an_op_with_many_local_inputs_fits_in_its_message(ctx):
    with ctx.device("/task:0"):
        assert float(xp.sum(xp.stack([np.ones(8000)] * 300))) == 2_400_000
