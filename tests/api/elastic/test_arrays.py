"""What `run_elastic` does with a state, on ranks that are threads."""

import collections
import concurrent.futures
import threading

import ml_dtypes
import numpy as np
import pytest

import ringleader as rl
from ringleader.collective.engine import native_core
from ringleader.elastic import arrays
from ringleader.elastic.trainer import rebuilder
from ringleader.errors import (
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    MismatchError,
)
from tests.harness.processes import addresses
from tests.harness.waiting import PATIENCE

Pair = collections.namedtuple("Pair", "first second")


def on_ranks(count, step, first_state, **options):
    """Return each rank's future, done."""
    with addresses(count) as where, concurrent.futures.ThreadPoolExecutor(count) as pool:

        def run(rank):
            server_def = rl.ServerDef({"worker": where}, task_index=rank)
            return rl.run_elastic(step, first_state(rank), server_def=server_def, **options)

        return [pool.submit(run, rank) for rank in range(count)]


def add_one(world, state, number):
    return {"x": state["x"] + world.all_reduce(1) / world.size}


def test_rank_0s_state_is_the_first_whatever_it_holds():
    def first_state(rank):
        shared = np.full(3_000_000, 1.0)
        shared[-1] = rank
        return {
            "twice": [shared, shared],
            "odd": Pair(np.full((2, 3), rank, ml_dtypes.bfloat16).T, np.array(rank)),
            "other shape": np.zeros((0, rank + 1)),
            "records": np.full(2, rank, [("a", "i2"), ("b", "f4")]),
            7: (None, f"rank {rank}", float("nan"), np.float32(rank), 2**80),
        }

    given = [first_state(rank) for rank in range(5)]
    for future in on_ranks(5, lambda world, state, number: state, given.__getitem__, steps=2):
        state = future.result()
        assert repr(state) == repr(given[0])
        assert np.array_equal(state["twice"][1], given[0]["twice"][1])
    assert repr(given[3]) == repr(first_state(3))


def test_arrays_are_read_only_in_a_step_and_writable_outside():
    def step(world, state, number):
        with pytest.raises(ValueError, match="read-only"):
            state["x"] += 1
        return {"x": (state["x"] + 1).reshape(-1) if number else state["x"] + 1}

    first = np.zeros(3)
    last = rl.run_elastic(step, {"x": first}, steps=3)["x"]
    first += 1
    last += 1
    assert (first.tolist(), last.tolist()) == ([1] * 3, [4] * 3)


def test_a_step_cannot_write_the_buffer_behind_its_state():
    buffer = np.zeros(4)

    def step(world, state, number):
        return [world.all_reduce(np.ones(2), out=buffer[:2])]

    with pytest.raises(ValueError, match="read-only"):
        rl.run_elastic(step, [], steps=2)


def test_stop_ends_the_job_early():
    def step(world, state, number):
        state = add_one(world, state, number)
        return rl.Stop(state) if number == 3 else state

    futures = on_ranks(2, step, lambda rank: {"x": 0}, steps=100)
    assert [future.result() for future in futures] == [{"x": 4}] * 2


def test_a_job_that_resumes_from_a_stop_takes_no_more_steps_unless_it_is_rewound(tmp_path):
    def stop_at_7(world, state, number):
        state = add_one(world, state, number)
        return rl.Stop(state) if state["x"] == 7 else state

    def run(step, steps):
        return rl.run_elastic(step, {"x": 0}, steps=steps, checkpoint=checkpoint)

    checkpoint = rl.Checkpoint(tmp_path / "run")
    assert run(stop_at_7, 99) == run(pytest.fail, 99) == {"x": 7}
    assert checkpoint.restore() == (7, {"x": 7})
    checkpoint.rewind(-1)
    assert (run(add_one, 7), run(add_one, 9)) == ({"x": 7}, {"x": 9})


def test_a_job_need_have_no_state():
    assert rl.run_elastic(lambda world, *_: world.barrier(), None, steps=2) is None


@pytest.mark.parametrize("has_native_core", {False, native_core.AVAILABLE})
def test_a_state_is_frozen_alike_in_c_and_in_python(monkeypatch, has_native_core):
    monkeypatch.setattr(native_core, "AVAILABLE", has_native_core)
    frozen = rebuilder(arrays._freeze, freezes=True)
    held = [np.zeros(2) for _ in range(4)]
    ordered = collections.OrderedDict(a=[held[1]])
    state = {"a": ([held[0][:1]], b"", np.int8(1)), 2: ordered, None: Pair(held[2], {0: held[3]})}
    copy, before = frozen(state), repr(state)
    for changed in (state["a"][0], ordered["a"], state[None].second, state):
        changed.clear()
    assert repr(copy) == before and copy[None].first is held[2]
    assert not any(array.flags.writeable for array in held)
    with pytest.raises(InvalidArgumentError, match=r"cannot hold a builtins\.set"):
        frozen({"a": [set()]})
    state["itself"] = [state]
    with pytest.raises(RecursionError):
        frozen(state)


