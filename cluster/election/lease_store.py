"""One Lease on an API server, through the official client. Every call blocks."""

import contextlib
import datetime
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ringleader.core.errors import (
    AbortedError,
    FailedPreconditionError,
    InvalidArgumentError,
    PermissionDeniedError,
    UnavailableError,
)
from ringleader.core.text import printable, quoted

_NAME = re.compile(r"(?:([a-z0-9-]{1,63})/)?([a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?)")
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_ANNOTATION = "ringleader/rosters.v1"
# An int, since clients before 36 take a float for no timeout at all.
_REQUEST_SECONDS = 2


class LeaseRecord(NamedTuple):
    """What a Lease says. One that does not exist has no `version`."""

    holder: str = ""
    transitions: int = 0
    duration: int = 0
    memberships: str = ""
    version: str = ""
    # The object as it was read, so that a write keeps what others have put on it.
    source: Any = None


class LeaseStore:
    """`name` is NAME or NAMESPACE/NAME. Making one reads the credentials, and makes no request."""

    def __init__(self, name: str) -> None:
        if not (match := _NAME.fullmatch(name)):
            raise InvalidArgumentError(
                f"RINGLEADER_LEASE must be NAME or NAMESPACE/NAME in lower case, not {quoted(name)}"
            )
        try:
            from kubernetes import client
        except ImportError:
            raise FailedPreconditionError(
                "RINGLEADER_LEASE needs the `kubernetes` package, from our extra of that name"
            ) from None
        configuration = client.Configuration()
        own_namespace = _load_credentials(configuration)
        # The elector repeats its calls anyway, and must know how long one can take.
        configuration.retries = False
        configuration.proxy = None
        self._namespace, self._name = match[1] or own_namespace, match[2]
        self._api = client.CoordinationV1Api(client.ApiClient(configuration))

    def __str__(self) -> str:
        return f"the Lease {self._namespace}/{self._name}"

    def read(self) -> LeaseRecord:
        """Return the Lease as it is now."""
        with contextlib.suppress(AbortedError), self._translating():
            return _record(
                self._api.read_namespaced_lease(
                    self._name, self._namespace, _request_timeout=_REQUEST_SECONDS
                )
            )
        return LeaseRecord()

    def write(self, record: LeaseRecord) -> LeaseRecord:
        """Store a record, or raise AbortedError if the Lease has changed since it was read."""
        from kubernetes import client

        lease = record.source or client.V1Lease(metadata=client.V1ObjectMeta(name=self._name))
        spec = lease.spec = lease.spec or client.V1LeaseSpec()
        # For people only: no task compares this with its own clock. The server wants six digits
        # of a second, and the client leaves them out if they are all 0.
        now = datetime.datetime.now(datetime.UTC)
        spec.renew_time = now.replace(microsecond=now.microsecond or 1)
        if record.holder != spec.holder_identity:
            spec.acquire_time = spec.renew_time
        spec.holder_identity, spec.lease_transitions = record.holder, record.transitions
        spec.lease_duration_seconds = record.duration
        ours = {_ANNOTATION: record.memberships}
        lease.metadata.annotations = (lease.metadata.annotations or {}) | ours
        options = {"namespace": self._namespace, "_request_timeout": _REQUEST_SECONDS}
        if record.version:
            with self._translating():
                return _record(
                    self._api.replace_namespaced_lease(self._name, body=lease, **options)
                )
        with self._translating(races=(409,)):
            return _record(self._api.create_namespaced_lease(body=lease, **options))

    def close(self) -> None:
        """Drop the connection."""
        self._api.api_client.rest_client.pool_manager.clear()

    @contextlib.contextmanager
    def _translating(self, races: tuple[int, ...] = (404, 409)) -> Iterator[None]:
        from kubernetes.client import ApiException

        try:
            yield
        except ApiException as error:
            if error.status in races:
                raise AbortedError(f"{self} has changed, or is missing") from None
            if error.status in (401, 403):
                raise PermissionDeniedError(
                    f"the API server refuses {self} ({error.reason}): "
                    "a worker needs get and update on it, and create if it does not exist"
                ) from None
            answer = printable(f"{error.status} {error.reason}")
            raise UnavailableError(f"the API server cannot give {self}: {answer}") from None
        except Exception as error:
            cause = type(error).__name__
            raise UnavailableError(f"cannot reach the API server for {self}: {cause}") from None


def _load_credentials(configuration: Any) -> str:
    """Fill in a client's configuration, and return the namespace that goes with it."""
    from kubernetes import config

    try:
        if not (path := os.environ.get("KUBECONFIG")):
            config.load_incluster_config(configuration)
            return _OWN_NAMESPACE.read_text().strip()
        config.load_kube_config(path, client_configuration=configuration, persist_config=False)
        return str(config.list_kube_config_contexts(path)[1]["context"].get("namespace", "default"))
    except Exception as error:
        # Only the kind of error, since a parser's message may quote a line that holds a secret.
        raise FailedPreconditionError(
            "RINGLEADER_LEASE needs a pod's service account, or a usable file in KUBECONFIG "
            f"({type(error).__name__})"
        ) from None


def _record(lease: Any) -> LeaseRecord:
    spec, metadata = lease.spec, lease.metadata
    return LeaseRecord(
        (spec and spec.holder_identity) or "",
        (spec and spec.lease_transitions) or 0,
        (spec and spec.lease_duration_seconds) or 0,
        (metadata.annotations or {}).get(_ANNOTATION, ""),
        metadata.resource_version,
        lease,
    )
