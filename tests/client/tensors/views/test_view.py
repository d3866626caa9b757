import concurrent.futures
import copy
import sys
import threading

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.client.tensors.views import writes
from tests.harness import view_programs
from tests.harness.arrays import assert_same

SEEDS = [range(40), pytest.param(range(40, 200), marks=pytest.mark.seeds, id="more")]


def programs(seeds):
    for seed in seeds:
        dtype = np.complex128 if seed % 4 == 0 else np.float64
        yield seed, view_programs.generate(seed, dtype=dtype), view_programs.start(dtype)


def check(tensors, arrays, seed):
    for tensor, array in zip(tensors, arrays, strict=True):
        assert (tensor.dtype, tensor.shape) == (array.dtype, array.shape), seed
        np.testing.assert_array_equal(tensor.numpy(), array, err_msg=f"seed {seed}")


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("make", [xp.asarray, rl.Variable])
def test_random_programs_do_as_in_numpy(home, make, seeds, monkeypatch):
    monkeypatch.setattr(writes, "_IN_PLACE_BYTES", 0)
    for seed, program, x in programs(seeds):
        check(program(xp, make(x, device=home)), program(np, x), seed)


@pytest.mark.slow
@pytest.mark.parametrize("seeds", SEEDS)
def test_random_programs_on_other_kinds_of_tensor(ctx, seeds):
    parallel = rl.ParallelDevice(ctx.tasks[:2])
    for seed, program, x in programs(seeds):
        expected = program(np, after := x.copy())
        check([parallel.unpack(y)[1] for y in program(xp, parallel.pack([x, x]))], expected, seed)
        local = xp.asarray(x)
        with ctx.device("/task:1"):
            check(program(xp, local), expected, seed)
        check(program(xp, xp.from_dlpack(x)), expected, seed)
        assert_same(x, after)


def numpys_gradient(program, x):
    def loss(at):
        return sum(np.sum(np.real(y) * weights(y)) for y in program(np, at))

    units = np.eye(x.size, dtype=x.dtype).reshape(-1, *x.shape)
    slopes = [
        sum(way * (loss(way * unit) - loss(0 * unit)) for way in (1, 1j)[: 1 + (x.dtype == "c16")])
        for unit in units
    ]
    return np.reshape(slopes, x.shape)


def weights(y):
    return np.arange(1.0, 1 + np.prod(y.shape)).reshape(y.shape)


@pytest.mark.slow
@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("traced", [False, True])
def test_random_programs_under_a_tape(home, traced, seeds):
    for seed, program, x in programs(seeds[:: 1 + traced]):
        source = xp.asarray(x, device=home)
        with rl.GradientTape() as tape:
            tape.watch(source)
            ys = (rl.function(program) if traced else program)(xp, source)
            loss = sum(xp.sum(xp.real(y) * weights(y)) for y in ys)
        check(ys, program(np, x.copy()), seed)
        gradient = tape.gradient(loss, source)
        gradient = xp.zeros_like(source) if gradient is None else gradient
        check([gradient], [numpys_gradient(program, x)], seed)


@pytest.mark.slow
@pytest.mark.parametrize("seeds", SEEDS)
def test_random_programs_traced(home, seeds):
    for seed, program, x in programs(seeds):
        tensor, traced = xp.asarray(x, device=home), rl.function(program)
        for _ in range(2):
            found, expected = [tensor, *traced(xp, tensor)], [x, *program(np, x)]
            # What it returns shares elements as it would untraced.
            for number, (y, z) in enumerate(zip(found, expected, strict=True)):
                if z.flags.writeable:
                    y += number
                    z += number
            check(found, expected, seed)


def test_each_way_to_a_view_writes_through(home):
    def rows(t):
        for row in t:
            row[1] += 5

    def by_tensor(t):
        for i in xp.arange(2, device=home):
            t[i][1] = 5

    for write, expected in [
        (lambda t: t[0].__setitem__(1, 5), [[0, 5], [0, 0]]),
        (lambda t: t.T.__setitem__((0, 1), 5), [[0, 0], [5, 0]]),
        (lambda t: xp.reshape(t, (4,), copy=False).__setitem__(1, 5), [[0, 5], [0, 0]]),
        (lambda t: xp.asarray(t).__setitem__((0, 1), 5), [[0, 5], [0, 0]]),
        (lambda t: xp.asarray(t, device=t.device).__setitem__(0, 5), [[5, 5], [0, 0]]),
        (lambda t: xp.from_dlpack(t).__setitem__(0, 5), [[5, 5], [0, 0]]),
        (lambda t: xp.broadcast_arrays(t, 1)[0].__setitem__(0, 5), [[5, 5], [0, 0]]),
        (lambda t: xp.matrix_transpose(t).__setitem__(0, 5), [[5, 0], [5, 0]]),
        (rows, [[0, 5], [0, 5]]),
        (by_tensor, [[0, 5], [0, 5]]),
    ]:
        for t in (xp.zeros((2, 2), device=home), rl.Variable(np.zeros((2, 2)), device=home)):
            write(t)
            assert t.numpy().tolist() == expected


@pytest.mark.parametrize("kind", ["tensor", "variable", "borrowed"])
def test_a_copy_shares_nothing(home, kind):
    for make in (
        lambda t: xp.asarray(t, copy=True),
        lambda t: xp.from_dlpack(t, copy=True),
        lambda t: xp.reshape(t, (2, 2), copy=True),
        lambda t: xp.astype(t, t.dtype),
        lambda t: t.to_device(t.device),
        lambda t: t[[0, 1]],
        lambda t: xp.clip(t),
        lambda t: xp.meshgrid(t[0])[0],
        lambda t: xp.take(t, xp.asarray(0), axis=0),
        lambda t: t[0, 0],
        rl.stop_gradient,
        copy.copy,
        copy.deepcopy,
    ):
        t = {
            "tensor": lambda x: xp.asarray(x, device=home),
            "variable": lambda x: rl.Variable(x, device=home),
            "borrowed": xp.from_dlpack,
        }[kind](np.zeros((2, 2)))
        first, second = make(t), make(t)
        first += 1
        assert not t.numpy().any()
        t += 1
        assert not second.numpy().any()


