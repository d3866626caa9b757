"""A call in progress, as torch wants to see it."""

import concurrent.futures
import datetime
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import BarrierOptions

from ringleader import Group
from ringleader.errors import RingleaderError
from ringleader.torch._callbacks import Backlog, ordered
from ringleader.torch._untraced import untraced


class Work(dist.Work):  # type: ignore[misc]
    """A call is done when its `futures` are. `tensors` are its outputs.

    Some calls have no deadline of their own. Once somebody has waited for one for its `group`'s
    timeout, that group is aborted.
    """

    # The futures that are not of the group's own collectives.
    group: Group | None = None
    is_message = False

    def __init__(self, futures: Sequence[Future[Any]], tensors: list[Any]) -> None:
        super().__init__()
        self.futures, self.tensors = futures, tensors

    @untraced
    def wait(self, timeout: datetime.timedelta | None = None) -> bool:
        """Wait for the call, and raise its error. A `timeout` cancels nothing."""
        _keeper.let_go(self)
        seconds = timeout.total_seconds() if timeout else None
        patience = self.group.timeout if self.group and not seconds else seconds
        for future in self.futures:
            try:
                error = future.exception(patience)
            except TimeoutError:
                message = f"the call was still running after {patience:g} s"
                if seconds or not self.group:
                    raise dist.DistBackendError(message) from None
                self.group.abort(message)
                error = future.exception() if self.is_message else dist.DistBackendError(message)
            if error:
                raise for_torch(error) from error
        return True

    @untraced
    def get_future(self) -> Any:
        """Return a torch future of the outputs."""
        _keeper.let_go(self)
        ended = torch.futures.Future()
        # To C++, `set_exception` gives a value, which crashes DDP. Raising makes it an error.
        outputs = ended.then(lambda _: self.result())
        if self.is_completed():
            ended.set_result(None)
        elif self.is_message:
            # Its callbacks keep no order, and may wait for other calls.
            Backlog().add(lambda: ended.set_result(None))
        else:
            when_done(self.futures, lambda: ended.set_result(None))
        if not self.is_message:
            ordered.add(outputs)
        return outputs

    def is_completed(self) -> bool:
        """Whether the call has ended, well or badly."""
        return all(future.done() for future in self.futures)

    def is_success(self) -> bool:
        """Whether the call has not failed."""
        return self.exception() is None

    def exception(self) -> BaseException | None:
        """Return the call's error, if it has one yet."""
        errors = (future.exception() for future in self.futures if future.done())
        return next((for_torch(error) for error in errors if error), None)

    def result(self) -> list[Any]:
        """Wait, and return the outputs."""
        self.wait()
        return self.tensors

    def _source_rank(self) -> int:
        self.wait()
        return int(self.futures[0].result()[0])

    source_rank = _source_rank


def when_done(futures: Sequence[Future[Any]], callback: Callable[[], object]) -> None:
    """Call `callback` once all have ended, perhaps on a thread that must not block."""
    if futures:
        futures[0].add_done_callback(lambda _: when_done(futures[1:], callback))
    else:
        callback()


def recorded(work: Work, record: Any) -> None:
    """Have a profiler's record last as long as the call. Ending elsewhere marks it asynchronous."""
    ended, futures = torch.futures.Future(), work.futures
    record._call_end_callbacks_on_future(ended)

    def end() -> None:
        concurrent.futures.wait(futures)
        ended.set_result(None)

    work.futures = [*futures, Backlog().add(end)]


def for_torch(error: BaseException) -> BaseException:
    """Return the error that programs expect of a backend."""
    if isinstance(error, RingleaderError):
        return dist.DistBackendError(f"{type(error).__name__}: {error}")  # type: ignore[no-any-return]
    return error


# C++ may keep a Work that Python has dropped, as DDP's `join` does. If that is a subclass's, its
# methods are gone, and a wait never ends. So torch gets a handle: a C++ Work that owns ours.
_works: weakref.WeakKeyDictionary[Any, Work] = weakref.WeakKeyDictionary()


class _Keeper(threading.local):
    """Keeps a thread's latest handle, so that Python gets that very object back from C++."""

    work = handle = None

    def let_go(self, work: Work) -> None:
        if self.work is work:
            self.work = self.handle = None


class _HandleMaker(dist.ProcessGroup):  # type: ignore[misc]
    """torch makes a handle only for what a process group's method returns to C++."""

    @untraced
    def barrier(self, options: Any) -> Any:
        return _keeper.work


_keeper, _handle_maker, _OPTIONS = _Keeper(), _HandleMaker(0, 1), BarrierOptions()


def handle_of(work: Work) -> Any:
    """Return what torch should be given for a call."""
    _keeper.work = work  # type: ignore[assignment]
    _keeper.handle = handle = dist.ProcessGroup.barrier(_handle_maker, _OPTIONS)
    _works[handle] = work
    return handle


def complete_handles() -> None:
    """Have a handle pass on all of Python's calls. In C++ it passes on only waits and futures."""

    def forwarding(theirs: Callable[..., Any], ours: Callable[..., Any]) -> Any:
        @untraced
        def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
            if work := _works.get(self):
                return ours(work, *arguments, **keywords)
            return theirs(self, *arguments, **keywords)

        return method

    for name, ours in vars(Work).items():
        if not name.startswith("__") and name in vars(dist.Work):
            setattr(dist.Work, name, forwarding(getattr(dist.Work, name), ours))
