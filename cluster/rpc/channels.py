"""gRPC channels with our options, our handshake and our errors."""

import asyncio
import contextlib
import dataclasses
import urllib.parse
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError

from ringleader.cluster.config import tls
from ringleader.cluster.config.address import Address
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.rpc import forking, loop, resolver
from ringleader.cluster.rpc.call import AuthenticatedCall, Caller, NotStarted, Started
from ringleader.cluster.rpc.disconnects import TLS_FAILURES, Disconnect, classify
from ringleader.cluster.rpc.handshake import Identity
from ringleader.core.deadline import Deadline
from ringleader.core.errors import (
    InvalidArgumentError,
    PeerLostError,
    RingleaderError,
    UnauthenticatedError,
    UnavailableError,
    error_class,
)
from ringleader.core.text import printable

MAX_MESSAGE_BYTES = 16 << 20

# What reading or writing a stream raises once the stream has ended.
STREAM_ERRORS = (grpc.RpcError, asyncio.InvalidStateError, grpc.aio.BaseError)

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"
# A handler gets the request (None if requests are streamed), the call's context and the sender.
Handler: TypeAlias = Callable[[Any, Context, Identity], Awaitable[Any]]


def options(timeout: float) -> list[tuple[str, Any]]:
    """Return either end's options. It drops a peer that is silent for `timeout` seconds."""
    # gRPC's own threads answer pings, so a process that holds the GIL still counts as alive.
    timeout_ms = int(timeout * 1000)
    return [
        ("grpc.keepalive_time_ms", timeout_ms // 4),
        ("grpc.keepalive_timeout_ms", timeout_ms * 3 // 4),
        ("grpc.http2.ping_timeout_ms", timeout_ms * 3 // 4),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
        ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ]


def origin(context: Context) -> Address:
    """Return the IP address and port from which a call came."""
    # gRPC gives a URI, such as ipv6:%5B::1%5D:40000.
    return Address.parse(urllib.parse.unquote(context.peer().partition(":")[2]))


@dataclasses.dataclass(frozen=True)
class Peer:
    """A task to call: where it is, and who it must turn out to be."""

    address: str
    identity: Identity = dataclasses.field(default_factory=Identity)
    # Only this one port leads to the peer, so its host's other ports are somebody else's.
    forwarded: bool = False
    # What a client calls the peer, if that is not what it calls itself.
    alias: str = ""
    # The host that its certificate names, if `address` is not the one in the cluster.
    certified_host: str = ""

    @property
    def name(self) -> str:
        """The task's name, as the user knows it."""
        return self.alias or self.identity.task

    def certified_name(self, files: tls.TLS) -> str:
        """Return the name that the peer's certificate must have."""
        return files.server_name or self.certified_host or Address.parse(self.address).host

    def __str__(self) -> str:
        return f"{self.name} at {self.address}" if self.name else self.address

    def explain(self, error: BaseException) -> RingleaderError:
        """Turn a failed call into an error that names this peer."""
        if cause := classify(error):
            text = f"{self}: {cause.value}"
            return UnauthenticatedError(text) if cause in TLS_FAILURES else UnavailableError(text)
        assert isinstance(error, grpc.aio.AioRpcError)
        code = error.code()
        kind = UnavailableError if code is grpc.StatusCode.CANCELLED else error_class(code)
        return kind(f"{self}: {printable(error.details() or code.name)}")

    def lost(self, error: BaseException | None = None) -> RingleaderError:
        """Like `explain`, for a peer that was there: being unreachable means that it is lost."""
        cause = self.explain(error or ConnectionError())
        if isinstance(cause, UnavailableError):
            return PeerLostError(f"lost {cause}", tasks=[self.name])
        return cause


class Channel:
    """One connection to one peer. Use it on the event loop.

    Calls fail at once if the peer is down. To try again, make a new channel: an old one backs
    off, and keeps the IP addresses that the peer's name first had.
    """

    def __init__(self, peer: Peer, me: Identity, settings: Settings) -> None:
        self.peer = peer
        self._caller = Caller(me, peer.identity, settings)
        self._settings = settings
        self._address = forking.dialled[self] = Address.parse(peer.address)
        self._ips: list[str] = []
        self._credentials: tls.Credentials | None = None
        # All but the last have older credentials, and may still carry calls.
        self._channels: list[grpc.aio.Channel] = []
        self._openings: set[asyncio.Task[Started | NotStarted]] = set()
        self._closed = False

    @property
    def connected(self) -> bool:
        """Whether the peer's gRPC has answered, which it does even while its Python is busy."""
        return any(c.get_state() is grpc.ChannelConnectivity.READY for c in self._channels[-1:])

    def call(
        self, method: MethodDescriptor, *request: Any, timeout: float | None = None
    ) -> AuthenticatedCall:
        """Start a call."""
        opening = loop.spawn(self._open(method, request, timeout))
        self._openings.add(opening)
        opening.add_done_callback(self._openings.discard)
        return AuthenticatedCall(opening)

    async def close(self) -> None:
        """Cancel every call and disconnect."""
        self._closed = True
        for opening in self._openings:
            opening.cancel()
        for channel in self._channels:
            await channel.close(None)
        forking.dialled.pop(self, None)

    async def _open(
        self, method: MethodDescriptor, request: tuple[Any, ...], timeout: float | None
    ) -> Started | NotStarted:
        deadline = Deadline(timeout)
        if self._closed:
            return NotStarted(grpc.StatusCode.UNAVAILABLE, Disconnect.CLOSED.value)
        if not self._ips:
            limit = min(deadline.remaining, self._settings.liveness_timeout)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(limit):
                    self._ips = await resolver.resolve(self._address.host)
            if not self._ips:
                return NotStarted(grpc.StatusCode.UNAVAILABLE, "its name does not resolve")
        start = getattr(self._current(), arity(method))(
            path(method),
            request_serializer=serialize,
            response_deserializer=message_factory.GetMessageClass(method.output_type).FromString,
        )

        def attempt(metadata: Any) -> Any:
            remaining = None if timeout is None else deadline.remaining
            return start(*request, metadata=metadata, timeout=remaining)

        return await self._caller.begin(path(method), attempt)

    def _current(self) -> grpc.aio.Channel:
        latest = tls.credentials(self._settings.tls) if self._settings.tls else None
        if not self._channels or latest is not self._credentials:
            # An old one may have to connect again, with a certificate that has expired.
            self._credentials = latest
            self._channels.append(self._connect())
        return self._channels[-1]

    def _connect(self) -> grpc.aio.Channel:
        settings, target = self._settings, _target(self._ips, self._address.port)
        chosen = [
            *options(settings.liveness_timeout),
            # Despite its name, this is the time allowed for connecting.
            ("grpc.min_reconnect_backoff_ms", int(settings.liveness_timeout * 1000)),
            # Heartbeats must not queue behind another channel's bulk data.
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_http_proxy", 0),
            ("grpc.enable_retries", 0),
        ]
        if not (settings.tls and self._credentials):
            chosen.append(("grpc.default_authority", str(self._address)))
            return grpc.aio.insecure_channel(target, chosen)
        chosen.append(("grpc.ssl_target_name_override", self.peer.certified_name(settings.tls)))
        return grpc.aio.secure_channel(target, self._credentials.for_channel, chosen)

    async def __aenter__(self) -> "Channel":
        return self

    async def __aexit__(self, kind: object, *details: object) -> None:
        await self.close()
        if kind is None:
            loop.raise_if_cancelled()


def parse(parser: Callable[[bytes], Any], data: bytes) -> Any:
    """Decode a request."""
    try:
        return parser(data)
    except DecodeError:
        raise InvalidArgumentError("the request is not the message that its method takes") from None


def serialize(message: Any) -> Any:
    """Encode a message."""
    return b"" if message is None else message.SerializeToString()


def path(method: MethodDescriptor) -> str:
    """Return a method's name on the wire."""
    return f"/{method.containing_service.full_name}/{method.name}"


def arity(method: MethodDescriptor) -> str:
    """Return gRPC's name for a kind of method, such as "unary_stream"."""
    ends = (method.client_streaming, method.server_streaming)
    return "_".join("stream" if streaming else "unary" for streaming in ends)


def _target(ips: list[str], port: int) -> str:
    """Return gRPC's name for a list of addresses, which must be of one family."""
    if not any(":" in ip for ip in ips):
        return "ipv4:" + ",".join(f"{ip}:{port}" for ip in ips)
    mapped = (ip.replace("%", "%25") if ":" in ip else f"::ffff:{ip}" for ip in ips)
    return "ipv6:" + ",".join(f"[{ip}]:{port}" for ip in mapped)
