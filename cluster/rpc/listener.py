"""A gRPC port: its services, its credentials and its limits.

Methods are read from the schemas' descriptors. There are no generated stubs, which would tie
us to one release of grpcio, and `mount` puts every method behind the handshake.
"""

import asyncio
import contextlib
import logging
import resource
import time
from collections.abc import Callable, Mapping
from typing import Any

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor

from ringleader.cluster.config import tls
from ringleader.cluster.config.address import Address, hold_port, listen
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.rpc import channels, forking, handshake, loop, proof
from ringleader.cluster.rpc.disconnects import FROM_HANDLER
from ringleader.cluster.rpc.handshake import Identity
from ringleader.core.errors import (
    FailedPreconditionError,
    RingleaderError,
    UnauthenticatedError,
    UnavailableError,
)

MAX_CONNECTIONS = 16384
MAX_CALLS_PER_CONNECTION = 8192
# A connection is closed after so long without a TLS handshake, or without a call.
_HANDSHAKE_SECONDS = 10
_IDLE_SECONDS = 60
_RENEWAL_SECONDS = 1.0
# Refused callers must not be able to fill the log.
_LOG_INTERVAL = 10.0

_log = logging.getLogger(__name__)
# gRPC warns of each call that arrives as a server stops, which is expected.
logging.getLogger("grpc._cython.cygrpc").addFilter(
    lambda record: "due to server stop" not in record.getMessage()
)


