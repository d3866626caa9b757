"""`run_elastic` with CuPy arrays in its state."""

import numpy as np
import pytest

import ringleader as rl
from ringleader.core import cuda
from ringleader.errors import DeadlineExceededError, MismatchError
from tests.api.elastic.test_arrays import on_ranks
from tests.harness.processes import cli, python

pytestmark = pytest.mark.gpu


def test_a_step_that_writes_and_then_fails_leaves_no_trace(cupy):
    given, buffer, tries = cupy.zeros(3), cupy.zeros(3), []

    def step(world, state, number):
        tries.append(number)
        state["x"] += 1
        buffer[...] = 100
        if tries == [0, 1]:
            raise DeadlineExceededError("as if a peer were late")
        buffer[...] = state["x"] + state["twice"] + state["buffer"]
        return {"x": state["x"], "twice": state["x"], "buffer": buffer}

    state = rl.run_elastic(step, dict.fromkeys(["x", "twice", "buffer"], given), steps=3)
    assert tries == [0, 1, 1, 2] and given.tolist() == [0] * 3
    assert [state[name].tolist() for name in state] == [[3] * 3, [3] * 3, [9] * 3]


def test_rank_0s_state_goes_to_each_ranks_own_gpu(cupy):
    def first_state(rank):
        with cupy.cuda.Device(rank % cuda.count()):
            arrays = cupy if rank else np
            return {"x": arrays.full(3, rank + 1), "host": np.full(2, rank)}

    futures = on_ranks(3, lambda world, state, number: state, first_state, steps=2)
    states = [future.result() for future in futures]
    assert [cuda.gpu_of(state["x"]) for state in states] == [
        None,
        1 % cuda.count(),
        2 % cuda.count(),
    ]
    assert all(s["x"].tolist() == [1] * 3 and type(s["host"]) is np.ndarray for s in states)


def test_ranks_whose_arrays_differ_are_told(cupy):
    def step(world, state, number):
        return {"x": state["x"] + world.rank}

    for future in on_ranks(2, step, lambda rank: {"x": cupy.zeros(2)}, steps=2):
        with pytest.raises(MismatchError, match=r"state\['x'\] differs"):
            future.result()


def test_a_job_resumes_on_the_gpu_from_a_checkpoint_of_either_kind(cupy, tmp_path):
    def run(first, steps):
        def step(world, state, number):
            return {name: x + 1 for name, x in state.items()} | {number: 0 * state["x"]}

        return rl.run_elastic(step, {"x": first}, steps=steps, checkpoint=rl.Checkpoint(tmp_path))

    run(np.zeros(2), 1)
    run(cupy.zeros(2), 2)
    state = run(cupy.zeros(2), 3)
    assert {name: (cuda.is_cupy(x), x.tolist()) for name, x in state.items()} == {
        "x": (True, [3, 3]),
        0: (False, [2, 2]),
        1: (True, [1, 1]),
        2: (True, [0, 0]),
    }
    source = f"import ringleader as rl; print(repr(rl.Checkpoint('{tmp_path}').restore()[1]['x']))"
    assert cli("run", "-n", 1, *python(source), CUDA_VISIBLE_DEVICES="").stdout.endswith(
        "array([3., 3.])\n"
    )


def test_a_restarted_rank_gets_arrays_that_steps_have_made(cupy):
    source = """
        import os, cupy, ringleader as rl

        def step(world, state, number):
            if (number, world.rank, os.environ["RINGLEADER_RESTART_COUNT"]) == (2, 1, "0"):
                os._exit(1)
            x = state["x"] if number else cupy.zeros(2)
            x += 1
            return {"x": world.all_reduce(x, out=x)}

        x = rl.run_elastic(step, {}, steps=4, min_size=2)["x"]
        print(x.tolist(), x.device.id)
    """
    launcher = cli("run", "-n", 2, "--min-size", 2, "--max-restarts", 1, *python(source))
    expected = [f"[{rank}] [30.0, 30.0] {rank % cuda.count()}" for rank in range(2)]
    assert sorted(launcher.stdout.splitlines()) == expected, launcher.stderr
