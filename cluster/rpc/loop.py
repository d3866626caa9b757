"""The one event loop on which a process does all its gRPC.

A waiting coroutine holds no thread, so blocked ops can never starve heartbeats. There is one
loop because gRPC's asyncio API misbehaves with several.
"""

import asyncio
import concurrent.futures
import contextlib
import functools
import logging
import threading
import weakref
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from ringleader.cluster.rpc import forking
from ringleader.core.deadline import Deadline
from ringleader.core.errors import FailedPreconditionError
from ringleader.core.process.locks import Future

T = TypeVar("T")

_log = logging.getLogger(__name__)
_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None
# The loop itself holds only weak references to its tasks.
_tasks: set[asyncio.Task[Any]] = set()


def _running_loop() -> asyncio.AbstractEventLoop:
    global _loop
    forking.refuse_child()
    if _loop is None:
        with _lock:
            if _loop is None:
                forking.arm()
                started = asyncio.SelectorEventLoop()
                threading.Thread(target=started.run_forever, name="ringleader", daemon=True).start()
                _loop = started
    return _loop


def submit(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """Start a coroutine from another thread. Cancelling the future cancels it."""
    future: Future[T] = Future()

    def start() -> None:
        _tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(functools.partial(_hand_over, future))
        future.add_done_callback(functools.partial(_pass_on_cancel, weakref.ref(task)))

    try:
        call_soon(start)
    except FailedPreconditionError:
        coroutine.close()
        raise
    return future


def _pass_on_cancel(task: weakref.ref[asyncio.Task[T]], future: Any) -> None:
    if future.cancelled() and (running := task()):
        call_soon(running.cancel)


def _hand_over(future: Future[T], task: asyncio.Task[T]) -> None:
    _tasks.discard(task)
    with contextlib.suppress(concurrent.futures.InvalidStateError):  # It was cancelled meanwhile.
        if task.cancelled():
            future.cancel()
        elif error := task.exception():
            future.set_exception(error)
        else:
            future.set_result(task.result())


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine from another thread and wait for it. Ctrl-C cancels it."""
    future = submit(coroutine)
    try:
        return future.result()
    finally:
        future.cancel()


def call_soon(callback: Callable[..., object], *args: object) -> None:
    """Call a function on the loop. It takes no lock, so finalizers may use it."""
    _running_loop().call_soon_threadsafe(callback, *args)


def enforce(
    deadline: Deadline, future: concurrent.futures.Future[Any], expire: Callable[[], object]
) -> None:
    """Call `expire` on the loop if a future is not done in time."""

    def arm() -> None:
        later = asyncio.get_running_loop().call_later
        timer = later(deadline.remaining, lambda: future.done() or expire())
        future.add_done_callback(lambda _: call_soon(timer.cancel))

    call_soon(arm)


def spawn(coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start a background task from the loop's own thread."""
    task = asyncio.create_task(coroutine)
    _tasks.add(task)
    task.add_done_callback(_reap)
    return task


async def cancel(*tasks: asyncio.Future[Any]) -> None:
    """Cancel tasks and wait until they have cleaned up."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def raise_if_cancelled() -> None:
    """Restore a cancellation, which gRPC swallows if it meets a failing call."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


def _reap(task: asyncio.Task[Any]) -> None:
    _tasks.discard(task)
    if not task.cancelled() and task.exception():
        _log.error("a background task failed", exc_info=task.exception())
