"""What every RPC says about its sender and its target, and the check that admits it.

So another cluster, another release or a restart on the same port is never taken for the
expected peer.
"""

import dataclasses
import secrets
from collections.abc import Mapping

from ringleader.core.errors import (
    FailedPreconditionError,
    PeerLostError,
    PermissionDeniedError,
)
from ringleader.core.text import quoted

PROTOCOL_VERSION = 2
# A release that goes on speaking an older version lets a pool be upgraded one worker at a time.
OLDEST_PROTOCOL_VERSION = 2


@dataclasses.dataclass(frozen=True)
class Identity:
    """Who a process is, or is expected to be. An empty field is not known yet."""

    cluster_id: str = ""
    task: str = ""
    incarnation: str = ""

    def admits(self, other: "Identity") -> bool:
        """Whether `other` is the process that this describes."""
        return self.task == other.task and self.incarnation in ("", other.incarnation)


def random_id() -> str:
    """Return an id that nothing else has had or can guess."""
    return secrets.token_hex(16)


def greeting(sender: Identity, target: Identity) -> dict[str, str]:
    """Return the metadata with which `sender` opens a call to `target`."""
    headers = {
        "ringleader-version": str(PROTOCOL_VERSION),
        "ringleader-oldest-version": str(OLDEST_PROTOCOL_VERSION),
        "ringleader-cluster": target.cluster_id,
        "ringleader-from": sender.task,
        "ringleader-from-incarnation": sender.incarnation,
        "ringleader-to": target.task,
        "ringleader-to-incarnation": target.incarnation,
    }
    return {key: value for key, value in headers.items() if value}


def screen(headers: Mapping[str, str], me: Identity) -> None:
    """Refuse what may be refused before a caller has shown credentials."""
    if "ringleader-version" in headers:
        _check_version(headers)
    # A rendezvous is no task. Another user's ranks that reach its port must try the next.
    if not me.task:
        _sender(headers, me)


def admit(headers: Mapping[str, str], me: Identity) -> Identity:
    """Return the sender of a call, or raise if the call is not for `me`."""
    _check_version(headers)
    sender = _sender(headers, me)
    if (task := headers.get("ringleader-to", me.task)) != me.task:
        raise FailedPreconditionError(f"this worker is {me.task}, not {quoted(task)}")
    if headers.get("ringleader-to-incarnation", me.incarnation) != me.incarnation:
        raise PeerLostError("it has restarted", tasks=[me.task])
    return sender


def _sender(headers: Mapping[str, str], me: Identity) -> Identity:
    sender = Identity(
        headers.get("ringleader-cluster", ""),
        headers.get("ringleader-from", ""),
        headers.get("ringleader-from-incarnation", ""),
    )
    # Only a client may be ignorant of the cluster's id: it learns it from its first call.
    if (sender.cluster_id or sender.task) and sender.cluster_id != me.cluster_id:
        raise PermissionDeniedError(
            f"this worker is in another cluster: its cluster id is {me.cluster_id}, "
            f"not {quoted(sender.cluster_id)}; the tasks of a cluster need the same addresses"
        )
    return sender


def _check_version(headers: Mapping[str, str]) -> None:
    """Two processes can talk if the ranges of versions that they speak overlap."""
    if (newest := headers.get("ringleader-version")) is None:
        raise FailedPreconditionError(f"send the header ringleader-version: {PROTOCOL_VERSION}")
    oldest = headers.get("ringleader-oldest-version", newest)
    numeric = all(text.isdecimal() and len(text) < 10 for text in (oldest, newest))
    ours = OLDEST_PROTOCOL_VERSION, PROTOCOL_VERSION
    if not numeric or max(int(oldest), ours[0]) > min(int(newest), ours[1]):
        raise FailedPreconditionError(
            f"the caller speaks protocol {_span(oldest, newest)} and this worker speaks "
            f"{_span(*ours)}: upgrade the older of the two"
        )


def _span(oldest: object, newest: object) -> str:
    if oldest == newest:
        return f"version {quoted(newest)}"
    return f"versions {quoted(oldest)} to {quoted(newest)}"
