import concurrent.futures
import contextlib

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from tests.harness.processes import servers

LARGE = 1 << 16


@pytest.fixture
def here():
    """A context whose workers are in this process, and so have the gate."""
    with servers(2) as (spec, _), rl.connect(spec) as context:
        yield context


def clear(ctx, error=rl.errors.RingleaderError):
    with pytest.raises(error):
        ctx.wait()


@pytest.mark.parametrize("size", [3, LARGE])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[::-1], lambda x: xp.reshape(x, (-1, 1))])
def test_a_failed_write_leaves_the_old_value(ctx, home, size, view):
    x = xp.arange(float(size), device=home)
    x[0] = 9
    sibling = x[:2]
    ctx.wait()
    # A local op may fail so soon that the write itself raises.
    with contextlib.suppress(IndexError):
        view(x)[xp.asarray([0, size + 4], device=home)] = 5.0
        for read in (x.numpy, sibling.numpy):
            with pytest.raises(IndexError):
                read()
    clear(ctx, IndexError)
    assert ctx.is_alive(x)
    assert (x.numpy()[:3].tolist(), sibling.numpy().tolist()) == ([9, 1, 2], [9, 1])
    x += 1
    assert float(xp.sum(x[:3].to_device("/task:1"))) == 15


@pytest.mark.parametrize("size", [3, LARGE])
def test_a_sync_executors_failed_write_does_too(ctx, home, size):
    with ctx.use_executor(rl.Executor("sync")):
        x = xp.ones(size, device=home)
        with pytest.raises(IndexError):
            x[xp.asarray([0, size])] = 5.0
        x[1] = 2
        assert x.numpy()[:3].tolist() == [1, 2, 1]
    assert ctx.memory_usage(home).current == 8 * size


@pytest.mark.parametrize("home", ["/job:worker/task:0", "/job:worker/task:1", "/job:localhost"])
def test_writes_that_an_earlier_failure_drops_leave_the_old_value(here, gate, home):
    plain, reshaped = xp.ones(4, device=home), xp.reshape(xp.ones(4, device=home), (2, 2))
    masked = plain[plain > 0]
    words = xp.asarray(["a"], device=home)
    plain += 1
    here.wait()
    y = gate.block("/task:0")
    for _ in range(3):
        for x in (plain, reshaped, masked):
            x -= y
            x[0] = 7
        words[xp.astype(y * 0, xp.int64)] = "longer"
    gate.open(ValueError("no"))
    clear(here)
    assert plain.numpy().tolist() == [2] * 4
    assert reshaped.numpy().tolist() == [[1, 1]] * 2
    assert (masked.shape, masked.numpy().tolist()) == ((4,), [1] * 4)
    assert words.numpy().tolist() == ["a"]


def test_a_write_of_a_failed_tensor_leaves_the_old_value_and_one_to_it_does_not_mend_it(ctx, home):
    x = xp.ones(2, device=home)
    ctx.wait()
    with pytest.raises(ValueError, match="Singular"):
        bad = xp.linalg.inv(xp.zeros((2, 2), device=home))
        ctx.wait()
    x -= bad[0]
    clear(ctx)
    assert x.numpy().tolist() == [1, 1]
    bad += 1
    clear(ctx)
    for read in (bad.numpy, bad[0].numpy):
        with pytest.raises(ValueError, match="Singular"):
            read()
    ctx.wait()


@pytest.mark.parametrize("home", ["/job:worker/task:0", "/job:localhost"])
def test_a_cancelled_write_leaves_the_old_value(here, gate, home):
    x = xp.ones(1, device=home)
    here.wait()
    x += gate.block("/task:0")
    here.executor.cancel()
    here.is_alive("/task:0")  # A round trip, behind the cancel.
    gate.open()
    assert (x + 1).numpy().tolist() == [2]


