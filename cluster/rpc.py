"""gRPC channels and servers with our options, our handshake and our errors.

Methods are read from the schemas' descriptors. There are no generated stubs, which would tie
us to one release of grpcio, and there is no way to mount a method without the handshake.
"""

import asyncio
import dataclasses
import urllib.parse
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor

from ringleader.cluster import forking, handshake
from ringleader.cluster.address import Address, listen
from ringleader.cluster.handshake import Identity
from ringleader.cluster.settings import Settings
from ringleader.core.errors import PeerLostError, RingleaderError, UnavailableError, error_class
from ringleader.core.text import printable

MAX_MESSAGE_BYTES = 16 << 20

# What reading or writing a stream raises once the stream has ended.
STREAM_ERRORS = (grpc.RpcError, asyncio.InvalidStateError, grpc.aio.BaseError)
# If a write meets a dead connection before a read does, gRPC calls it INTERNAL or UNKNOWN.
_BROKEN_STREAM = ("Internal error from Core", "Stream removed")
_REFUSED = "connection refused"
_SILENT = "it stopped answering pings"
_TIMED_OUT = "the connection timed out"

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"
# A handler gets the request (None if requests are streamed), the call's context and the sender.
Handler: TypeAlias = Callable[[Any, Context, Identity], Awaitable[Any]]


