"""What a thread's `with` blocks have set."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from ringleader.client.dispatch.device import Device
from ringleader.client.dispatch.recording import Recording
from ringleader.client.dispatch.trace import Trace
from ringleader.client.dispatch.values import Value


class _Scope(threading.local):
    device: Device | None = None
    policy = "silent"
    tapes: tuple[Recording, ...] = ()
    # The tensor arguments of the running functions that have a custom gradient.
    custom_inputs: tuple[Value, ...] = ()
    # Set while a function is being traced: ops on real devices then become its nodes.
    trace: Trace | None = None

    @contextlib.contextmanager
    def changed(self, **settings: Any) -> Iterator[None]:
        """Change some of the calling thread's settings for a block."""
        before = {name: getattr(self, name) for name in settings}
        try:
            vars(self).update(settings)
            yield
        finally:
            vars(self).update(before)


scope = _Scope()
