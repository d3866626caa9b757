"""Both ends prove the token, and neither sends it."""

import asyncio
import concurrent.futures
import contextlib
import logging
import time
import types

import grpc
import pytest

import ringleader as rl
from ringleader.cluster.config.address import Address
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.rpc import channels, handshake, loop, proof
from ringleader.cluster.rpc.disconnects import FROM_HANDLER
from ringleader.cluster.rpc.handshake import Identity
from ringleader.collective.transport import acceptor, negotiation
from ringleader.errors import FailedPreconditionError, UnauthenticatedError
from ringleader.proto import cluster_pb2
from ringleader.proto.data_plane_pb2 import ControlMessage
from tests.harness.processes import servers
from tests.harness.waiting import PATIENCE

TOKEN = "correct-horse-battery"
DESCRIBE = cluster_pb2.DESCRIPTOR.services_by_name["Cluster"].methods_by_name["Describe"]
PATH = channels.path(DESCRIBE)
Code = grpc.StatusCode


@pytest.fixture(scope="module")
def address():
    with servers(1, token=TOKEN) as (_, [server]):
        yield server.address


def send(address, headers, path=PATH):
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        call = channel.unary_stream(path)(b"", metadata=[*headers.items()], timeout=PATIENCE)
        with contextlib.suppress(grpc.RpcError):
            list(call)
    return call.code(), dict([*call.initial_metadata(), *call.trailing_metadata()])


def signed(address):
    headers = handshake.greeting(Identity(), Identity())
    headers |= {proof.NONCE: handshake.random_id(), proof.HAS_TOKEN: "1"}
    code, answer = send(address, headers)
    assert code == Code.UNAUTHENTICATED and proof.PROOF not in answer
    headers |= answer
    return headers | {proof.PROOF: proof.sign(TOKEN, "caller", PATH, headers)}


@contextlib.contextmanager
def mock_worker(answer):
    """Challenges a caller, and then has `answer` reply. Gives its address, and what it heard."""
    heard = []

    def serve(requests, context):
        heard.append(headers := dict(context.invocation_metadata()))
        if proof.PROOF not in headers:
            context.set_trailing_metadata([(proof.CHALLENGE, "abc")])
            context.abort(Code.UNAUTHENTICATED, "")
        context.send_initial_metadata(answer(headers))
        yield b""
        with contextlib.suppress(grpc.RpcError):
            heard.extend(filter(None, requests))

    with any_method(serve) as address:
        yield address, heard


@contextlib.contextmanager
def any_method(serve):
    class Everything(grpc.GenericRpcHandler):
        def service(self, details):
            return grpc.stream_stream_rpc_method_handler(serve)

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        server = grpc.server(pool, [Everything()])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            server.stop(None).wait()


def test_a_proof_is_good_once(address):
    headers = signed(address)
    own_proof = {proof.PROOF: proof.sign(TOKEN, "worker", PATH, headers)}
    assert send(address, headers) == (Code.OK, own_proof)
    assert send(address, headers) == (Code.UNAUTHENTICATED, dict([FROM_HANDLER]))


def test_a_proof_is_good_for_one_call_to_one_worker(address):
    headers = signed(address)
    for change in ({proof.NONCE: "other"}, {"ringleader-from-incarnation": "other"}):
        assert send(address, headers | change)[0] == Code.UNAUTHENTICATED
    assert send(address, headers, "/ringleader.v1.Worker/Attach")[0] == Code.UNAUTHENTICATED
    with servers(1, token=TOKEN) as (_, [other]):
        assert send(other.address, headers)[0] == Code.UNAUTHENTICATED
    assert send(address, headers)[0] == Code.OK


