import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp

PAIRS = {
    "remote": ["/task:0", "/task:1"],
    "one task": ["/task:0/cpu:0", "/task:0/cpu:1"],
    "repeated": ["/task:1", "/task:1"],
    "mixed": ["/job:localhost", "/task:2"],
    "local": ["CPU:0", "CPU:0"],
}


def parts(parallel, tensor):
    return [part.numpy().tolist() for part in parallel.unpack(tensor)]


@pytest.mark.parametrize("mode", ["async", "sync"])
@pytest.mark.parametrize("devices", PAIRS.values(), ids=PAIRS)
def test_ops_variables_collectives_and_gradients(cluster, devices, mode):
    with rl.connect(cluster, mode=mode):
        parallel = rl.ParallelDevice(devices)
        x = parallel.pack([xp.asarray(3.0), xp.asarray(-2.0)])
        with parallel, rl.GradientTape() as tape:
            v = rl.Variable(20.0).assign_add(x)
            product = parallel.all_reduce(v * 2, "prod")
        assert parts(parallel, v) == [23, 18] and parts(parallel, product) == [1656, 1656]
        assert [part.device for part in parallel.unpack(product)] == parallel.components
        assert parts(parallel, tape.gradient(product, v)) == [2 * 72, 2 * 92]
        assert parts(parallel, parallel.all_reduce(x * parallel.device_ids())) == [-2, -2]


def test_nesting(ctx):
    inner = rl.ParallelDevice(ctx.tasks[:2])
    outer = rl.ParallelDevice([inner, ctx.tasks[2]])
    x = outer.pack([inner.pack([1, 2]), 3])
    with outer:
        results = x * xp.asarray(3), outer.all_reduce(x)
    for result, expected in zip(results, ([3, 6, 9], [6, 6, 6]), strict=True):
        pair, last = outer.unpack(result)
        assert [*parts(inner, pair), int(last)] == expected


def test_components_may_differ_in_shape(ctx):
    parallel = rl.ParallelDevice(ctx.tasks[:2])
    shards = [xp.ones((2, 3)), xp.ones((4, 3))]
    with rl.GradientTape() as tape:
        tape.watch(shards)
        x = parallel.pack(shards)
        means = parallel.unpack(xp.mean(x * x))
    assert x.shape == (None, 3) and x.size is None and "float64[4, 3]" in repr(x)
    assert [float(g[0, 0]) for g in tape.gradient(means, shards)] == [2 / 6, 2 / 12]
    with pytest.raises(NotImplementedError, match="number of axes"):
        _ = parallel.pack([1, [1]]).shape


def test_mistakes_say_what_to_do(ctx):
    parallel, plain = rl.ParallelDevice(ctx.tasks[:2]), xp.ones(1)
    packed = parallel.pack([plain, plain])
    for mistake, kind, words in [
        (lambda: packed + plain, ValueError, "input 1 is on .*pack"),
        (lambda: parallel.pack([plain]), ValueError, "2 components, not 1"),
        (lambda: parallel.pack([packed, plain]), ValueError, "packed again"),
        (lambda: parallel.pack([1, 1.0]), ValueError, "int64, float64"),
        (lambda: parallel.unpack(plain), ValueError, "is not on"),
        (lambda: plain.to_device(parallel), NotImplementedError, "use pack"),
        (packed.numpy, NotImplementedError, "use unpack"),
    ]:
        with pytest.raises(kind, match=words):
            mistake()
    assert float(rl.ParallelDevice(ctx.tasks[:1]).pack([2.0])) == 2


@pytest.mark.parametrize("mode", ["async", "sync"])
def test_one_components_failure_is_reported_and_the_device_goes_on(cluster, mode):
    with rl.connect(cluster, mode=mode) as ctx:
        parallel = rl.ParallelDevice(ctx.tasks)
        matrices = parallel.pack([np.eye(2), np.zeros((2, 2)), np.eye(2)])
        with pytest.raises(ValueError, match="linalg.inv on .*task:1.*Singular"):
            parallel.all_reduce(xp.linalg.inv(matrices))
            ctx.wait()
        if mode == "async":
            ctx.executor.clear_error()
        assert parts(parallel, parallel.all_reduce(parallel.device_ids())) == [3, 3, 3]


def test_a_refused_write_and_a_lost_worker_spare_the_other_components():
    with rl.LocalCluster(2) as cluster, rl.connect(cluster, mode="sync") as ctx:
        with rl.ParallelDevice(ctx.tasks) as parallel:
            v = rl.Variable(np.zeros(2))
        with pytest.raises(ValueError, match="does not broadcast"):
            v.assign_add(parallel.pack([np.ones(2), np.ones(3)]))
        cluster.kill(1)
        assert not ctx.is_alive(v)
        kept, lost = parallel.unpack(v)
        assert kept.numpy().tolist() == [0, 0]
        with pytest.raises(rl.errors.PeerLostError):
            lost.numpy()
