import concurrent.futures
import os
import threading

import pytest

import ringleader as rl
from ringleader.cluster.config import user_secret
from ringleader.errors import FailedPreconditionError, PermissionDeniedError, UnauthenticatedError
from tests.harness.processes import cli, python, servers


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    for name in ("HOME", "TMPDIR"):
        (tmp_path / name).mkdir()
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setattr(user_secret, "_TEMPORARY_FOLDERS", ())
    return tmp_path / "HOME/.ringleader/secret"


def test_a_worker_with_no_token_admits_only_its_user(file, tmp_path):
    with servers(1) as (_, [server]):
        assert cli("status", server.address).returncode == 0
        refused = cli("status", server.address, HOME=str(tmp_path))
        assert refused.returncode and "no token: this worker was given none" in refused.stderr
        with pytest.raises(UnauthenticatedError, match="wrong token: this worker was given none"):
            rl.connect(server.address, token="guess")
        rl.connect(server.address, token=file.read_text()).close()


def test_a_launchers_made_up_token_does_not_shut_its_program_out():
    source = """
        import sys, numpy as np, ringleader as rl, ringleader.array as xp
        with rl.connect(sys.argv[1]) as ctx:
            print(xp.asarray(np.ones(1 << 18, int), device=ctx.tasks[0]).numpy().sum())
    """
    with servers(1) as (_, [server]):
        assert cli("run", "-n", 1, *python(source), server.address).stdout == "[0] 262144\n"


def test_the_secret_opens_no_way_to_the_network():
    user_secret.load()
    with pytest.raises(FailedPreconditionError, match="open to the network"):
        rl.Server(rl.ServerDef({"worker": ["0.0.0.0:0"]})).start()


def test_a_token_or_a_waiver_needs_no_file(file):
    for options in ({"token": "secret"}, {"insecure": True}):
        with rl.Server(rl.ServerDef({"worker": ["127.0.0.1:0"]}), **options) as server:
            rl.connect(server.address, token=options.get("token")).close()
    assert not file.parent.exists()


def test_all_who_start_at_once_get_one_secret(file):
    together = threading.Barrier(16)

    def load(_):
        together.wait()
        return user_secret.load()

    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        assert set(pool.map(load, range(16))) == {file.read_text().strip()}
    assert os.listdir(file.parent) == ["secret"] and len(file.read_text()) > 64
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda file: file.chmod(0o640), "mode 0600"),
        (lambda file: file.chmod(0o602), "mode 0600"),
        (lambda file: file.symlink_to(file.rename(file.with_name("moved"))), "plain file"),
        (lambda file: (file.unlink(), os.mkfifo(file, 0o600)), "plain file"),
        (lambda file: file.write_text(""), "is empty"),
        pytest.param(lambda file: os.chown(file, 1, 1), "another user", marks=pytest.mark.root),
        pytest.param(lambda f: os.chown(f.parent, 1, 1), "another user", marks=pytest.mark.root),
    ],
)
def test_a_file_that_is_no_secret_is_refused_at_both_ends(file, spoil, reason):
    errors = PermissionDeniedError, FailedPreconditionError
    with servers(1) as (spec, _):
        spoil(file)
        with pytest.raises(errors, match=f"{file}.* {reason}"):
            rl.connect(spec)
    with pytest.raises(errors, match=f"{file}.* {reason}"), servers(1):
        pass


@pytest.mark.parametrize("home", ["/nonexistent", "/proc/self", "relative"])
def test_a_temporary_folder_stands_in_for_a_home(tmp_path, monkeypatch, home):
    monkeypatch.setenv("HOME", home)
    kept = tmp_path / f"TMPDIR/ringleader-{os.geteuid()}/secret"
    assert user_secret.load() == kept.read_text().strip()


@pytest.mark.root
def test_nothing_is_made_in_another_users_home(file):
    os.chown(file.parents[1], 1, 1)
    assert user_secret.load() and not file.parent.exists()


def test_with_nowhere_to_write_one_process_still_works(monkeypatch, caplog):
    monkeypatch.setenv("HOME", "/nonexistent")
    monkeypatch.delenv("TMPDIR")
    with servers(1) as (spec, _):
        rl.connect(spec).close()
    assert "other processes need RINGLEADER_TOKEN" in caplog.text
