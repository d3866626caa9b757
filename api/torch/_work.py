"""A call in progress, as torch wants to see it."""

import concurrent.futures
import datetime
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from ringleader.collective.call_queue import in_background
from ringleader.core.errors import RingleaderError

# Most messages come sooner than a deadline could be set up on the event loop.
_UNWATCHED_SECONDS = 0.01


class Work(dist.Work):  # type: ignore[misc]
    """A call is done when its `futures` are, which end in order. `tensors` are its outputs.

    A receive's future gives the source's rank. A message has a `watch`, which starts its deadline
    when somebody has waited a while.
    """

    def __init__(
        self,
        futures: list[concurrent.futures.Future[Any]],
        tensors: list[Any],
        watch: Callable[..., None] | None = None,
    ) -> None:
        super().__init__()
        self._futures, self._tensors, self._watch = futures, tensors, watch

    def wait(self, timeout: datetime.timedelta | None = None) -> bool:
        """Wait for the call, and raise its error. A timeout cancels nothing."""
        if not self._futures:
            return True
        last, seconds = self._futures[-1], timeout.total_seconds() if timeout else None
        try:
            last.exception(_UNWATCHED_SECONDS if self._watch and seconds is None else seconds)
        except TimeoutError:
            if seconds is not None or self._watch is None:
                message = f"the call was still running after {seconds:g} s"
                raise dist.DistBackendError(message) from None
            self._watch(last)
            last.exception()
        if error := self.exception():
            raise for_torch(error) from error
        return True

    def when_done(self, callback: Callable[[], object]) -> None:
        """Call `callback` once the call has ended, perhaps on a thread that must not block."""
        if not self._futures:
            callback()
            return
        for future in self._futures[:-1]:
            future.add_done_callback(lambda _: None)
        self._futures[-1].add_done_callback(lambda _: callback())

    def get_future(self) -> Any:
        """Return a torch future of the outputs."""
        outputs = torch.futures.Future()

        def finish() -> None:
            if (error := self.exception()) is None:
                outputs.set_result(self._tensors)
            else:
                outputs.set_exception(for_torch(error))

        if self.is_completed():
            finish()
        else:
            # A callback may wait for another call, so it needs a thread of its own.
            self.when_done(lambda: in_background(finish))
        # To C++, `set_exception` gives a value, which crashes DDP. Raising makes it an error.
        return outputs.then(lambda done: done.wait())

    def is_completed(self) -> bool:
        """Whether the call has ended, well or badly."""
        return all(future.done() for future in self._futures)

    def is_success(self) -> bool:
        """Whether the call has not failed."""
        return self.exception() is None

    def exception(self) -> BaseException | None:
        """Return the call's error, if it has one yet."""
        return next(filter(None, (each.exception() for each in self._futures if each.done())), None)

    def result(self) -> list[Any]:
        """Wait, and return the outputs."""
        self.wait()
        return self._tensors

    def _source_rank(self) -> int:
        return int(self._futures[0].result())

    source_rank = _source_rank


def for_torch(error: BaseException) -> BaseException:
    """Programs catch RuntimeError from torch's backends."""
    if isinstance(error, RingleaderError):
        return dist.DistBackendError(f"{type(error).__name__}: {error}")  # type: ignore[no-any-return]
    return error
