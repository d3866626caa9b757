import concurrent.futures

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp


def test_each_write_and_what_was_read_before_it(ctx, home):
    source = xp.zeros((3, 2), dtype=xp.float32, device=home)
    v = rl.Variable(source)
    seen = [source]
    with ctx.device("/task:1"):
        for write in (
            lambda: v.assign(np.ones((3, 2))),
            lambda: v.assign_add(2),
            lambda: v.assign_sub(xp.asarray([1, 0])),
            lambda: v.scatter_add([0, 0, -1], [[1], [1], [5]]),
            lambda: v.__setitem__(1, 0),
            lambda: v.__imul__(2),
        ):
            write()
            seen.append(v.value())
        assert (v + 1).device == ctx.devices[2]
    assert {x.device for x in seen} == {v.device} and v.numpy().dtype == xp.float32
    assert [float(xp.sum(x)) for x in seen] == [0, 6, 18, 15, 29, 24, 48]


@pytest.mark.parametrize("size", [1, 20_000])
def test_updates_from_many_threads_are_atomic(home, size):
    v = rl.Variable(np.full(size, 99), device=home)
    v.assign(0)

    def work(_):
        reads = [v.assign_add(1).value() for _ in range(50)]
        return all(bool(xp.all(read == read[0])) for read in reads[::10]), v.assign_add(1)

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert all(whole for whole, _ in threads.map(work, range(4)))
    assert (v.numpy() == 204).all()


def test_assignments_and_fetches_are_ordered_across_executors(gate):
    with (
        rl.Server(rl.ServerDef({"worker": ["127.0.0.1:0"]})) as server,
        rl.connect(server.address) as ctx,
    ):
        v = rl.Variable(1.0, device="/job:worker")
        ctx.wait()
        with ctx.use_executor(rl.Executor()):
            gate.block(v.device)
            v.assign_add(1)
        assert float(v.value()) == 1
        with pytest.raises(TimeoutError):
            v.numpy(timeout=0.1)
        v.assign(v * 10)
        gate.open()
        assert float(v) == 20


def test_a_failed_write_changes_nothing(ctx, home):
    v = rl.Variable([1, 2], device=home)
    for mistake in (
        lambda: v.assign(1.5),
        lambda: v.assign_add([1, 2, 3]),
        lambda: v.scatter_add([0.5], 1),
    ):
        with pytest.raises(ValueError, match="variable"):
            mistake()
    v.assign_add(1).scatter_add([0, 2], 10)
    with pytest.raises(IndexError, match="scatter_add"):
        ctx.wait()
    assert v.numpy().tolist() == [2, 3] and repr(v).startswith("<Variable int64[2] on")


def test_scatter_add_broadcasts_a_vector_over_a_matrix_of_indices():
    v = rl.Variable(np.zeros(4)).scatter_add([[0, 1, 2], [1, 2, 3]], [1.0, 2, 3])
    assert v.numpy().tolist() == [1, 3, 5, 3]


def test_a_dropped_variable_is_freed(ctx):
    v = rl.Variable(xp.ones(1000, device="/task:0")).assign_add(1)
    ctx.wait()
    assert ctx.memory_usage("/task:0")[::2] == (8000, 1)
    del v
    assert ctx.memory_usage("/task:0").tensors == 0


def test_integers_lose_nothing():
    assert int(rl.Variable([2**62 + 1]).assign_add(np.uint64([1]))) == 2**62 + 2
    with pytest.raises(ValueError, match="300"):
        rl.Variable(np.int8([0, 0])).assign([300, 1])
