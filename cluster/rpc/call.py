"""The caller's end of the handshake: no stream is written, and no reply read, before it ends."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Generator
from typing import Any, NamedTuple

import grpc

from ringleader.cluster.config import tokens
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.rpc import handshake, loop, proof
from ringleader.cluster.rpc.handshake import Identity
from ringleader.core.errors import RingleaderError

# One to get a challenge, one to answer it, and one in case it ran out in between.
_ATTEMPTS = 3


class Started(NamedTuple):
    """gRPC's object for a call, and the secret that both ends have proved, if any."""

    call: Any
    secret: str


class NotStarted(NamedTuple):
    """Why a call did not begin. An exception would hold its frames, and so the connection."""

    code: grpc.StatusCode
    details: str
    trailers: tuple[Any, ...] = ()


_UNPROVEN = NotStarted(
    grpc.StatusCode.UNAUTHENTICATED,
    "it did not prove that it has our token: it was started without one, or is not the worker",
)
_WANTS_BEARER = NotStarted(
    grpc.StatusCode.FAILED_PRECONDITION,
    "it wants the token itself, as protocol version 1 does, and the caller speaks version "
    f"{handshake.PROTOCOL_VERSION}: upgrade it",
)


class Caller:
    """Begins the calls to one peer, and remembers its latest challenge."""

    def __init__(self, me: Identity, peer: Identity, settings: Settings) -> None:
        self._settings = settings
        self._identity_headers = handshake.greeting(me, peer)
        if settings.token:
            self._identity_headers[proof.HAS_TOKEN] = "1"
        self._challenge = self._secret = ""
        # A program that a launcher started may still be a client of its user's other workers.
        self._token_is_optional = tokens.is_made_up(settings.token) and not me.cluster_id
        # A certificate is proof enough. A client with no token may be calling an insecure worker.
        guarded_task = me.cluster_id and not settings.insecure
        self._needs_proof = bool(settings.token or guarded_task) and not settings.tls

    async def begin(self, method: str, attempt: Callable[[Any], Any]) -> Started | NotStarted:
        """Begin a call. `attempt` takes metadata, and returns gRPC's object."""
        for _ in range(_ATTEMPTS):
            headers, secret = self._headers(method), self._secret
            with contextlib.ExitStack() as unless_started:
                call = attempt(tuple(headers.items()))
                unless_started.callback(call.cancel)
                outcome = await self._await_outcome(call, method, headers, secret)
                loop.raise_if_cancelled()
                if isinstance(outcome, Started):
                    unless_started.pop_all()
            if outcome:
                return outcome
        return _UNPROVEN

    def _headers(self, method: str) -> dict[str, str]:
        headers = {**self._identity_headers, proof.NONCE: handshake.random_id()}
        if self._challenge:
            headers[proof.CHALLENGE] = self._challenge
            headers[proof.PROOF] = proof.sign(self._secret, "caller", method, headers)
        return headers

    async def _await_outcome(
        self, call: Any, method: str, headers: dict[str, str], secret: str
    ) -> Started | NotStarted | None:
        """Return how a call began, or None if the peer set a new challenge."""
        try:
            if not (shown := _header(await call.initial_metadata(), proof.PROOF)):
                # Its refusal follows, unless this is no worker at all.
                await (call if isinstance(call, grpc.aio.UnaryUnaryCall) else call.read())
        except grpc.aio.AioRpcError as error:
            if _header(error.trailing_metadata(), proof.CHALLENGE):
                return self._take_challenge(error.trailing_metadata())
            refused = error.code() is grpc.StatusCode.UNAUTHENTICATED
            if refused and self._settings.token and not secret:
                return _WANTS_BEARER
            # It may be a handler's error too: gRPC drops the headers if the status overtakes them.
            trailers = tuple(error.trailing_metadata() or ())
            return NotStarted(error.code(), error.details() or "", trailers)
        if shown == proof.NONE and not self._needs_proof:
            return Started(call, "")
        proved = secret and proof.same(shown, proof.sign(secret, "worker", method, headers))
        return Started(call, secret) if proved else _UNPROVEN

    def _take_challenge(self, metadata: Any) -> NotStarted | None:
        challenge, token = _header(metadata, proof.CHALLENGE), self._settings.token
        if not (challenge.isascii() and challenge.isalnum()):
            return _UNPROVEN
        if self._token_is_optional and not _header(metadata, proof.HAS_TOKEN):
            token = ""
        try:
            self._challenge, self._secret = challenge, token or self._settings.own_secret
        except RingleaderError as error:
            return NotStarted(error.code, str(error))
        return None


class AuthenticatedCall:
    """Is awaited, iterated, read and written as gRPC's calls are, and fails as they do."""

    def __init__(self, opening: asyncio.Future[Started | NotStarted]) -> None:
        self.secret = ""
        self._opening = opening
        self._call: Any = None

    async def read(self) -> Any:
        """Return the next reply, or EOF."""
        return await (self._call or await self._begin()).read()

    async def write(self, request: Any) -> None:
        """Send a request."""
        await (self._call or await self._begin()).write(request)

    async def __aiter__(self) -> AsyncIterator[Any]:
        while (reply := await self.read()) is not grpc.aio.EOF:
            yield reply

    def __await__(self) -> Generator[Any, None, Any]:
        call = yield from self._begin().__await__()
        return (yield from call.__await__())

    async def _begin(self) -> Any:
        outcome = await self._opening
        if isinstance(outcome, NotStarted):
            headers, trailers = grpc.aio.Metadata(), grpc.aio.Metadata(*outcome.trailers)
            raise grpc.aio.AioRpcError(outcome.code, headers, trailers, outcome.details)
        self._call, self.secret = outcome
        return self._call


def _header(metadata: Any, name: str) -> str:
    return next((value for key, value in metadata or () if key == name), "")
