"""The process group: starts its kernels' calls in the right order, and ends with its group."""

import atexit
import concurrent.futures
import datetime
import functools
import os
import sys
import types
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import torch
import torch.distributed as dist
from torch.autograd import _profiler_enabled

from ringleader import ANY, Group
from ringleader.collective.calls.futures import CompoundFuture
from ringleader.errors import RingleaderError
from ringleader.torch._callbacks import Backlog, patience_of, this_thread
from ringleader.torch._work import Work, for_torch, record_until_done

NAME = "ringleader"
DEVICES = ["cpu", "cuda"] if torch.backends.cuda.is_built() else ["cpu"]
_c10d = torch._C._distributed_c10d
_UNUSED_TAG = 1 << 62  # torch's tags have 32 bits.


class ProcessGroup(dist.ProcessGroup):  # type: ignore[misc]
    """torch's view of a `Group`. The methods that it inherits call the dispatcher."""

    def __init__(self, group: Group, store: Any = None) -> None:
        super().__init__(group.rank, group.size)
        self.group, self._store, self._pid = group, store, os.getpid()
        # The backlog that last held a call of this group, which no other thread may overtake.
        self._backlog = Backlog()
        self._sends: set[Future[Any]] = set()
        self._calls = 0
        # torch keeps a group's name and devices on a C++ backend. This one refuses every call.
        options = _c10d.FakeProcessGroup.Options()
        options.error_on_collective = True
        placeholder = _c10d.FakeProcessGroup._create_internal(group.rank, group.size, options)
        for device in DEVICES:
            self._register_backend(torch.device(device), self.BackendType.CUSTOM, placeholder)
        self._set_default_backend(self.BackendType.CUSTOM)
        atexit.register(self._finish_at_exit)

    def start(
        self,
        name: str,
        calls: list[Callable[..., Any]],
        outputs: list[Any],
        async_op: bool = True,
        milliseconds: int = -1,
    ) -> Work:
        """Make some of the group's collectives. Unless `async_op`, they have ended on return."""
        if milliseconds > 0:
            calls = [functools.partial(call, timeout=milliseconds / 1000) for call in calls]

        def begin() -> Work:
            if backlog := self._backlog_ahead():
                work = self._later(backlog, calls, outputs)
                return work if async_op else Work(self.group, [], work.result())
            futures = [call(async_op=async_op) for call in calls]
            return Work(self.group, futures if async_op else [], outputs)

        return self._begin(name, begin)

    def run(self, steps: Callable[[], None], outputs: list[Any]) -> Work:
        """Run an all-reduce that takes several calls, with no other call among them."""

        def begin() -> Work:
            if this_thread.runs_backlog:
                steps()
                return Work(self.group, [], outputs)
            self._backlog = backlog = self._backlog_ahead() or this_thread.backlog
            future = CompoundFuture(self.group._communicator.failures)
            return Work(self.group, [future.following(backlog.add(steps, self.group))], outputs)

        return self._begin("sparse_all_reduce", begin)

    def start_message(self, name: str, call: Callable[..., Any], tensors: list[Any]) -> Work:
        """Start a send or a receive, which is independent of the collectives."""

        def begin() -> Work:
            work = Work(self.group, [future := call(async_op=True)], tensors)
            work.is_message = True
            if name == "send" and not future.done():
                self._sends.add(future)
                future.add_done_callback(self._sends.discard)
            return work

        return self._begin(name, begin)

    def _begin(self, name: str, begin: Callable[[], Work]) -> Work:
        """Begin a call, under the name by which a profiler shows it."""
        self._calls += 1
        try:
            if not _profiler_enabled():
                return begin()
            with torch.profiler.record_function(f"{NAME}:{name}") as record:
                if (work := begin()).futures:
                    record_until_done(work, record)
                return work
        except RingleaderError as error:
            raise for_torch(error) from error

    def _backlog_ahead(self) -> Backlog | None:
        """Return the backlog behind which a new collective must wait, if there is one."""
        backlog = this_thread.backlog if this_thread.backlog.tasks else self._backlog
        return backlog if backlog.tasks and not this_thread.runs_backlog else None

    def _later(self, backlog: Backlog, calls: list[Callable[..., Any]], outputs: Any) -> Work:
        """The first future is done when the calls have started, and have added their own."""
        futures: list[Future[Any]] = []
        self._backlog = backlog
        starting = (call(async_op=True) for call in calls)
        futures.insert(0, backlog.add(lambda: futures.extend(starting), self.group))
        return Work(self.group, futures, outputs)

    def abort(self) -> None:
        """Break the group on every rank."""
        self.group.abort("torch aborted it")

    def shutdown(self) -> None:
        """Finish the calls that are queued, and leave. Raise if one failed and nobody waited."""
        atexit.unregister(self._finish_at_exit)
        self._finish()
        try:
            self.group.close()
        except RingleaderError as error:
            raise for_torch(error) from error

    def _finish_at_exit(self) -> None:
        """The group closes itself after this. An uncaught exception means not to wait."""
        if not hasattr(sys, "last_value"):
            self._finish()

    def _finish(self) -> None:
        """Set a deadline on what has none: callbacks, and sends that nobody may ever receive."""
        if os.getpid() != self._pid:
            return
        if backlog := self._backlog_ahead():
            timeout, tasks = patience_of(self.group), backlog.tasks.copy()
            if concurrent.futures.wait([task.future for task in tasks], timeout).not_done:
                self.group.abort(f"a callback was still running after {timeout:g} s")
        if self._sends:
            # Closing cancels this once the sends are done. If it times out first, they all fail.
            self.group.recv(ANY, _UNUSED_TAG, async_op=True)

    def set_timeout(self, timeout: datetime.timedelta) -> None:
        """Change the timeout of later calls."""
        self.group.timeout = timeout.total_seconds()

    def get_group_store(self) -> Any:
        """Return the store that torch made the group with."""
        return self._store

    def _get_sequence_number_for_group(self) -> int:
        return self._calls

    def _set_sequence_number_for_group(self) -> None:
        """Every rank counts from 0, so there is nothing to agree on."""

    def getBackendName(self) -> str:
        """torch's C++ asks for this."""
        return NAME

    def _get_backend(self, device: Any) -> "_Backend":
        super()._get_backend(device)  # It raises for a device that we do not serve.
        return _Backend(self)


class _Backend:
    """What `_get_backend` gives: the process group, which has most of a backend's methods."""

    # `_set_pg_timeout` passes over a CPU backend of any other class.
    __class__ = dist.ProcessGroupGloo
    supports_coalescing = supports_splitting = supports_shrinking = supports_time_estimate = False

    def __init__(self, process_group: ProcessGroup) -> None:
        self._process_group, self._set_default_timeout = process_group, process_group.set_timeout

    @property
    def options(self) -> Any:
        seconds = patience_of(self._process_group.group)
        return types.SimpleNamespace(backend=NAME, _timeout=datetime.timedelta(seconds=seconds))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._process_group, name)

    def supports_tensor_alloc(self, device: Any) -> bool:
        return False
