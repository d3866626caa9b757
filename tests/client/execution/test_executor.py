"""The executor's rules, on a worker and on the local device alike."""

import concurrent.futures
import inspect
import itertools
import sys
import threading

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.errors import CancelledError, DeadlineExceededError, InvalidArgumentError
from tests.harness.processes import finish, python, servers, started
from tests.harness.waiting import PATIENCE

SINGULAR = np.zeros((2, 2))


@pytest.fixture(scope="module")
def spec():
    with servers(2) as (spec, _):
        yield spec


@pytest.fixture
def ctx(spec):
    with rl.connect(spec) as context:
        yield context


@pytest.fixture(params=["/job:worker/task:0", "/job:localhost"])
def device(ctx, request):
    with ctx.device(request.param) as name:
        yield name


def singular(*tensors):
    for tensor in tensors:
        with pytest.raises(InvalidArgumentError, match="Singular"):
            tensor.numpy()


@pytest.mark.slow
def test_submitting_returns_at_once_and_a_timeout_cancels_nothing(ctx, device, gate):
    result = xp.sum(gate.block(device) * 0) + 7
    assert (result.shape, result.dtype) == ((), np.float64)
    assert "pending" in repr(result)
    for wait in (result.numpy, ctx.wait, ctx.executor.wait):
        with pytest.raises(DeadlineExceededError, match="still waiting for .* submitted at"):
            wait(timeout=0.02)
    gate.open()
    assert result.numpy() == 7


@pytest.mark.parametrize("mode", ["async", "sync"])
def test_errors_that_shapes_reveal_are_raised_at_the_call_and_not_stored(ctx, device, mode):
    with ctx.use_executor(rl.Executor(mode)) as executor:
        with pytest.raises(InvalidArgumentError, match=r"matmul: .*\(2, 3\) and \(2, 2\)"):
            xp.ones((2, 3)) @ xp.ones((2, 2))
        with pytest.raises(TypeError, match="floating"):
            xp.linalg.inv(xp.ones((2, 2), dtype=xp.int32))
        executor.wait()


def test_a_failure_is_stored_and_drops_what_has_not_started(ctx, device, gate):
    finished = gate.block(device)
    line = inspect.currentframe().f_lineno + 1
    failed = xp.linalg.inv(SINGULAR)
    dependent, unrelated = failed + 1, xp.ones(2)
    gate.open()

    for _ in range(2):
        with pytest.raises(InvalidArgumentError) as raised:
            ctx.executor.wait()
        assert (
            str(raised.value)
            == f"linalg.inv on {device}, submitted at {__file__}:{line}: Singular matrix"
        )
    with pytest.raises(InvalidArgumentError, match=r"(?s)Singular.*clear_error\(\)"):
        xp.ones(2)
    assert finished.numpy().all()

    ctx.executor.clear_error()
    ctx.executor.wait()
    assert xp.ones(1).numpy() == 1
    singular(failed, dependent, unrelated)
    assert "failed" in repr(unrelated)

    singular(failed * 2)
    with pytest.raises(InvalidArgumentError, match="linalg.inv"):
        ctx.wait()
    ctx.wait()


def test_a_failure_on_one_task_drops_queued_ops_on_another(ctx, gate):
    running = gate.block(ctx.tasks[1])
    queued = running + 1
    with ctx.device(ctx.tasks[0]):
        xp.linalg.inv(SINGULAR)
    with pytest.raises(InvalidArgumentError):
        ctx.wait()
    # A read follows the halt down the same stream, so by its answer the halt has arrived.
    with ctx.use_executor(rl.Executor()):
        xp.ones(1, device=ctx.tasks[1]).numpy()
    gate.open()
    assert running.numpy() == 1
    singular(queued)
    ctx.wait()


def test_a_sync_executor_raises_from_the_call_and_keeps_nothing(ctx, device):
    with ctx.use_executor(rl.Executor("sync")) as executor:
        with pytest.raises(InvalidArgumentError, match="Singular"):
            xp.linalg.inv(SINGULAR)
        with pytest.raises(InvalidArgumentError, match="division by zero"):
            xp.asarray(3) // 0
        assert "pending" not in repr(xp.ones((300, 300)) @ xp.ones((300, 300)))
        executor.wait()


def test_cancel_drops_only_what_has_not_started(ctx, device, gate):
    earlier = xp.ones(1)
    running, queued = gate.block(device), xp.ones(2)
    ctx.executor.cancel()
    later = xp.ones(3)
    earlier.numpy()
    gate.open()
    ctx.wait()
    assert running.numpy().all() and later.numpy().all()
    with pytest.raises(CancelledError):
        queued.numpy()


def test_cancel_does_not_hide_the_failure_of_a_running_op(ctx, device, gate):
    gate.block(device)
    ctx.executor.cancel()
    gate.open(ValueError("it went wrong"))
    with pytest.raises(InvalidArgumentError, match="it went wrong"):
        ctx.wait()


