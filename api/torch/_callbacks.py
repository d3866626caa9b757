"""Gives the collectives that a future's callback makes the same place on every rank.

Ranks pair collectives by their order. If a callback ran whenever its future happened to finish, its
calls could come before the program's next ones on one rank, and after them on another. So a
callback takes its place where it is attached: the later callbacks and collectives of that thread
queue behind it. The order is what it would be if `then` waited, and yet nothing waits.
"""

import collections
import contextlib
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

import torch

from ringleader import Group
from ringleader.torch._untraced import untraced

# A call that times out names the missing rank, so its error must come before the backlog's.
_GRACE_SECONDS = 1


class _Task(NamedTuple):
    run: Callable[[], Any]
    group: Group
    future: Future[Any]


class Backlog:
    """Runs functions in turn, on a thread that lasts while there are any."""

    def __init__(self) -> None:
        # Each stays until it has returned.
        self.tasks: collections.deque[_Task] = collections.deque()
        self._advanced, self._is_watched = threading.Condition(), False

    def add(self, run: Callable[[], Any], group: Group) -> Future[Any]:
        """Queue a function that acts for `group`, and return the future of its result."""
        with self._advanced:
            self.tasks.append(task := _Task(run, group, Future()))
            if len(self.tasks) == 1:
                _start(self._work, task)
            elif not self._is_watched:
                self._is_watched = True
                _start(self._watch)
        return task.future

    def _work(self, task: _Task | None) -> None:
        this_thread.runs_backlog = True
        while task:
            try:
                task.future.set_result(task.run())
            except Exception as error:
                task.future.set_exception(error)
            task = self._remove(task)

    def _remove(self, task: _Task) -> _Task | None:
        """Return the next task, unless this one has been removed already."""
        with self._advanced:
            if not self.tasks or self.tasks[0] is not task:
                return None
            self.tasks.popleft()
            self._advanced.notify()
            return self.tasks[0] if self.tasks else None

    def _watch(self) -> None:
        """Go on without a task that holds up others for too long: it may be waiting for them."""
        with self._advanced:
            while len(self.tasks) > 1:
                timeout = max(patience_of(self.tasks[place].group) for place in (0, 1))
                first = self.tasks[0]
                self._advanced.wait(timeout + _GRACE_SECONDS)
                if self.tasks and self.tasks[0] is first:
                    for group in {task.group for task in self.tasks}:
                        group.abort(f"a future's callback held up later calls for {timeout:g} s")
                    _start(self._work, self._remove(first))
            self._is_watched = False


def _start(function: Callable[..., None], *arguments: Any) -> None:
    threading.Thread(target=function, args=arguments, name="ringleader-torch", daemon=True).start()


def patience_of(group: Group) -> float:
    """Return a group's timeout as a number that a lock will accept, which infinity is not."""
    return min(group.timeout, threading.TIMEOUT_MAX / 2)


class _Thread(threading.local):
    runs_backlog = False

    def __init__(self) -> None:
        self.backlog = Backlog()


class Origin(NamedTuple):
    """The group of a future's call, and the devices that the future was made with."""

    group: Group
    gpus: list[Any]


this_thread = _Thread()
# The futures of our calls, and those that are derived from them.
ordered: weakref.WeakKeyDictionary[Any, Origin] = weakref.WeakKeyDictionary()


def with_gpu_current(gpus: list[Any], complete: Callable[[], None]) -> Callable[[], None]:
    """Wrap what completes a future, so that on a thread of ours the future's GPU is current.

    Its callbacks get that GPU. On a new thread they would get GPU 0, and start a context there.
    """
    caller = threading.current_thread()

    def complete_there() -> None:
        if threading.current_thread() is not caller:
            torch.cuda.set_device(gpus[0])
        complete()

    return complete_there if gpus else complete


def order_callbacks() -> None:
    """Wrap the ways to attach a callback. Any other future than ours is served as before.

    A subclass would not do: only a future that torch has made can hold an error that C++ sees.
    """
    future_type, collect_all = torch._C.Future, torch._C._collect_all
    future_type.then = _in_order(future_type.then)
    future_type.add_done_callback = _in_order(future_type.add_done_callback)

    def collect_in_order(futures: list[Any]) -> Any:
        collected = collect_all(futures)
        if origins := [ordered[future] for future in futures if future in ordered]:
            ordered[collected] = Origin(origins[0].group, [])
        return collected

    torch._C._collect_all = collect_in_order
    # A child has no thread to run what is queued. Its calls go straight on, to be refused.
    os.register_at_fork(after_in_child=lambda: setattr(this_thread, "runs_backlog", True))


def _in_order(attach: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    @untraced
    def attach_in_order(future: Any, callback: Callable[[Any], Any]) -> Any:
        if not (origin := ordered.get(future)):
            return attach(future, callback)

        def wait() -> None:
            with contextlib.suppress(RuntimeError):  # The callback meets the error when it asks.
                future.wait()

        def call_back(_: Any) -> Any:
            if origin.gpus:
                wait()  # torch gives a callback streams of its own, which must wait too.
            return callback(future)

        def take_turn() -> None:
            wait()
            turn.set_result(None)

        turn = torch.futures.Future(devices=origin.gpus)
        derived = attach(turn, call_back)
        backlog = this_thread.backlog
        if this_thread.runs_backlog or (future.done() and not backlog.tasks):
            take_turn()
        else:
            backlog.add(with_gpu_current(origin.gpus, take_turn), origin.group)
        if derived is not None:
            ordered[derived] = origin
        return derived

    return attach_in_order
