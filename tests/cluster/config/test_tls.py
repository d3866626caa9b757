import contextlib
import datetime
import shutil
import socket
import ssl
from pathlib import Path

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.cluster.config.address import Address
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.config.tls import credentials
from ringleader.collective.transport.tls import TlsLink
from ringleader.errors import FailedPreconditionError, InvalidArgumentError, UnauthenticatedError
from tests.harness.certificates import Authority, variables
from tests.harness.groups import TRANSPORTS, ranks_of
from tests.harness.processes import (
    addresses,
    cli,
    finish,
    hear,
    python,
    rank_processes,
    servers,
    started,
    tell,
)
from tests.harness.waiting import PATIENCE, eventually


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "ours")


def assert_works(ctx):
    parts = [xp.asarray(np.arange(300_000.0), device=task) for task in ctx.tasks]
    total = ctx.all_reduce(parts)[0].to_device(ctx.tasks[-1]).numpy()
    assert (total == np.arange(300_000.0) * len(parts)).all()


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_ranks_reduce_and_regroup_under_mutual_tls(authority, transport):
    def work(group):
        for length in (0, 1, 2047, 2049, 40_001, 3_000_001):
            x = np.arange(length) * 1.0
            assert (group.all_reduce(x + group.rank) == 3 * x + 3).all()
            assert (group.sendrecv(x, (group.rank + 1) % 3, (group.rank - 1) % 3) == x).all()
        return {type(link) for link in group._communicator.mesh.state.links.values()}

    with ranks_of(3, transport, tls=authority.issue()) as ranks:
        assert {group.transport for group in ranks.regroup()} == {ranks.transport}
        kinds = set().union(*ranks.results(work))
        assert (TlsLink in kinds) == (ranks.transport in ("tcp", "mixed"))
        assert "TcpLink" not in [kind.__name__ for kind in kinds]


def test_with_a_token_a_client_needs_no_certificate(authority, monkeypatch):
    monkeypatch.setenv("RINGLEADER_TRANSPORT", "tcp")
    with servers(2, token="secret", tls=authority.issue()) as (spec, _):
        with rl.connect(spec, token="secret", tls=rl.TLS(authority.path)) as ctx:
            assert_works(ctx)
        with pytest.raises(UnauthenticatedError, match="no token"):
            rl.connect(spec, tls=authority.issue("client"))


def test_without_a_token_a_caller_needs_our_authoritys_certificate(authority, tmp_path):
    foreign = Authority(tmp_path / "theirs").issue()
    with servers(1, tls=authority.issue()) as (spec, _):
        for tls in (
            None,
            rl.TLS(authority.path),
            rl.TLS(authority.path, foreign.cert, foreign.key),
        ):
            with pytest.raises(UnauthenticatedError, match="TLS|certificate"):
                rl.connect(spec, tls=tls, timeout=PATIENCE)
        with rl.connect(spec, tls=authority.issue("client", ["anybody"])) as ctx:
            assert_works(ctx)


@pytest.mark.parametrize("flaw", ["authority", "name", "use TLS"])
def test_a_client_refuses_a_worker_that_is_not_certified_and_says_why(authority, tmp_path, flaw):
    served = {
        "authority": lambda: Authority(tmp_path / "theirs").issue(),
        "name": lambda: authority.issue(hosts=["elsewhere.test"]),
        "use TLS": lambda: None,
    }[flaw]()
    with (
        servers(1, token="secret", tls=served) as (spec, _),
        pytest.raises(UnauthenticatedError, match=flaw),
    ):
        rl.connect(spec, token="secret", tls=rl.TLS(authority.path), timeout=PATIENCE)


def test_one_name_may_stand_for_every_host(authority, monkeypatch):
    monkeypatch.setenv("RINGLEADER_TRANSPORT", "tcp")
    issued = authority.issue(hosts=["pool"])
    tls = rl.TLS(issued.ca, issued.cert, issued.key, server_name="pool")
    with servers(2, tls=tls) as (spec, _), rl.connect(spec, tls=tls) as ctx:
        assert_works(ctx)


def test_a_renewed_certificate_is_served_and_running_work_goes_on(authority, monkeypatch):
    def served(address):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(authority.path)
        context.set_alpn_protocols(["h2"])
        with (
            contextlib.suppress(ConnectionResetError, ssl.SSLEOFError),
            socket.create_connection(Address.parse(address), PATIENCE) as plain,
            context.wrap_socket(plain, server_hostname="127.0.0.1") as secure,
        ):
            return ssl.DER_cert_to_PEM_cert(secure.getpeercert(True))

    monkeypatch.setenv("RINGLEADER_TRANSPORT", "tcp")
    options = {"token": "secret", "tls": authority.issue()}
    with servers(2, **options) as (spec, running), rl.connect(spec, **options) as ctx:
        kept = xp.ones(3, device="/task:0")
        assert_works(ctx)
        Path(options["tls"].key).write_text("half written")
        assert ctx.is_alive("/task:0")
        for _ in range(2):
            renewed = Path(authority.issue().cert).read_text()
            eventually(lambda new=renewed: all(served(each.address) == new for each in running))
        with ctx.use_executor(rl.Executor()):
            assert_works(ctx)
        assert kept.numpy().tolist() == [1, 1, 1]
        with pytest.raises(rl.errors.UnavailableError, match="in use"):
            rl.Server(rl.ServerDef(spec, task_index=0), **options).start()


