"""Server: a worker in this process."""

import atexit
import threading
from typing import Self

from ringleader.cluster.config.settings import Settings
from ringleader.cluster.config.tls import TLS
from ringleader.cluster.rpc import forking
from ringleader.cluster.server_def import ServerDef
from ringleader.core.deadline import Deadline, seconds
from ringleader.core.errors import DeadlineExceededError, FailedPreconditionError, InvalidTypeError
from ringleader.server.worker import Worker


class Server:
    """A worker in this process. As a context manager it starts and stops itself.

    `token` defaults to `RINGLEADER_TOKEN`. With `tls` and no token, callers need a certificate.
    With neither, the worker listens only on loopback and admits only this user's programs,
    unless `insecure`.
    """

    def __init__(
        self,
        server_def: ServerDef,
        *,
        token: str | None = None,
        tls: TLS | None = None,
        insecure: bool = False,
    ) -> None:
        if not isinstance(server_def, ServerDef):
            raise InvalidTypeError(f"expected a ServerDef, not {type(server_def).__name__}")
        self._server_def = server_def
        self._settings = Settings.resolve(token=token, tls=tls, insecure=insecure)
        self._address = server_def.cluster.address(server_def.task)
        self._lock = threading.Lock()
        self._worker: Worker | None = None
        self._stopped = threading.Event()

    @property
    def address(self) -> str:
        """The worker's `host:port`. Once it has started, the port is the one that it got."""
        return self._address

    def start(self) -> Self:
        """Listen, and join the election. Other tasks need not be up. A busy port is an error."""
        with self._lock:
            if self._worker is None:
                self._worker = Worker(self._server_def, self._settings, offers_gpus=True)
                self._address = str(self._worker.control_plane.address)
                self._stopped.clear()
                atexit.register(self.stop)
        return self

    def stop(self, grace: float | None = 1.0) -> None:
        """Hand the lead over, give queued ops `grace` seconds, and then end every call."""
        if forking.is_child:
            return
        seconds(grace)  # Refuse a bad value before anything has stopped.
        with self._lock:
            atexit.unregister(self.stop)
            worker, self._worker = self._worker, None
            try:
                if worker is not None:
                    worker.stop(grace)
            finally:
                self._stopped.set()

    def join(self, timeout: float | None = None) -> None:
        """Wait until the worker has stopped."""
        deadline = Deadline(timeout)
        if self._worker is None and not self._stopped.is_set() and not self._lock.locked():
            raise FailedPreconditionError("the server has not been started")
        if not self._stopped.wait(deadline.remaining):
            raise DeadlineExceededError(f"the server is still running after {deadline}")

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<Server {self._server_def.task} at {self._address}>"
