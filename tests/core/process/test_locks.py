import asyncio
import concurrent.futures
import functools
import inspect
import itertools
import signal
import sys
import threading

import pytest

from ringleader.core.process.locks import Condition, Future
from ringleader.core.process.threads import in_background

PATIENCE = 30


def interrupted(step, call):
    """Raise KeyboardInterrupt at one of the places where Python runs signal handlers."""
    steps = itertools.count()

    def profile(frame, event, argument):
        if event in ("call", "c_return") and next(steps) == step:
            raise KeyboardInterrupt

    try:
        sys.setprofile(profile)
        call()
        sys.setprofile(None)
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


def is_free(lock):
    def probe():
        return lock.acquire(blocking=False) and not lock.release()

    return in_background(probe).result(PATIENCE)


def test_an_interrupt_at_any_step_of_a_wait_gives_every_level_of_the_lock_back():
    condition = Condition(lock := threading.RLock())
    for step in itertools.count():
        with condition, condition:
            was_interrupted = interrupted(step, lambda: condition.wait(0))
            assert not is_free(lock)
        assert is_free(lock)
        if not was_interrupted:
            break
    assert step > 5


def test_an_interrupt_while_another_thread_has_the_lock_is_raised_once_it_is_back():
    condition, handled = Condition(lock := threading.RLock()), threading.Event()

    def handler(number, frame):
        # Only while the waiter is taking the lock back, and only once.
        if frame.f_lineno == retaking and not handled.is_set():
            handled.set()
            raise KeyboardInterrupt

    def hold():
        with condition:
            condition.notify_all()
            while not handled.wait(0.001):
                signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    lines, first = inspect.getsourcelines(Condition.wait)
    retaking = first + next(i for i, line in enumerate(lines) if "_lock.acquire" in line)
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(KeyboardInterrupt), condition, condition:
            holder = in_background(hold)
            condition.wait(PATIENCE)
        holder.result(PATIENCE)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert is_free(lock)


@pytest.mark.parametrize(
    "use",
    [
        Future.done,
        Future.cancel,
        repr,
        lambda future: future.add_done_callback(id),
        lambda future: future.exception(1e-4),
    ],
)
def test_an_interrupt_at_any_step_leaves_a_future_for_another_thread_to_finish(use):
    for step in itertools.count():
        future = Future()
        future.set_running_or_notify_cancel()
        try:
            was_interrupted = interrupted(step, functools.partial(use, future))
        except TimeoutError:
            was_interrupted = False
        in_background(functools.partial(future.set_result, step)).result(PATIENCE)
        assert future.result(0) == step
        if not was_interrupted:
            break
    assert step > 0


def test_futures_work_with_the_standard_librarys_functions():
    good, bad, dropped = futures = [Future(), Future(), Future()]
    assert not concurrent.futures.wait(futures, timeout=0).done
    completed = concurrent.futures.as_completed(futures, PATIENCE)
    in_background(lambda: bad.set_exception(KeyError("bad")))
    assert next(completed) is bad and isinstance(bad.exception(0), KeyError)
    assert dropped.cancel() and next(completed) is dropped
    with pytest.raises(concurrent.futures.CancelledError):
        dropped.result(0)
    with pytest.raises(concurrent.futures.InvalidStateError):
        dropped.set_result(0)

    async def finish():
        wrapped = asyncio.wrap_future(good)
        in_background(lambda: good.set_result(7))
        return await asyncio.wait_for(wrapped, PATIENCE)

    assert asyncio.run(finish()) == 7 and not good.cancel()
    assert concurrent.futures.wait(futures, timeout=0).done == set(futures)


def test_a_callback_that_fails_is_logged_and_the_rest_run(caplog):
    future, calls = Future(), []
    future.add_done_callback(lambda _: 1 / 0)
    future.add_done_callback(calls.append)
    future.set_result(None)
    future.add_done_callback(calls.append)
    assert calls == [future, future] and "ZeroDivisionError" in caplog.text
