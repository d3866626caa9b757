"""The failures of a rank's asynchronous calls that its program has not seen."""

import threading
import weakref
from collections.abc import Hashable

from ringleader.collective.mesh.mesh import Mesh
from ringleader.core.errors import PeerLostError, RingleaderError, translate


class Failures:
    """A program has seen a failure once it has read that call's future.

    A broken group fails every call for one cause, which the program need see only once.
    """

    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        # The causes that the program has been told. A group shares them with its splits.
        self.told: set[Hashable] = set()
        self._unread: dict[object, tuple[RingleaderError, Hashable]] = {}
        # A future may be read before or after its endpoint's thread notes the failure.
        self._read: weakref.WeakSet[object] = weakref.WeakSet()
        self._lock = threading.RLock()

    def note(self, call: object, error: BaseException) -> None:
        """Note that a call has failed. `call` is any object that stands for it."""
        with self._lock:
            if call not in self._read:
                self._unread.setdefault(call, (translate(error), self._cause_of(error)))

    def forget(self, call: object) -> None:
        """Note that a call's failure need not be reported."""
        with self._lock:
            self._read.add(call)
            self._unread.pop(call, None)

    def tell(self, error: BaseException) -> BaseException:
        """Note that the program is being given an error, and return it."""
        if cause := self._cause_of(error):
            self.told.add(cause)
        return error

    def unread(self) -> list[RingleaderError]:
        """Return the errors that the program has not seen, oldest first."""
        with self._lock:
            return [error for error, cause in self._unread.values() if cause not in self.told]

    def retire(self) -> None:
        """Note a regroup. If a broken group led to it, the program has given up the old calls."""
        with self._lock:
            if self.told:
                self.told.update(cause for _, cause in self._unread.values() if cause)

    def _cause_of(self, error: BaseException) -> Hashable:
        """Return what broke the group, or None if the error is of one call alone."""
        # A group and its splits each put the loss of one peer in their own words.
        if isinstance(error, PeerLostError):
            return PeerLostError
        return str(self._mesh.failure) if type(error) is type(self._mesh.failure) else None


def summary(errors: list[RingleaderError]) -> RingleaderError:
    """Return the one error that reports some unread failures."""
    which = f"{len(errors)} asynchronous calls failed, and nobody read their futures. The first"
    if len(errors) == 1:
        which = "an asynchronous call failed, and nobody read its future"
    return errors[0].reworded(f"{which}: {errors[0]}")
