"""What can be published, and what comes back."""

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.errors import InvalidArgumentError

GRID = np.arange(35.0).reshape(7, 5)
SECOND = "/job:worker/replica:0/task:1/device:CPU:1"


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda x: x, GRID),
        (lambda x: x.T[1:, ::2], GRID.T[1:, ::2]),
        (lambda x: x[x > 30], GRID[GRID > 30]),
        (lambda x: x[:0], GRID[:0]),
        (xp.sum, GRID.sum()),
        (lambda x: xp.astype(x, xp.bfloat16), GRID.astype(xp.bfloat16)),
        (lambda x: xp.asarray(["a", "żółw"], device=x.device), np.array(["a", "żółw"])),
        (lambda x: rl.Variable(x)[2], GRID[2]),
    ],
)
def test_a_tensor_comes_back_where_it_was(ctx, other, make, expected):
    ctx.publish("x", make(xp.asarray(GRID, device=SECOND)))
    found = other.lookup("x")
    assert (type(found), found.device, found.shape) == (rl.Tensor, SECOND, expected.shape)
    np.testing.assert_array_equal(found.numpy(), expected, strict=True)


@pytest.mark.parametrize("make", [np.copy, np.ndarray.tolist, xp.asarray, xp.from_dlpack])
def test_data_in_this_process_is_copied_to_a_worker(ctx, other, make):
    source = GRID.copy()
    ctx.publish("first", make(source))
    local = make(source)
    with ctx.device(SECOND):
        ctx.publish("scoped", local)
    source[:] = 0
    for name, device in {"first": ctx.devices[0], "scoped": SECOND}.items():
        assert other.lookup(name).device == device
        np.testing.assert_array_equal(other.lookup(name).numpy(), GRID)


@pytest.mark.parametrize("device", [SECOND, None])
def test_a_ragged_tensor_keeps_its_rows(ctx, other, device):
    ctx.publish("rows", rl.RaggedTensor.from_rows([[1, 2], [], [3]], device=device))
    assert [row.tolist() for row in other.lookup("rows").numpy()] == [[1, 2], [], [3]]


@pytest.mark.parametrize("axis", [0, 1, None])
def test_a_sharded_tensor_keeps_its_shards(ctx, other, axis):
    devices = [ctx.devices[i] for i in (4, 0, 1, 0)]
    sharded = rl.ShardedDevice(map(str, devices))
    ctx.publish("x", x := sharded.reshard(GRID, axis))
    found = other.lookup("x")
    with other.device("/job:localhost"):
        theirs = rl.ShardedDevice(map(str, devices))
    assert found.device == theirs.name != sharded.name and theirs.split_axis(found) == axis
    assert [s.shape for s in theirs.shards(found)] == [s.shape for s in sharded.shards(x)]
    assert ctx.lookup("x").device is x.device
    with other.device(theirs):
        np.testing.assert_array_equal((found + 1).numpy(), GRID + 1)


def test_a_sharded_variable_is_shared(ctx, other):
    sharded = rl.ShardedDevice(ctx.tasks)
    ctx.publish("v", v := rl.Variable(sharded.from_shards([GRID[:6], GRID[:0], GRID[6:]])))
    other.lookup("v").assign_add(1)
    other.wait()
    np.testing.assert_array_equal(v.numpy(), GRID + 1)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda ctx: rl.Variable(1.0), "ends with this process"),
        (lambda ctx: rl.ShardedDevice([SECOND, "/job:localhost"]).reshard(GRID, 0), "ends with"),
        (lambda ctx: rl.ParallelDevice(ctx.tasks).device_ids(), "do not have that device"),
        (lambda ctx: {"weights": GRID}, "dict|object"),
        (lambda ctx: None, "None|object"),
    ],
)
def test_what_cannot_outlive_its_client_is_refused(ctx, other, make, reason):
    with pytest.raises(InvalidArgumentError, match=reason):
        ctx.publish("x", make(ctx))
    assert ctx.published() == []


def test_another_contexts_tensor_is_refused(ctx, other):
    with pytest.raises(InvalidArgumentError, match="another context"):
        other.publish("x", xp.ones(2, device=SECOND))