def test_a_parallel_tensor_and_a_traced_argument_keep_theirs(here, gate):
    parallel = rl.ParallelDevice(here.tasks)
    x, argument = parallel.pack([np.ones(1)] * 2), xp.ones(1, device="/task:0")
    decrease = rl.function(lambda a, b: a.__isub__(b))
    decrease(argument, argument * 0)
    here.wait()
    y = gate.block("/task:0")
    x -= parallel.pack([y, y.to_device("/task:1")])
    decrease(argument, y)
    gate.open(ValueError("no"))
    clear(here)
    assert [part.numpy().tolist() for part in (*parallel.unpack(x), argument)] == [[1]] * 3


def test_writes_that_run_ahead_of_a_worker_hold_no_old_values(here, gate):
    x = xp.zeros(LARGE, device="/task:0")
    gate.block("/task:0")
    for _ in range(50):
        x -= 1
    gate.open()
    assert float(x[0]) == -50
    assert here.memory_usage("/task:0").peak < 3 * 8 * LARGE


def test_an_item_is_written_in_place_unless_something_holds_the_old_value(ctx, home):
    x = xp.zeros((8, LARGE), device=home)
    x[0, 0] = 1
    ctx.wait()
    if "worker" in home:
        for row in x:
            row += 1
        assert float(xp.sum(x)) == 8 * LARGE + 1
        assert ctx.memory_usage(home).peak < 1.5 * 64 * LARGE
    else:
        address = x._value.array.ctypes.data
        x[...] += 1
        x[1, 1] = 1
        ctx.wait()
        assert x._value.array.ctypes.data == address
    for hold in (
        lambda: x.to_device(home),
        lambda: xp.reshape(x, -1, copy=True),
        lambda: rl.Variable(x),
        lambda: x.to_device("/task:1"),
        lambda: x * 1,
    ):
        before, held = float(xp.sum(x)), hold()
        x[2, 2] += 1
        assert (float(xp.sum(held)), float(xp.sum(x))) == (before, before + 1)


def test_a_copy_that_another_thread_takes_is_whole_and_stays_so(ctx):
    x = xp.zeros(LARGE)

    def overwrite():
        for number in range(200):
            x[:] = number

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        writing, copies = thread.submit(overwrite), []
        while not writing.done() and len(copies) < 200:
            copies.append((copy := xp.asarray(x, copy=True), float(copy[0])))
        writing.result()
    assert all((copy.numpy() == first).all() for copy, first in copies)


def test_a_tape_keeps_the_value_that_was_overwritten(home):
    x = xp.full(LARGE, 3.0, device=home)
    with rl.GradientTape() as tape:
        tape.watch(x)
        y = x * 1
        loss = xp.sum(y * y)
        y[0] = 0
    assert float(tape.gradient(loss, x)[0]) == 6


def test_a_variable_that_lacks_writes_cannot_be_read_until_the_error_is_cleared(here, gate):
    v, failing = rl.Variable([0.0], device="/task:1"), rl.Executor()
    row, read = v[:1], rl.function(lambda: v + 0)
    here.wait()
    with here.use_executor(failing):
        v.assign_add(1)
        failing.wait()
        v.assign_add(gate.block("/task:0"))
        v.assign_add(1)
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(v.numpy)
        gate.open(ValueError("no"))
        with pytest.raises(ValueError, match="lacks the variable.assign_add"):
            waiting.result()
    for use in (v.numpy, v.value, row.numpy, read, lambda: v + 1):
        with pytest.raises(ValueError, match="lacks the variable.assign_add"):
            use()
    failing.clear_error()
    assert v.numpy().tolist() == read().numpy().tolist() == [1]


def test_a_read_that_waits_for_a_dropped_assignment_fails_with_it(here, gate):
    v = rl.Variable([0.0], device="/task:1")
    here.wait()
    with here.use_executor(rl.Executor()):
        v.assign(gate.block("/task:0"))
    value = v.value()
    gate.open(ValueError("no"))
    with pytest.raises(ValueError, match="no"):
        value.numpy()
    clear(here)
    assert v.numpy().tolist() == [0]
