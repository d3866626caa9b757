"""Gives the collectives that a future's callback makes the same place on every rank.

Ranks pair collectives by their order. If a callback ran whenever its future happened to finish, its
calls could come before the program's next ones on one rank, and after them on another. So a
callback takes its place where it is attached: the later callbacks and collectives of that thread
queue behind it. The order is what it would be if `then` waited, and yet nothing waits.
"""

import collections
import contextlib
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import torch

from ringleader.torch._untraced import untraced


class Backlog:
    """Runs functions in turn, on a thread that lasts while there are any."""

    def __init__(self) -> None:
        # Each stays until it has returned.
        self.tasks: collections.deque[tuple[Callable[[], Any], Future[Any]]] = collections.deque()
        self._lock = threading.Lock()

    def add(self, task: Callable[[], Any]) -> Future[Any]:
        """Queue a function, and return the future of its result."""
        future: Future[Any] = Future()
        with self._lock:
            self.tasks.append((task, future))
            if len(self.tasks) == 1:
                threading.Thread(target=self._work, name="ringleader-torch", daemon=True).start()
        return future

    def _work(self) -> None:
        this_thread.runs_backlog = more = True
        while more:
            task, future = self.tasks[0]
            try:
                future.set_result(task())
            except Exception as error:
                future.set_exception(error)
            with self._lock:
                self.tasks.popleft()
                more = bool(self.tasks)


class _Thread(threading.local):
    runs_backlog = False

    def __init__(self) -> None:
        self.backlog = Backlog()


this_thread = _Thread()
# The futures of our calls, and those that are derived from them.
ordered: weakref.WeakSet[Any] = weakref.WeakSet()


def order_callbacks() -> None:
    """Wrap the ways to attach a callback. Any other future than ours is served as before.

    A subclass would not do: only a future that torch has made can hold an error that C++ sees.
    """
    future_type, collect_all = torch._C.Future, torch._C._collect_all
    future_type.then = _in_order(future_type.then)
    future_type.add_done_callback = _in_order(future_type.add_done_callback)

    def collect_in_order(futures: list[Any]) -> Any:
        collected = collect_all(futures)
        if any(future in ordered for future in futures):
            ordered.add(collected)
        return collected

    torch._C._collect_all = collect_in_order


def _in_order(attach: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    @untraced
    def attach_in_order(future: Any, callback: Callable[[Any], Any]) -> Any:
        if future not in ordered:
            return attach(future, callback)
        turn = torch.futures.Future()
        derived = attach(turn, lambda _: callback(future))

        def take_turn() -> None:
            with contextlib.suppress(RuntimeError):  # The callback meets the error when it asks.
                future.wait()
            turn.set_result(None)

        backlog = this_thread.backlog
        if this_thread.runs_backlog or (future.done() and not backlog.tasks):
            take_turn()
        else:
            backlog.add(take_turn)
        if derived is not None:
            ordered.add(derived)
        return derived

    return attach_in_order
