"""A call in progress, as torch wants to see it."""

import concurrent.futures
import datetime
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import BarrierOptions

from ringleader import Group
from ringleader.errors import RingleaderError
from ringleader.torch._callbacks import Origin, ordered, patience_of, with_gpu_current
from ringleader.torch._untraced import untraced


class Work(dist.Work):  # type: ignore[misc]
    """A call is done when its `futures` are. `tensors` are its outputs.

    A message has no deadline of its own. A wait for one aborts the group at the group's timeout.
    """

    is_message = False

    def __init__(self, group: Group, futures: list[Future[Any]], tensors: list[Any]) -> None:
        super().__init__()
        self.group, self.futures, self.tensors = group, futures, tensors

    @untraced
    def wait(self, timeout: datetime.timedelta | None = None) -> bool:
        """Wait for the call, and raise its error. A `timeout` cancels nothing."""
        _keeper.let_go(self)
        seconds = timeout.total_seconds() if timeout else None
        patience = patience_of(self.group) if self.is_message and not seconds else seconds
        for future in self.futures:
            try:
                error = future.exception(patience)
            except TimeoutError:
                message = f"the call was still running after {patience:g} s"
                if seconds:
                    raise dist.DistBackendError(message) from None
                self.group.abort(message)
                error = future.exception()
            if error:
                raise for_torch(error) from error
        return True

    @untraced
    def get_future(self) -> Any:
        """Return a torch future of the outputs."""
        _keeper.let_go(self)
        # With devices, torch orders a waiter's stream after what callbacks have put on theirs.
        gpus = [*{tensor.device for tensor in self.tensors if tensor.is_cuda}]
        ended = torch.futures.Future(devices=gpus)
        # To C++, `set_exception` gives a value, which crashes DDP. Raising makes it an error.
        outputs = ended.then(lambda _: self.result())
        if self.is_completed():
            ended.set_result(None)
        else:
            _when_done(self.futures, with_gpu_current(gpus, lambda: ended.set_result(None)))
        ordered[outputs] = Origin(self.group, gpus)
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


def _when_done(futures: list[Future[Any]], callback: Callable[[], object]) -> None:
    """Call `callback` once all have ended, perhaps on a thread that must not block."""
    if futures:
        # A future keeps its callbacks, and the cycle would keep the call's tensors in memory.
        rest = [lambda: _when_done(futures[1:], callback)]
        futures[0].add_done_callback(lambda _: rest.pop()())
    else:
        callback()


def record_until_done(work: Work, record: Any) -> None:
    """Have a profiler's record last as long as the call. Ending elsewhere marks it asynchronous."""
    ended, written = torch.futures.Future(), Future[None]()
    record._call_end_callbacks_on_future(ended)

    def end() -> None:
        for future in work.futures:
            concurrent.futures.wait({future} - {written})
        ended.set_result(None)
        written.set_result(None)

    work.futures.append(written)
    threading.Thread(target=end, daemon=True).start()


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