def test_a_challenge_runs_out_and_a_channel_gets_the_next(address, monkeypatch):
    async def call_over_time():
        async with channels.Channel(channels.Peer(address), Identity(), Settings(TOKEN)) as channel:
            for later in (0, 60, 600):
                clock = types.SimpleNamespace(monotonic=lambda by=later: time.monotonic() + by)
                monkeypatch.setattr(proof, "time", clock)
                assert (await channel.call(DESCRIBE, cluster_pb2.DescribeRequest())).task

    unused = signed(address)
    loop.run(call_over_time())
    assert send(address, unused)[0] == Code.UNAUTHENTICATED


@pytest.mark.parametrize(
    "answer",
    [
        lambda headers: [],
        lambda headers: [(proof.PROOF, proof.NONE)],
        lambda headers: [(proof.PROOF, headers[proof.PROOF])],
        lambda headers: [(proof.PROOF, proof.sign("guess", "worker", PATH, headers))],
    ],
    ids=["nothing", "none", "the caller's own", "another token's"],
)
def test_a_listener_without_the_token_is_told_neither_it_nor_anything_else(answer):
    async def write(peer):
        async with channels.Channel(peer, Identity(), Settings(TOKEN)) as channel:
            await channel.call(negotiation.SERVICE.methods_by_name["Connect"]).write(
                ControlMessage(data=b"private")
            )

    with mock_worker(answer) as (address, heard):
        with pytest.raises(UnauthenticatedError, match="did not prove that it has our token"):
            rl.connect(address, token=TOKEN)
        with pytest.raises(grpc.RpcError, match="did not prove"):
            loop.run(write(channels.Peer(address)))
    assert len(heard) == 4 and TOKEN not in str(heard)


def test_a_caller_with_a_token_refuses_an_insecure_worker():
    with (
        rl.Server(rl.ServerDef({"worker": ["127.0.0.1:0"]}), insecure=True) as server,
        pytest.raises(UnauthenticatedError, match="it was started without one"),
    ):
        rl.connect(server.address, token=TOKEN)


def test_a_worker_that_wants_the_token_itself_is_called_old():
    with (
        any_method(lambda _, context: context.abort(Code.UNAUTHENTICATED, "no token")) as address,
        pytest.raises(FailedPreconditionError, match="version 1 .* version 2"),
    ):
        rl.connect(address, token=TOKEN)


def test_both_ends_hear_of_a_wrong_token_and_a_challenge_is_no_refusal(caplog):
    caplog.set_level(logging.INFO, "ringleader.cluster.rpc.listener")
    with servers(1, token=TOKEN) as (spec, [server]):
        rl.connect(spec, token=TOKEN).close()
        for token, reason in [("guess", "wrong token"), (None, "no token")]:
            with pytest.raises(UnauthenticatedError, match=f"{reason}: pass token="):
                rl.connect(spec, token=token)
        assert server._worker.control_plane.listener.refusals == 2
    assert caplog.text.count("refused 127.0.0.1: ") == 1 and "wrong token" in caplog.text


@pytest.mark.parametrize("shown", ["p@ss%41 word", "p%40ss%2541%20word"])
def test_a_bearer_header_may_be_as_typed_or_percent_encoded(shown):
    headers = {"authorization": f"Bearer {shown}", "ringleader-version": "2"}
    with servers(1, token="p@ss%41 word") as (_, [server]):
        assert send(server.address, headers)[0] == Code.OK


def test_an_offer_alone_opens_no_raw_socket():
    def welcome(connection, receipt):
        with connection:
            connection.send(receipt)

    async def enter():
        listener = acceptor.Acceptor(Identity(), "127.0.0.1", unix=False)
        where = Address("127.0.0.1", listener.tcp_port)
        try:
            with listener.expecting(welcome, TOKEN) as offered:
                for admission in (offered, offered.signed("guess")):
                    with pytest.raises(ConnectionError):
                        await acceptor.connect_tcp(*where, admission)
                assert offered.signed(TOKEN).receipt != offered.receipt
                (await acceptor.connect_tcp(*where, offered.signed(TOKEN))).close()
        finally:
            await listener.close()

    loop.run(asyncio.wait_for(enter(), PATIENCE))