class Listener:
    """Binds its port when made; 0 picks one. Mount services, then `start`. Use it on the loop.

    It drops a caller that is silent for `timeout` seconds.
    """

    def __init__(
        self, me: Identity, interfaces: list[str], port: int, settings: Settings, timeout: float
    ) -> None:
        if settings.tls and not settings.tls.cert:
            raise FailedPreconditionError("to serve TLS, a worker needs a certificate and its key")
        self.services: list[str] = []
        # How many calls the handshake has turned away.
        self.refusals = 0
        self._next_log_at = 0.0
        self._verifier = proof.Verifier(settings)
        self._me = me
        self._interfaces = interfaces
        self._settings = settings
        self._timeout = timeout
        self._installers: list[Callable[[grpc.aio.Server], None]] = []
        # Servers with an older certificate, which finish their calls and take no new ones.
        self._retiring: dict[grpc.aio.Server, asyncio.Task[None]] = {}
        self._renewing: asyncio.Task[None] | None = None
        with contextlib.ExitStack() as until_bound:
            port = port or hold_port(until_bound)
            # gRPC logs a failed bind without saying why, so try each interface first.
            for interface in interfaces:
                listen(interface, port).close()
            self.port = forking.listening[self] = port
            self._credentials = settings.tls and tls.credentials(settings.tls)
            self._server = self._new_server()

    def mount(
        self, service: ServiceDescriptor, *, any_version: bool = False, **handlers: channels.Handler
    ) -> None:
        """Serve each method of a service. With `any_version`, callers need only credentials."""
        methods = {
            method.name: self._guard(method, handlers[method.name], any_version)
            for method in service.methods
        }
        generic = grpc.method_handlers_generic_handler(service.full_name, methods)
        self.mount_open(service, lambda server: server.add_generic_rpc_handlers([generic]))

    def mount_open(
        self, service: ServiceDescriptor, install: Callable[[grpc.aio.Server], None]
    ) -> None:
        """Serve a service that anybody may call."""
        self.services.append(service.full_name)
        self._installers.append(install)
        install(self._server)

    async def start(self) -> None:
        """Answer calls."""
        await self._server.start()
        if self._settings.tls:
            self._renewing = loop.spawn(self._follow_renewals(self._settings.tls))

    async def stop(self, grace: float | None = None) -> None:
        """Give calls `grace` seconds, and free the port."""
        if self._renewing:
            await loop.cancel(self._renewing)
        for server in (self._server, *self._retiring):
            await server.stop(grace)
        await asyncio.gather(*self._retiring.values())
        forking.listening.pop(self, None)

    def _new_server(self) -> grpc.aio.Server:
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        spare = descriptors // 2 if descriptors > 0 else MAX_CONNECTIONS
        server = grpc.aio.server(
            options=[
                *channels.options(self._timeout),
                ("grpc.http2.min_ping_interval_without_data_ms", 10),
                ("grpc.http2.max_ping_strikes", 0),
                ("grpc.max_allowed_incoming_connections", min(MAX_CONNECTIONS, spare)),
                ("grpc.max_concurrent_streams", MAX_CALLS_PER_CONNECTION),
                ("grpc.server_handshake_timeout_ms", _HANDSHAKE_SECONDS * 1000),
                ("grpc.max_connection_idle_ms", _IDLE_SECONDS * 1000),
                # Two workers on one port would each get half of the calls. Under TLS a server must
                # share with its successor, and the trial bind is what keeps a second worker out.
                ("grpc.so_reuseport", int(bool(self._credentials))),
            ]
        )
        for address in (Address(interface, self.port) for interface in self._interfaces):
            try:
                if self._credentials:
                    secure = self._credentials.for_server(mutual=not self._settings.token)
                    server.add_secure_port(str(address), secure)
                else:
                    server.add_insecure_port(str(address))
            except RuntimeError:
                raise UnavailableError(f"cannot listen on {address}: the port is in use") from None
        return server

    async def _follow_renewals(self, files: tls.TLS) -> None:
        """Start a new server beside the old one for each new certificate.

        gRPC can ask a callback instead, but that needs the GIL at every handshake, and a rank
        that was merely busy would then look dead.
        """
        while True:
            await asyncio.sleep(_RENEWAL_SECONDS)
            if (latest := tls.credentials(files)) is self._credentials:
                continue
            served, self._credentials = self._credentials, latest
            try:
                old, self._server = self._server, self._new_server()
            except UnavailableError as error:
                self._credentials = served
                _log.warning("%s: cannot serve the renewed TLS files yet: %s", self._me.task, error)
            else:
                self._retiring[old] = loop.spawn(self._replace_server(old))
                _log.info("%s: serving with the renewed TLS files", self._me.task)

    async def _replace_server(self, old: grpc.aio.Server) -> None:
        for install in self._installers:
            install(self._server)
        await self._server.start()
        await old.stop(1e9)
        del self._retiring[old]

    def _guard(self, method: MethodDescriptor, handler: channels.Handler, any_version: bool) -> Any:
        parse = message_factory.GetMessageClass(method.input_type).FromString
        path = channels.path(method)

        async def serve(request: Any, context: channels.Context) -> Any:
            try:
                headers: Any = context.invocation_metadata() or ()
                text = {key: value for key, value in headers if isinstance(value, str)}
                sender, own_proof = self._admit(path, text, context, any_version)
                await context.send_initial_metadata([(proof.PROOF, own_proof)])
                request = None if method.client_streaming else channels.parse(parse, request)
                return await handler(request, context, sender)
            except proof.Challenge as error:
                await context.abort(error.code, str(error), error.metadata)
            except RingleaderError as error:
                # The text travels as metadata, which has a limit of a few kilobytes.
                await context.abort(error.code, str(error)[:1000], (FROM_HANDLER,))
            except channels.STREAM_ERRORS:
                return None  # The caller has gone.

        return getattr(grpc, f"{channels.arity(method)}_rpc_method_handler")(
            serve,
            # gRPC would parse a lone request before the handshake had seen who sent it.
            request_deserializer=(
                (lambda data: channels.parse(parse, data)) if method.client_streaming else None
            ),
            response_serializer=channels.serialize,
        )

    def _admit(
        self, path: str, headers: Mapping[str, str], context: channels.Context, any_version: bool
    ) -> tuple[Identity, str]:
        """Return the sender of a call, and our proof for it."""
        try:
            if not any_version:
                handshake.screen(headers, self._me)
            own_proof = self._verifier.check(path, headers)
            return Identity() if any_version else handshake.admit(headers, self._me), own_proof
        except proof.Challenge:
            raise
        except RingleaderError as error:
            self.refusals += 1
            if isinstance(error, UnauthenticatedError) and time.monotonic() >= self._next_log_at:
                self._next_log_at = time.monotonic() + _LOG_INTERVAL
                _log.info("port %d refused %s: %s", self.port, channels.origin(context).host, error)
            raise
