"""Holds back a program's signal handlers from code that they must not interrupt."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

# A scheduler uses these to ask a program to save and stop.
_REQUESTS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Delay the program's handlers of these signals until the block ends. Ctrl-C still works."""
    arrived: dict[int, None] = {}
    is_main = threading.current_thread() is threading.main_thread()
    handlers: dict[int, Any] = {number: signal.getsignal(number) for number in _REQUESTS if is_main}
    with contextlib.ExitStack() as after:
        # Handlers are called directly: a second real signal would wake an event loop twice.
        after.callback(lambda: [handlers[number](number, None) for number in arrived])
        for number, handler in handlers.items():
            if callable(handler) and handler is not signal.default_int_handler:
                after.callback(signal.signal, number, handler)
                signal.signal(number, lambda number, _: arrived.setdefault(number))
        yield
