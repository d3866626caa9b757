"""A call in progress, as torch wants to see it."""

import concurrent.futures
import datetime
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from ringleader.collective.call_queue import in_background
from ringleader.core.errors import RingleaderError


class Work(dist.Work):  # type: ignore[misc]
    """`future` gives the source's rank for a receive, and `tensors` are the call's outputs.

    A message has a `watch`, which starts its deadline when somebody waits.
    """

    def __init__(
        self,
        future: concurrent.futures.Future[Any],
        tensors: list[Any],
        watch: Callable[..., None] | None = None,
    ) -> None:
        super().__init__()
        self._future, self._tensors, self._watch = future, tensors, watch

    def wait(self, timeout: datetime.timedelta | None = None) -> bool:
        """Wait for the call, and raise its error. A timeout cancels nothing."""
        seconds = timeout.total_seconds() if timeout else None
        if self._watch and seconds is None and not self._future.done():
            self._watch(self._future)
        try:
            error = self._future.exception(seconds)
        except TimeoutError:
            raise dist.DistBackendError(f"the call was still running after {seconds:g} s") from None
        if error is not None:
            raise for_torch(error) from error
        return True

    def get_future(self) -> Any:
        """Return a torch future of the outputs."""
        outputs = torch.futures.Future()

        def finish(done: concurrent.futures.Future[Any]) -> None:
            if (error := done.exception()) is None:
                outputs.set_result(self._tensors)
            else:
                outputs.set_exception(for_torch(error))

        if self._future.done():
            finish(self._future)
        else:
            # A callback may wait for another call, so it cannot run on the thread that makes them.
            self._future.add_done_callback(lambda done: in_background(lambda: finish(done)))
        # To C++, `set_exception` gives a value, which crashes DDP. Raising makes it an error.
        return outputs.then(lambda done: done.wait())

    def is_completed(self) -> bool:
        """Whether the call has ended, well or badly."""
        return self._future.done()

    def is_success(self) -> bool:
        """Whether the call has not failed."""
        return self.exception() is None

    def exception(self) -> BaseException | None:
        """Return the call's error, if it has one yet."""
        return self._future.exception() if self._future.done() else None

    def result(self) -> list[Any]:
        """Wait, and return the outputs."""
        self.wait()
        return self._tensors

    def _source_rank(self) -> int:
        return int(self._future.result())

    source_rank = _source_rank


def for_torch(error: BaseException) -> BaseException:
    """Programs catch RuntimeError from torch's backends."""
    if isinstance(error, RingleaderError):
        return dist.DistBackendError(f"{type(error).__name__}: {error}")  # type: ignore[no-any-return]
    return error
