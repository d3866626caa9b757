"""What a plugin's exception means, as the error that a local file would give."""

import errno
import ftplib
import http.client

from ringleader.core.errors import FailedPreconditionError, RingleaderError

_HTTP_STATUSES = {
    **dict.fromkeys((401, 403, 407), errno.EACCES),
    **dict.fromkeys((404, 410), errno.ENOENT),
    **dict.fromkeys((413, 507), errno.ENOSPC),
    **dict.fromkeys((408, 429), errno.EIO),
}
# 550 is also FTP's "no such file", but a listing tells of that first.
_FTP_REPLIES = {
    **dict.fromkeys(("530", "532", "550", "553"), errno.EACCES),
    **dict.fromkeys(("452", "552"), errno.ENOSPC),
}
# By name, since their packages need not be installed.
_BAD_CREDENTIALS = {
    "botocore.exceptions.NoCredentialsError",
    "botocore.exceptions.PartialCredentialsError",
    "google.auth.exceptions.DefaultCredentialsError",
    "paramiko.ssh_exception.AuthenticationException",
}
# A diagnosed failure of these kinds shows that the connection itself works.
ANSWERS = (
    FileNotFoundError,
    FileExistsError,
    IsADirectoryError,
    NotADirectoryError,
    NotImplementedError,
    PermissionError,
    RingleaderError,
)


def diagnose(error: Exception, *, from_gcs: bool = False) -> Exception:
    """Return an error whose type and `errno` say what went wrong."""
    if hidden := _hidden_by(error):
        return diagnose(hidden)
    if isinstance(error, RingleaderError):
        return error
    if isinstance(error, ftplib.Error):
        # ftplib keeps the reply as it came, with its code first.
        return OSError(_FTP_REPLIES.get(str(error)[:3], errno.EIO), f"the server answers {error}")
    if isinstance(status := _http_status(error), int) and 400 <= status < 600:
        return _from_status(status, getattr(error, "message", getattr(error, "strerror", "")))
    if any(f"{k.__module__}.{k.__name__}" in _BAD_CREDENTIALS for k in type(error).__mro__):
        return PermissionError(errno.EACCES, str(error))
    # gcsfs drops the status of a 403, and raises a bare OSError for no other answer.
    if from_gcs and type(error) is OSError and error.errno is None:
        return PermissionError(errno.EACCES, " ".join(str(error).split()))
    if isinstance(error, ImportError):
        return FailedPreconditionError(f"its plugin lacks a dependency: {error}")
    return error


def _hidden_by(error: Exception) -> Exception | None:
    """Return the real cause of a FileNotFoundError, which HTTP's plugin raises for any failure."""
    cause = error.__cause__
    if not isinstance(error, FileNotFoundError) or not isinstance(cause, Exception):
        return None
    is_aiohttps = type(cause).__module__.startswith("aiohttp.")
    return cause if is_aiohttps or isinstance(cause, OSError) else None


def _http_status(error: Exception) -> object:
    # s3fs gives EIO for an answer that it does not know, and botocore's error is the cause.
    response = getattr(error.__cause__, "response", None)
    if isinstance(response, dict) and getattr(error, "errno", None) == errno.EIO:
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    # aiohttp's errors have `status`, and those of gcsfs and Google's libraries `code`.
    return getattr(error, "status" if hasattr(error, "status") else "code", None)


def _from_status(status: int, message: object) -> Exception:
    text = f"the server answers {status} {message or http.client.responses.get(status, '')}"
    if status in _HTTP_STATUSES or status >= 500:
        return OSError(_HTTP_STATUSES.get(status, errno.EIO), text)
    return FailedPreconditionError(text)
