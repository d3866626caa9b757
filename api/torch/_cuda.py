"""Calls on CUDA tensors.

The group orders a call after the work on torch's current stream. But a call that waits in a backlog
starts on another thread, whose current streams are not the caller's. So each takes those along.
"""

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ringleader.torch._process_group import ProcessGroup
from ringleader.torch._work import Work


class OnCurrentStreams:
    """Stands for a process group in one kernel, whose `arguments` have CUDA tensors."""

    def __init__(self, pg: ProcessGroup, arguments: Any) -> None:
        self._pg, self.group = pg, pg.group
        self._caller = threading.current_thread()
        self._streams = [torch.cuda.current_stream(gpu) for gpu in {*_gpus_in(arguments)}]

    def start(self, name: str, calls: list[Callable[..., Any]], *rest: Any) -> Work:
        """See `ProcessGroup.start`."""
        return self._pg.start(name, [functools.partial(self._make, call) for call in calls], *rest)

    def run(self, steps: Callable[[], None], outputs: list[Any]) -> Work:
        """See `ProcessGroup.run`."""
        return self._pg.run(functools.partial(self._make, steps), outputs)

    def start_message(self, name: str, call: Callable[..., Any], tensors: list[Any]) -> Work:
        """A message always starts on the caller's thread."""
        return self._pg.start_message(name, call, tensors)

    def _make(self, call: Callable[..., Any], **options: Any) -> Any:
        if threading.current_thread() is not self._caller:
            # For good: going back to a new thread's GPU 0 would start a CUDA context there.
            for stream in self._streams:
                torch.cuda.set_stream(stream)
        return call(**options)


def _gpus_in(value: Any) -> Iterator[int]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _gpus_in(item)
    elif isinstance(value, torch.Tensor) and value.is_cuda:
        yield value.device.index
