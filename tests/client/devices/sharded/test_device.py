import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from tests.harness.sharding import assert_same, splits

DEVICES = {
    "remote": ["/task:0", "/task:1", "/task:2"],
    "one task": ["/task:0/cpu:0", "/task:0/cpu:1"],
    "repeated": ["/task:1", "/task:0", "/task:1"],
    "mixed": ["/job:localhost", "/task:2"],
    "local": ["CPU:0"] * 3,
    "alone": ["/task:1"],
}
X = np.arange(35.0).reshape(7, 5)


def shapes(sharded, tensor):
    return [shard.shape for shard in sharded.shards(tensor)]


@pytest.mark.parametrize("mode", ["async", "sync"])
@pytest.mark.parametrize("devices", DEVICES.values(), ids=DEVICES)
def test_ops_variables_tapes_and_functions_on_any_devices(cluster, devices, mode):
    with rl.connect(cluster, mode=mode):
        sharded = rl.ShardedDevice(devices)
        x = xp.asarray(X, device=sharded)
        v = rl.Variable(np.ones(5), device=sharded).assign_add(xp.mean(x, axis=0))

        def step(x):
            with rl.GradientTape() as tape:
                loss = xp.sum((x - v) ** 2)
            return loss, tape.gradient(loss, v), sharded.reshard(x, 1)

        errors = X - 1 - X.mean(axis=0)
        for f in (step, rl.function(step)):
            for found, wanted in zip(f(x), [np.sum(errors**2), -2 * errors.sum(0), X], strict=True):
                assert_same(sharded, found, wanted)


def test_new_arrays_are_split_by_rows(sharded):
    with sharded:
        made = [xp.asarray(X), xp.ones((7, 5)), xp.add(X, 1)]
        assert sharded.name in xp.__array_namespace_info__().devices()
    made += [xp.asarray(X, device=at).to_device(sharded) for at in (None, "/task:1")]
    for x in made:
        assert x.shape == (7, 5) and sharded.split_axis(x) == 0
        assert shapes(sharded, x) == [(3, 5), (2, 5), (2, 5)]
    assert sharded.split_axis(xp.asarray(1.0, device=sharded)) is None


def test_any_split_becomes_any_other(sharded):
    cube = np.arange(40).reshape(2, 4, 5)
    for x in splits(sharded, cube):
        for axis in (None, 0, 1, -1):
            assert_same(sharded, y := sharded.reshard(x, axis), cube)
            parts = [cube] * 3 if axis is None else np.array_split(cube, 3, axis)
            assert shapes(sharded, y) == [part.shape for part in parts]
        assert (x.to_device("/task:2").numpy() == cube).all()
        assert shapes(sharded, xp.zeros_like(x)) == shapes(sharded, x)


def test_gradients_pass_through_shards_and_joins(sharded):
    for x in splits(sharded, X):
        with rl.GradientTape() as tape:
            tape.watch(x)
            scaled = [shard * (i + 1) for i, shard in enumerate(sharded.shards(x))]
            joined = sharded.from_shards(scaled, sharded.split_axis(x) or 0)
            total = xp.sum(sharded.reshard(joined, 1))
        parts = [np.full(shape, i + 1.0) for i, shape in enumerate(shapes(sharded, x))]
        axis = sharded.split_axis(x)
        wanted = sum(parts) if axis is None else np.concatenate(parts, axis)
        assert_same(sharded, tape.gradient(total, x), wanted)


def test_devices_of_the_same_components_are_one(ctx, sharded):
    again = rl.ShardedDevice(ctx.tasks)
    assert_same(again, xp.asarray(X, device=sharded) + xp.asarray(X, device=again), 2 * X)


def test_a_trace_is_not_reused_for_another_split(sharded):
    total = rl.function(xp.sum)
    assert float(total(sharded.reshard(np.ones(2), None))) == 2
    assert float(total(xp.ones(6, device=sharded))) == 6


def test_an_op_with_no_rule_gathers_only_what_is_small(sharded):
    assert_same(sharded, xp.linalg.inv(xp.asarray(2 * np.eye(4), device=sharded)), np.eye(4) / 2)
    with pytest.raises(rl.errors.UnimplementedError, match="linalg.inv .* 68.7 MiB .* 64"):
        xp.linalg.inv(xp.zeros((3000, 3000), device=sharded))


def test_bad_arguments_are_named(sharded):
    with pytest.raises(ValueError, match="has 3 shards, not 2"):
        sharded.from_shards([X, X])
    with pytest.raises(ValueError, match="differ in more than axis 0"):
        sharded.from_shards([X, X, X.T])
    with pytest.raises(ValueError, match="is not on"):
        sharded.shards(xp.ones(3))
    with pytest.raises(ValueError, match="axis 2 is out of range"):
        sharded.reshard(X, 2)
    with pytest.raises(TypeError, match="list of devices"):
        rl.ShardedDevice("/task:0")


@pytest.mark.parametrize("mode", ["async", "sync"])
def test_a_lost_worker_is_an_error_that_names_its_shard(mode):
    with rl.LocalCluster(3) as cluster, rl.connect(cluster, mode=mode) as ctx:
        sharded = rl.ShardedDevice(ctx.tasks)
        x, v = xp.asarray(X, device=sharded), rl.Variable(X, device=sharded)
        total, transposed = rl.function(xp.sum), x.T
        assert float(total(x)) == X.sum()
        cluster.kill(1)
        uses = [lambda: xp.sum(x), lambda: x, lambda: x + 1, lambda: total(x), lambda: transposed]
        for use in [
            *uses,
            lambda: v,
            lambda: x.to_device("/task:0"),
            lambda: sharded.reshard(x, 1),
        ]:
            with pytest.raises(rl.errors.PeerLostError, match="task:1.* held shard 1 of") as caught:
                use().numpy()
            assert caught.value.tasks == [ctx.tasks[1]]
            ctx.executor.clear_error()
        assert (sharded.shards(x)[2].numpy() == X[5:]).all()


def test_equality(ctx, sharded):
    again, fewer = rl.ShardedDevice(ctx.tasks), rl.ShardedDevice(ctx.tasks[:1])
    assert xp.ones(3, device=sharded).device == again == sharded != fewer
    assert len({sharded, again, sharded.name, fewer}) == 2


def test_a_copy_to_another_sharded_device(ctx, sharded):
    other, array = rl.ShardedDevice([*ctx.tasks[::-1], "CPU:0"]), np.arange(15.0).reshape(5, 3)
    for x in splits(sharded, array):
        for copy in (lambda x: x.to_device(other), rl.function(lambda x: x.to_device(other))):
            with rl.GradientTape() as tape:
                tape.watch(x)
                loss = xp.sum((y := copy(x)) ** 2)
            assert_same(other, y, array)
            assert_same(sharded, tape.gradient(loss, x), 2 * array)


def test_such_a_copy_brings_the_array_to_no_one_worker(ctx, sharded):
    x = xp.ones(60_000, device=sharded)
    assert x.to_device(rl.ShardedDevice(ctx.tasks[::-1])).sum().item() == 60_000
    assert max(ctx.memory_usage(task).peak for task in ctx.tasks) < 1.5 * x.nbytes
