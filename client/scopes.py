"""What a thread's `with` blocks have set."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ringleader.client.devices.device import Device
    from ringleader.client.functions.tracing import Trace
    from ringleader.client.gradients.recording import Recording
    from ringleader.client.values import Value


class _Scope(threading.local):
    device: Device | None = None
    policy = "silent"
    tapes: tuple[Recording, ...] = ()
    # The tensor arguments of the functions with a custom gradient that are running.
    custom_inputs: tuple[Value, ...] = ()
    # Set while a function is being traced: ops on real devices then become its nodes.
    trace: Trace | None = None


scope = _Scope()


@contextlib.contextmanager
def changed(**settings: Any) -> Iterator[None]:
    """Change some of the calling thread's settings for a block."""
    before = {name: getattr(scope, name) for name in settings}
    try:
        vars(scope).update(settings)
        yield
    finally:
        vars(scope).update(before)