def test_a_client_keeps_its_tensors_while_the_authority_is_replaced(authority, tmp_path):
    tls, successor = authority.issue(), Authority(tmp_path / "next").issue()
    with servers(1, tls=tls) as (spec, [server]), rl.connect(spec, tls=tls, mode="sync") as ctx:
        kept = xp.ones(3, device="/task:0")
        for part in ("ca", "cert", "key"):
            shutil.copy(getattr(successor, part), getattr(tls, part))
        listener = server._worker.control_plane.listener
        eventually(lambda: listener._credentials is credentials(tls) and listener._retiring)
        eventually(lambda: ctx.is_alive("/task:0"))
        with ctx.use_executor(rl.Executor()):
            assert (kept + 1).numpy().tolist() == [2, 2, 2] and ctx.is_alive(kept)


def test_a_host_name_is_checked_in_silence(authority):
    source = """
        import sys, ringleader as rl
        with rl.Server(rl.ServerDef({"worker": sys.argv[1:]})), rl.connect(sys.argv[1]) as ctx:
            ctx.barrier()
            ctx.wait()
    """
    named = variables(authority.issue(hosts=["localhost"]))
    with addresses(1, "localhost") as where, started([*python(source), *where], **named) as program:
        assert finish(program) == ""


def test_a_rank_that_holds_the_gil_still_shakes_hands(authority):
    tls = authority.issue()
    source = "import ctypes; rl.init(); print(input()); ctypes.PyDLL(None).pause()"
    with (
        rank_processes(1, source, **variables(tls)) as ranks,
        rl.connect(ranks.addresses, tls=tls) as ctx,
    ):
        tell(ranks[0], "busy")
        assert hear(ranks[0]) == "busy" and ctx.is_alive("/task:0")


def test_the_launcher_and_the_command_line_take_the_variables(authority):
    source = "import ringleader as rl; print(rl.init().regroup().all_reduce(1))"
    result = cli("run", "-n", 2, "--min-size", 1, *python(source), **variables(authority.issue()))
    assert (sorted(result.stdout.split("\n")), result.stderr) == (["", "[0] 2", "[1] 2"], "")


def test_certificates_are_enough_for_an_open_address_and_an_authority_alone_is_not(authority):
    with addresses(1, "worker.invalid") as where:
        definition = rl.ServerDef({"worker": where})
        rl.Server(definition, tls=authority.issue()).start().stop()
        with pytest.raises(FailedPreconditionError, match="no token"):
            rl.Server(definition, tls=rl.TLS(authority.path)).start()
        with pytest.raises(FailedPreconditionError, match="needs a certificate"):
            rl.Server(definition, token="secret", tls=rl.TLS(authority.path)).start()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_read_alike_however_they_were_saved(authority, tmp_path, monkeypatch, encoding):
    tls, token = authority.issue(), tmp_path / "token"
    token.write_text("sécret")
    for path in map(Path, (tls.ca, tls.cert, tls.key, token)):
        path.write_text(f"\n{path.read_text()}\n\n", encoding, newline="\r\n")
    monkeypatch.setenv("RINGLEADER_TOKEN_FILE", str(token))
    with servers(1, tls=tls) as (spec, _), rl.connect(spec, token="sécret", tls=tls) as ctx:
        assert_works(ctx)


def test_bad_files_are_named_and_no_key_is_shown(authority, tmp_path, monkeypatch):
    tls, other = authority.issue(), authority.issue("other")
    secret = Path(tls.key).read_text()
    for make, reason in [
        (lambda: rl.TLS(tmp_path / "absent"), "absent: no such file"),
        (lambda: rl.TLS(tls.key), "worker.key: no PEM certificate"),
        (lambda: rl.TLS(tls.ca, tls.cert, other.key), "not a PEM certificate and its key"),
        (lambda: authority.issue("old", not_after=datetime.datetime(2001, 1, 1)), "has expired"),
        (lambda: rl.TLS(tls.ca, tls.cert), "both a certificate and its key"),
        (lambda: rl.TLS(tls.ca, tls.cert, secret), "not what it holds"),
        (lambda: rl.TLS(tls.ca, tls.cert, secret.encode()), "the path of a file as key"),
        (lambda: tls.ca, "must be a ringleader.TLS"),
    ]:
        with pytest.raises(rl.errors.RingleaderError, match=reason) as refusal:
            Settings.resolve(tls=make())
        assert secret.split()[-5] not in str(refusal.value)
    (tmp_path / "blank").write_text("\n")
    monkeypatch.setenv("RINGLEADER_TOKEN_FILE", str(tmp_path / "blank"))
    with pytest.raises(InvalidArgumentError, match="RINGLEADER_TOKEN_FILE: .* is empty"):
        Settings.resolve()


def test_what_a_rank_sent_just_before_leaving_arrives(authority):
    with ranks_of(2, "tcp", tls=authority.issue()) as ranks:
        leaver, receiver = ranks.groups
        ranks.results(lambda g: g.sendrecv(0, 1 - g.rank, 1 - g.rank))
        leaver.send(7, 1)
        leaver.close()
        assert receiver.recv(0) == 7