def test_what_numpy_refuses_is_refused(home):
    t = xp.zeros((2, 3), device=home)
    with pytest.raises(ValueError, match="without a copy"):
        xp.reshape(t.T, (6,), copy=False)
    frozen = np.zeros(3)
    frozen.flags.writeable = False
    for view in (
        xp.broadcast_to(t, (2, 2, 3))[0],
        xp.linalg.diagonal(t),
        xp.imag(t),
        xp.from_dlpack(frozen),
    ):
        with pytest.raises(ValueError, match="read-only"):
            view[0] = 1
        with pytest.raises(ValueError, match="read-only"):
            view += 1


def test_views_of_strings_and_of_lengths_that_depend_on_data(home):
    words = xp.asarray([["a", "b"], ["c", "d"]], device=home)
    column = words.T[0]
    xp.reshape(words, -1)[2] = "longer"
    assert (column.dtype, column.numpy().tolist()) == (words.dtype, ["a", "longer"])
    x = xp.reshape(xp.arange(8, device=home), (4, 2))
    kept = x[x[:, 0] > 0]
    xp.reshape(kept[1:], -1)[0] = -1
    kept.T[1, -1] = -2
    xp.reshape(kept.T, -1)[0] = -3
    assert kept.numpy().tolist() == [[2, 3], [-1, 5], [6, -2]]


def test_a_complex_part_leaves_the_other_alone(home):
    z = xp.asarray([1 + 2j], device=home)
    xp.imag(z)[0] = np.inf
    assert z.numpy().tolist() == [complex(1, np.inf)]


def test_a_view_costs_a_worker_nothing_until_it_is_read_and_keeps_no_dead_base(ctx):
    t = xp.zeros((100, 1000), device="/task:0")
    views = [t.T, t[1:][::2], xp.reshape(t, -1)]
    ctx.wait()
    assert ctx.memory_usage(t.device).peak == 800_000
    row = t[0]
    del t, views
    row.numpy()
    ctx.wait()
    assert ctx.memory_usage(row.device).current == 8000


def test_a_long_chain_of_views_takes_one_op_each(ctx):
    device = rl.LoggingDevice("/task:0")
    for whole in (xp.arange(2000, device="/task:0"), xp.arange(2000, device=device)):
        rest = whole
        for _ in range(1500):
            rest = rest[1:]
        assert int(rest[0]) == 1500
    assert len(device.log) < 1510
    rest[0] = -1
    assert len(device.log) < 1511
    assert int(whole[1500]) == -1


def test_threads_lose_no_write(home):
    def fill(t, row):
        for _ in range(20):
            t[row] += 1
            t[row][0] *= 1

    for t in (xp.zeros((4, 2), device=home), rl.Variable(np.zeros((4, 2)), device=home)):
        threads = [threading.Thread(target=fill, args=(t, row)) for row in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert (t.numpy() == 20).all()


def test_threads_share_the_last_view_of_a_base():
    def use(view, row):
        assert view.numpy().shape == (4, 2)
        view[row][0] = row

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with concurrent.futures.ThreadPoolExecutor(4) as threads:
            for _ in range(200):
                view = xp.zeros((3, 4))[1:].T
                list(threads.map(use, [view] * 4, range(4)))
                assert view.numpy()[:, 0].tolist() == [0, 1, 2, 3]
    finally:
        sys.setswitchinterval(interval)


def test_a_tape_sees_views_that_are_older_than_it(home):
    w = rl.Variable([[1.0, 2.0]], device=home)
    x = xp.asarray([1.0, 2.0, 3.0], device=home)
    tied, head, tail = w.T, x[:1], x[1:]
    for step in range(2):
        with rl.GradientTape(persistent=True) as tape:
            tape.watch([tail, x])
            row = w[0]
            loss = xp.sum(tied**2) + xp.sum(row) + xp.sum(head**2) + 5 * xp.sum(tail)
        head -= 0
        found = tape.gradient(loss, [w, row, x, tail])
        assert [g.numpy().tolist() for g in found] == [
            [[3 + 2 * step, 5 + 2 * step]],
            [1, 1],
            [2, 5, 5],
            [5, 5],
        ]
        w.assign_add(1)


def test_a_watched_view_stays_tracked_when_its_base_is_written(home):
    base = xp.asarray([1.0, 2.0, 3.0, 4.0], device=home)
    x, y = base[:2], base[3:]
    with rl.GradientTape() as tape:
        tape.watch([x, y])
        loss = xp.sum(x)
        base[2] = 9
        y *= 2
        loss += xp.sum(x * x) + xp.sum(y)
    assert [g.numpy().tolist() for g in tape.gradient(loss, [x, y])] == [[3, 5], [2]]


def test_a_view_that_a_write_has_changed_can_be_a_target(home):
    x, t = xp.ones(2, device=home), xp.zeros((2, 2), device=home)
    row = t[0]
    with rl.GradientTape() as tape:
        tape.watch(x)
        t += 3 * x
    assert tape.gradient(row, x).numpy().tolist() == [3, 3]


def test_ragged_values_are_the_rows_own():
    rows = rl.RaggedTensor.from_rows([[1, 2], [3]])
    rows.values[2] = 9
    assert rows.numpy()[1].tolist() == [9]
    with pytest.raises(ValueError, match="read-only"):
        rows.row_splits[0] = 1
