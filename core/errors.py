"""One exception class for each gRPC status code.

Each is also the built-in exception that Python code would expect in its place.
"""

from collections.abc import Iterable
from typing import ClassVar, Self

import numpy as np
from grpc import StatusCode


class RingleaderError(Exception):
    """The base of every error that ringleader raises."""

    code: ClassVar[StatusCode] = StatusCode.UNKNOWN

    def reworded(self, message: str | None = None) -> Self:
        """Return a copy with no traceback, and optionally another message.

        A stored error is raised as a copy: raising the original would grow its traceback and
        keep every caller's variables alive.
        """
        copy = type(self)(str(self) if message is None else message)
        copy.__dict__.update(self.__dict__)
        return copy


class CancelledError(RingleaderError):
    """The work was cancelled before it started."""

    code = StatusCode.CANCELLED


class UnknownError(RingleaderError):
    """A failure with no better code."""

    code = StatusCode.UNKNOWN


class InvalidArgumentError(RingleaderError, ValueError):
    """An argument is wrong, whatever the state of the cluster."""

    code = StatusCode.INVALID_ARGUMENT


class DeadlineExceededError(RingleaderError, TimeoutError):
    """A timeout ran out."""

    code = StatusCode.DEADLINE_EXCEEDED


class NotFoundError(RingleaderError, LookupError):
    """A file, op or tensor does not exist."""

    code = StatusCode.NOT_FOUND


class AlreadyExistsError(RingleaderError):
    """A name is taken."""

    code = StatusCode.ALREADY_EXISTS


class PermissionDeniedError(RingleaderError, PermissionError):
    """The caller may not do this."""

    code = StatusCode.PERMISSION_DENIED


class ResourceExhaustedError(RingleaderError, MemoryError):
    """Memory or another limited resource ran out."""

    code = StatusCode.RESOURCE_EXHAUSTED


class FailedPreconditionError(RingleaderError, RuntimeError):
    """The call cannot work in the present state, and retrying will not help."""

    code = StatusCode.FAILED_PRECONDITION


class AbortedError(RingleaderError):
    """A member gave up on the group."""

    code = StatusCode.ABORTED


class OutOfRangeError(RingleaderError, IndexError):
    """An index is past the end."""

    code = StatusCode.OUT_OF_RANGE


class UnimplementedError(RingleaderError, NotImplementedError):
    """The operation is not supported."""

    code = StatusCode.UNIMPLEMENTED


class InternalError(RingleaderError):
    """A bug in ringleader, or in a kernel, gradient or pass that a user gave it."""

    code = StatusCode.INTERNAL


class UnavailableError(RingleaderError, ConnectionError):
    """A task or a port cannot be reached. Retrying may help."""

    code = StatusCode.UNAVAILABLE


class DataLossError(RingleaderError):
    """Data is damaged."""

    code = StatusCode.DATA_LOSS


class UnauthenticatedError(RingleaderError, PermissionError):
    """The token is missing or wrong."""

    code = StatusCode.UNAUTHENTICATED


_BY_CODE = {kind.code: kind for kind in RingleaderError.__subclasses__()}


class InvalidTypeError(InvalidArgumentError, TypeError):
    """An argument has the wrong type or dtype."""


class InvalidAxisError(InvalidArgumentError, np.exceptions.AxisError):
    """An axis does not exist."""


class LinearAlgebraError(InvalidArgumentError, np.linalg.LinAlgError):
    """A matrix is singular or not positive definite, or a decomposition did not converge."""


class InvalidBufferError(InvalidArgumentError, BufferError):
    """Memory cannot be shared as asked."""


class WrongGradientError(InvalidArgumentError, AssertionError):
    """A gradient disagrees with finite differences."""


class MismatchError(InvalidArgumentError):
    """The ranks of a group made different calls. The message shows each."""


class PeerLostError(UnavailableError):
    """A task died, froze, restarted or left. `tasks` names who."""

    def __init__(self, message: str, *, tasks: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.tasks = list(tasks)


# The subclasses that share a code with their parent, and so cross the wire by name.
_BY_NAME: dict[str, type[RingleaderError]] = {
    kind.__name__: kind for kind in (*InvalidArgumentError.__subclasses__(), PeerLostError)
}


def error_class(code: StatusCode, name: str = "") -> type[RingleaderError]:
    """Return the class called `name`, or failing that the one for `code`."""
    return _BY_NAME.get(name) or _BY_CODE.get(code, UnknownError)


def translate(error: BaseException) -> RingleaderError:
    """Return the ringleader error that stands for an exception from NumPy or Python."""
    match error:
        case RingleaderError():
            return error.reworded()
        case MemoryError():
            return ResourceExhaustedError(str(error) or "out of memory")
        case np.linalg.LinAlgError():
            return LinearAlgebraError(str(error))
        case TypeError():
            return InvalidTypeError(str(error))
        case ValueError() | ArithmeticError() | BufferError():
            return InvalidArgumentError(str(error))
        case NotImplementedError():
            return UnimplementedError(str(error))
        case IndexError():
            return OutOfRangeError(str(error))
    return InternalError(f"{type(error).__name__}: {error}")