def test_a_dropped_op_does_not_wait_for_its_inputs(ctx, gate):
    stuck = gate.block(ctx.tasks[0])
    fetched = stuck.to_device("/job:localhost")
    totals = ctx.all_reduce([stuck, xp.linalg.inv(xp.zeros((1, 1), device=ctx.tasks[1])) @ [1.0]])
    singular(fetched, totals[1])
    with pytest.raises(InvalidArgumentError):
        ctx.wait()
    assert (xp.ones(100_000) + xp.ones(1, device=ctx.tasks[1])).numpy().all()
    gate.open()
    singular(totals[0])


def test_a_collective_works_after_one_was_cancelled(ctx, gate):
    parts = [gate.block(ctx.tasks[0]), xp.ones(1, device=ctx.tasks[1])]
    cancelled = ctx.all_reduce(parts)
    ctx.executor.cancel()
    later = ctx.all_reduce([parts[0], xp.ones(1, device=ctx.tasks[1])])
    with ctx.use_executor(rl.Executor()):
        xp.ones(1, device=ctx.tasks[0]).numpy()
    gate.open()
    ctx.wait()
    assert later[1].numpy() == 2
    with pytest.raises(CancelledError):
        cancelled[1].numpy()


def test_ctrl_c_at_any_point_of_a_submission_wedges_nothing(ctx, device):
    x = xp.ones(100_000)
    others = xp.ones(100_000, device=ctx.tasks[1])

    def interrupt_at(step):
        # A profile function runs on entry to a function and on return from a built-in, which is
        # where Python runs signal handlers.
        steps = itertools.count()

        def profile(frame, event, argument):
            ours = frame.f_globals["__name__"].startswith("ringleader.client")
            # Python reports and drops an exception from these when they are collected.
            finalizer = frame.f_code.co_name in ("__del__", "<genexpr>")
            if ours and not finalizer and event in ("call", "c_return") and next(steps) == step:
                raise KeyboardInterrupt

        return profile

    for step in itertools.count():
        try:
            sys.setprofile(interrupt_at(step))
            ctx.all_reduce([x + 1, others])
            break
        except KeyboardInterrupt:
            ctx.wait(timeout=PATIENCE)
        finally:
            sys.setprofile(None)
    assert step > 50
    assert (ctx.all_reduce([x, others])[0].numpy() == 2).all()


@pytest.mark.slow
@pytest.mark.parametrize("remote", [False, True])
def test_a_program_may_exit_under_a_running_kernel(remote):
    source = f"""
        import threading, numpy as np, ringleader as rl
        from ringleader.client.tensors.tensor import apply
        from ringleader.core.ops import define
        running = threading.Event()
        op = define("cube", lambda x: (running.set(), x @ x @ x)[1], lambda x: x)
        server = rl.Server(rl.ServerDef({{"worker": ["127.0.0.1:0"]}})).start()
        ctx = rl.connect(server.address)
        apply(op, np.ones((1500, 1500)), device="/job:worker" if {remote} else None)
        print(running.wait())
    """
    with started(python(source)) as program:
        assert finish(program) == "True"


def test_each_thread_has_its_own_executor_and_the_context_waits_for_all(ctx):
    def fail():
        executors.append(id(ctx.executor))
        with ctx.device(ctx.tasks[0]):
            singular(xp.linalg.inv(SINGULAR))

    executors = [id(ctx.executor)]
    thread = threading.Thread(target=fail)
    thread.start()
    thread.join()
    assert len(set(executors)) == 2
    assert xp.ones(1, device=ctx.tasks[0]).numpy() == 1
    ctx.executor.wait()
    with pytest.raises(InvalidArgumentError, match="Singular"):
        ctx.wait()
    ctx.wait()


def test_executors_run_side_by_side_and_wait_for_each_others_tensors(ctx, device, gate):
    slow = gate.block(device)
    with ctx.use_executor(rl.Executor()):
        assert xp.ones(1).numpy() == 1
        doubled = slow * 2
    del slow
    gate.open()
    assert (doubled.numpy() == 2).all()


def test_another_context_is_untouched(ctx, spec):
    singular(xp.linalg.inv(xp.zeros((2, 2), device=ctx.tasks[0])))
    with rl.connect(spec) as other:
        assert xp.ones(1, device=other.tasks[0]).numpy() == 1
        other.wait()


def test_the_in_flight_limit_holds_the_submitter_back(ctx, device, gate):
    executor = rl.Executor(max_in_flight=3)

    def submit():
        with ctx.use_executor(executor):
            return xp.ones(1, device=device)

    with ctx.use_executor(executor):
        gate.block(device)
    submit()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        third = pool.submit(submit)
        with pytest.raises(TimeoutError):
            third.result(0.2)
        gate.open()
        assert third.result(PATIENCE).numpy() == 1


@pytest.mark.parametrize(
    "options", [{"mode": "lazy"}, {"max_in_flight": -1}, {"max_in_flight": 1.5}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(InvalidArgumentError, match=next(iter(options))):
        rl.Executor(**options)


def test_closing_with_work_outstanding_fails_it_without_waiting(spec, gate):
    with rl.connect(spec) as ctx:
        pending = gate.block(ctx.tasks[0])
        ctx.close()
    for use in (pending.numpy, lambda: pending + 1):
        with pytest.raises(rl.errors.FailedPreconditionError, match="closed"):
            use()