def test_join_timeout_bounds_the_wait_for_min_size_ranks():
    with pytest.raises(DeadlineExceededError, match=r"no group after 1 s: min_size is 2"):
        rl.run_elastic(pytest.fail, {}, steps=1, min_size=2, join_timeout=1)


@pytest.mark.parametrize("wrong_from", [0, 3])
def test_states_that_differ_between_ranks_are_an_error(wrong_from):
    def step(world, state, number):
        return {"layers": [state["layers"][0] + 1 + world.rank * (number >= wrong_from)]}

    for future in on_ranks(2, step, lambda rank: {"layers": [np.zeros(3)]}, steps=5):
        with pytest.raises(MismatchError, match=r"state\['layers'\]\[0\] differs"):
            future.result()


def test_states_that_differ_by_rounding_end_with_rank_0s_bits():
    def step(world, state, number):
        return [state[0] + 1 + 1e-12 * world.rank, state[1] + 1 + 1e-12 * world.rank]

    for future in on_ranks(3, step, lambda rank: [np.zeros(2), 0.0], steps=3):
        assert repr(future.result()) == repr([np.full(2, 3.0), 3.0])


def test_saving_does_not_stall_the_steps(tmp_path):
    last_step = threading.Event()

    class Slow(rl.Checkpoint):
        def save(self, step, values):
            assert last_step.wait(PATIENCE)
            super().save(step, values)

    def step(world, state, number):
        if number == 49:
            last_step.set()
        return add_one(world, state, number)

    checkpoint = Slow(tmp_path)
    rl.run_elastic(step, {"x": np.zeros(1)}, steps=50, checkpoint=checkpoint, checkpoint_every=10)
    assert checkpoint.steps()[-1] == 50
    assert all(checkpoint.restore(saved)[1]["x"] == saved for saved in checkpoint.steps())


def test_a_finished_job_takes_no_more_steps_and_a_shorter_one_is_refused(tmp_path):
    checkpoint = rl.Checkpoint(tmp_path)
    assert rl.run_elastic(add_one, {"x": 0}, steps=5, checkpoint=checkpoint) == {"x": 5}
    assert rl.run_elastic(pytest.fail, {"x": 0}, steps=5, checkpoint=checkpoint) == {"x": 5}
    with pytest.raises(FailedPreconditionError, match="is at step 5, past steps=4"):
        rl.run_elastic(add_one, {"x": 0}, steps=4, checkpoint=checkpoint)


def test_a_checkpoint_that_cannot_be_written_ends_the_job(tmp_path):
    class Full(rl.Checkpoint):
        def save(self, step, values):
            raise OSError("the disk is full")

    with pytest.raises(OSError, match="the disk is full"):
        rl.run_elastic(add_one, {"x": 0}, steps=10**9, checkpoint=Full(tmp_path))


@pytest.mark.parametrize(
    ("step", "state", "options", "message"),
    [
        (add_one, {"x": object()}, {}, "cannot hold a builtins.object"),
        (lambda *_: None, {}, {}, "step 0 returned no state"),
        (None, {}, {}, "step must be a function"),
        (add_one, {}, {"steps": -1}, "steps must be 0 or more"),
        (add_one, {}, {"min_size": 0}, "min_size must be from 1"),
        (add_one, {}, {"checkpoint_every": 0}, "checkpoint_every must be 1 or more"),
        (add_one, {}, {"join_timeout": -1}, "join_timeout: .* 0 or more seconds"),
        (add_one, {}, {"checkpoint": "run"}, "checkpoint must be an rl.Checkpoint"),
    ],
)
def test_a_bad_argument_is_named(step, state, options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        rl.run_elastic(step, state, **{"steps": 1} | options)


def test_with_no_steps_every_rank_returns_rank_0s_state(tmp_path):
    checkpoint = rl.Checkpoint(tmp_path)
    futures = on_ranks(2, pytest.fail, lambda rank: [rank], steps=0, checkpoint=checkpoint)
    assert [future.result() for future in futures] == [[0]] * 2