def _options(patience: float) -> list[tuple[str, int]]:
    # gRPC's own threads answer pings, so a process that holds the GIL still counts as alive.
    patience_ms = int(patience * 1000)
    return [
        ("grpc.keepalive_time_ms", patience_ms // 4),
        ("grpc.keepalive_timeout_ms", patience_ms * 3 // 4),
        ("grpc.http2.ping_timeout_ms", patience_ms * 3 // 4),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
        ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ]


def new_server(patience: float) -> grpc.aio.Server:
    """Return a server with no ports or services yet. It drops a caller silent for `patience`."""
    return grpc.aio.server(
        options=[
            *_options(patience),
            ("grpc.http2.min_ping_interval_without_data_ms", 10),
            ("grpc.http2.max_ping_strikes", 0),
            # Otherwise two workers can share a port, and each get half of the calls.
            ("grpc.so_reuseport", 0),
        ]
    )


def bind(server: grpc.aio.Server, interfaces: list[str], port: int) -> int:
    """Give a server the same port on each interface, and return it. Port 0 picks one."""
    # gRPC logs a failed bind without saying why, so try each interface first.
    for interface in interfaces:
        with listen(interface, port) as probe:
            port = probe.getsockname()[1]
    for interface in interfaces:
        address = Address(interface, port)
        try:
            server.add_insecure_port(str(address))
        except RuntimeError:
            raise UnavailableError(f"cannot listen on {address}: the port is in use") from None
    forking.listening[server] = port
    return port


async def stop(server: grpc.aio.Server, grace: float | None = None) -> None:
    """Give a server's calls `grace` seconds, and free its port."""
    await server.stop(grace)
    forking.listening.pop(server, None)


def origin(context: Context) -> Address:
    """Return the IP address and port from which a call came."""
    # gRPC gives a URI, such as ipv6:%5B::1%5D:40000.
    return Address.parse(urllib.parse.unquote(context.peer().partition(":")[2]))


def mount(
    server: grpc.aio.Server,
    service: ServiceDescriptor,
    handlers: dict[str, Handler],
    me: Identity,
    token: str,
) -> None:
    """Serve each method of `service` behind the handshake."""

    def guarded(method: MethodDescriptor) -> Any:
        async def serve(request: Any, context: Context) -> Any:
            try:
                headers: Any = context.invocation_metadata() or ()
                text = {key: value for key, value in headers if isinstance(value, str)}
                sender = handshake.admit(text, me, token)
                request = None if method.client_streaming else request
                return await handlers[method.name](request, context, sender)
            except RingleaderError as error:
                # The text travels as metadata, which has a limit of a few kilobytes.
                await context.abort(error.code, str(error)[:1000])
            except STREAM_ERRORS:
                return None  # The caller has gone.

        return getattr(grpc, f"{_arity(method)}_rpc_method_handler")(
            serve,
            request_deserializer=message_factory.GetMessageClass(method.input_type).FromString,
            response_serializer=_serialize,
        )

    methods = {method.name: guarded(method) for method in service.methods}
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(service.full_name, methods)]
    )


@dataclasses.dataclass(frozen=True)
class Peer:
    """A task to call: where it is, and who it must turn out to be."""

    address: str
    identity: Identity = dataclasses.field(default_factory=Identity)
    # Only this one port leads to the peer, so its host's other ports are somebody else's.
    forwarded: bool = False
    # What a client calls the peer, if that is not what it calls itself.
    alias: str = ""

    @property
    def name(self) -> str:
        """The task's name, as the user knows it."""
        return self.alias or self.identity.task

    def __str__(self) -> str:
        return f"{self.name} at {self.address}" if self.name else self.address

    def explain(self, error: BaseException) -> RingleaderError:
        """Turn a failed call into an error that names this peer."""
        if not isinstance(error, grpc.aio.AioRpcError):
            return UnavailableError(f"{self}: the connection closed")
        details = error.details() or error.code().name
        unreachable = error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
        vague = error.code() in (grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN)
        if unreachable or (vague and details.startswith(_BROKEN_STREAM)):
            return UnavailableError(f"{self}: {_plain_cause(details)}")
        return error_class(error.code())(f"{self}: {printable(details)}")

    def lost(self, error: BaseException | None = None) -> RingleaderError:
        """Like `explain`, for a peer that was there: being unreachable means that it is lost."""
        cause = self.explain(error or ConnectionError())
        if isinstance(cause, UnavailableError):
            return PeerLostError(f"lost {cause}", tasks=[self.name])
        return cause


class Channel:
    """One connection to one peer. Use it on the event loop.

    Calls fail at once if the peer is down. To try again, make a new channel: an old one backs
    off for up to two minutes after a failed look-up, whatever its options say.
    """

    def __init__(self, peer: Peer, me: Identity, settings: Settings) -> None:
        self.peer = peer
        self._metadata = handshake.greeting(me, peer.identity, settings.token)
        address = Address.parse(peer.address)
        forking.dialled[self] = address
        self._channel = grpc.aio.insecure_channel(
            f"dns:///{address}",
            options=[
                *_options(settings.liveness_timeout),
                # Despite its name, this is the time allowed for connecting.
                ("grpc.min_reconnect_backoff_ms", int(settings.liveness_timeout * 1000)),
                # Heartbeats must not queue behind another channel's bulk data.
                ("grpc.use_local_subchannel_pool", 1),
                ("grpc.enable_http_proxy", 0),
                ("grpc.enable_retries", 0),
                ("grpc.service_config_disable_resolution", 1),
            ],
        )

    @property
    def connected(self) -> bool:
        """Whether the peer's gRPC has answered, which it does even while its Python is busy."""
        return self._channel.get_state() is grpc.ChannelConnectivity.READY

    def call(self, method: MethodDescriptor, *request: Any, timeout: float | None = None) -> Any:
        """Start a call, and return gRPC's object for it."""
        start = getattr(self._channel, _arity(method))(
            f"/{method.containing_service.full_name}/{method.name}",
            request_serializer=_serialize,
            response_deserializer=message_factory.GetMessageClass(method.output_type).FromString,
        )
        return start(*request, metadata=self._metadata, timeout=timeout)

    async def close(self) -> None:
        """Cancel every call and disconnect."""
        await self._channel.close(None)
        forking.dialled.pop(self, None)

    async def __aenter__(self) -> "Channel":
        return self

    async def __aexit__(self, kind: object, *details: object) -> None:
        await self.close()
        # gRPC swallows a cancellation that meets a failing call, and a retry would go on for ever.
        if kind is None and (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError


def was_refused(error: BaseException) -> bool:
    """Whether a call failed because the peer's host says that nothing listens on its port."""
    return _cause_of(error) == _REFUSED


def went_silent(error: BaseException) -> bool:
    """Whether a call failed because the peer left pings unanswered for the liveness timeout."""
    return _cause_of(error) in (_SILENT, _TIMED_OUT)


def _cause_of(error: BaseException) -> str:
    return _plain_cause(error.details() or "") if isinstance(error, grpc.aio.AioRpcError) else ""


def _serialize(message: Any) -> Any:
    return b"" if message is None else message.SerializeToString()


def _arity(method: MethodDescriptor) -> str:
    ends = (method.client_streaming, method.server_streaming)
    return "_".join("stream" if streaming else "unary" for streaming in ends)


def _plain_cause(details: str) -> str:
    """Shorten gRPC's account of a connection failure, which can run to several lines."""
    causes = {
        "refused": _REFUSED,
        "resol": "its name does not resolve",
        "ping timeout": _SILENT,
        "keepalive": _SILENT,
        "timed out": _TIMED_OUT,
        "socket closed": "the connection closed",
        "reset by peer": "the connection was reset",
        "cancelling all calls": "it shut down",
        **{sign.lower(): "the connection closed" for sign in _BROKEN_STREAM},
    }
    plain = (cause for sign, cause in causes.items() if sign in details.lower())
    return next(plain, printable(details))
