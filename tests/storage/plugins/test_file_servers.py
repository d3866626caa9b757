"""ftp:// and sftp://, against servers that refuse, stop and come back."""

import contextlib
import ftplib
import gc
import os
import socket

import fsspec
import numpy as np
import psutil
import pytest
from paramiko import SFTPClient

import ringleader as rl
from ringleader.errors import NotFoundError, PermissionDeniedError, UnavailableError
from ringleader.storage.files import own_files
from ringleader.storage.plugins import folders, sftp
from ringleader.storage.urls import Url
from tests.harness.processes import finish, frozen, python, started
from tests.harness.waiting import eventually
from tests.storage.file_servers import UNPRIVILEGED, FileServer

# The plugins leave their connections to the garbage collector.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
STATE = {"x": np.arange(3)}


@pytest.fixture(scope="module", params=["ftp", "sftp"])
def server(request, tmp_path_factory):
    with (
        pytest.MonkeyPatch.context() as patch,
        FileServer(request.param, tmp_path_factory.mktemp("served")) as running,
    ):
        patch.setitem(fsspec.config.conf, "sftp", {"allow_agent": False, "look_for_keys": False})
        running.scheme = request.param
        yield running
    sftp.FileSystem.clear_instance_cache()
    own_files().cache.close()


@pytest.mark.parametrize("name", ["a[1]", "a?b", "*", "a#b", "a::b", "a b%41"])
def test_a_name_is_taken_as_it_is(server, name):
    for value in (1, 2):
        rl.save(f"{server.url}/{name}/{name}.npy", value)
        assert int(rl.load(f"{server.url}/{name}/{name}.npy")) == value
    assert os.listdir(server.folder / name) == [f"{name}.npy"]
    assert folders.children(Url.parse(f"{server.url}/{name}")) == {f"{name}.npy": False}


def test_a_server_that_stops_is_an_error_until_it_is_back(server):
    checkpoint = rl.Checkpoint(url := f"{server.url}/stopped", keep=1)
    assert checkpoint.steps() == []
    checkpoint.save(1, STATE)
    server.close()
    for use in (checkpoint.steps, checkpoint.restore, lambda: rl.load(f"{url}/x.npy")):
        with pytest.raises(UnavailableError):
            use()
    server.start()
    checkpoint.save(2, STATE)
    # This time, nothing has noticed that the connection is dead.
    server.close(), server.start()
    rl.save(f"{server.url}/x.npy", 1)
    checkpoint.save(3, STATE)
    assert checkpoint.steps() == [3]
    assert [path.name for path in (server.folder / "stopped").glob("step-*")] == ["step-0000000003"]


@pytest.mark.parametrize("depth", ["", "/step-*", "/step-*/*"])
def test_a_folder_that_cannot_be_listed_is_an_error(server, depth):
    rl.Checkpoint(server.folder / "locked").save(1, STATE)
    (locked,) = server.folder.glob(f"locked{depth}")
    try:
        for mode in (0o000, 0o300, 0o600):
            locked.chmod(mode)
            with pytest.raises(PermissionDeniedError):
                rl.Checkpoint(f"{server.url}/locked").restore()
    finally:
        locked.chmod(0o700)
    assert rl.Checkpoint(f"{server.url}/locked").steps() == [1]


def test_so_is_a_local_one(tmp_path):
    rl.Checkpoint(tmp_path).save(1, STATE)
    program = f"""
        import pathlib, pytest, ringleader as rl
        folder = pathlib.Path({str(tmp_path)!r})
        for locked in [folder, *folder.glob("step-*"), *folder.glob("step-*/*")]:
            for mode in (0o000, 0o300, 0o600):
                locked.chmod(mode)
                with pytest.raises(rl.errors.PermissionDeniedError):
                    rl.Checkpoint(folder).restore()
            locked.chmod(0o700)
    """
    with started([*UNPRIVILEGED, *python(program)]) as process:
        finish(process)


def test_what_is_missing_is_told_from_what_is_refused(server):
    (server.folder / "sealed").mkdir(0o500)
    np.save(server.folder / "secret.npy", 1)
    (server.folder / "secret.npy").chmod(0)
    for name in ("absent.npy", "absent/x.npy", "sealed/x.npy"):
        with pytest.raises(NotFoundError):
            rl.load(f"{server.url}/{name}")
    with pytest.raises(PermissionDeniedError):
        rl.load(f"{server.url}/secret.npy")
    for name in ("sealed/x.npy", "sealed/folder/x.npy"):
        with pytest.raises(PermissionDeniedError):
            rl.save(f"{server.url}/{name}", 1)
    with pytest.raises(PermissionDeniedError) as raised:
        rl.load(f"{server.url.replace('secret', 'hunter2')}/x.npy")
    assert "hunter2" not in str(raised.value)
    own_files().remove(Url.parse(server.url), ["absent.npy"])


def test_another_writer_makes_each_folder_first(server, monkeypatch):
    client, method = (ftplib.FTP, "mkd") if server.scheme == "ftp" else (SFTPClient, "mkdir")
    make = getattr(client, method)

    def too_late(self, path, *mode):
        (server.folder / path.lstrip("/")).mkdir(exist_ok=True)
        make(self, path, *mode)

    monkeypatch.setattr(client, method, too_late)
    rl.save(f"{server.url}/raced/a/b/x.npy", 1)
    assert np.load(server.folder / "raced/a/b/x.npy") == 1


def test_an_ipv6_address(server, tmp_path):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("there is no IPv6")
    with FileServer(server.scheme, tmp_path, "::1") as other:
        rl.save(f"{other.url}/x.npy", 6)
        assert int(rl.load(f"{other.url}/x.npy")) == 6


@pytest.mark.parametrize("server", ["ftp"], indirect=True)
def test_an_ftp_server_that_cannot_open_a_data_connection(server, monkeypatch):
    def refuse(self):
        raise ftplib.error_temp("425 Can't open data connection.")

    rl.save(f"{server.url}/busy/x.npy", 1)
    monkeypatch.setattr(ftplib.FTP, "makepasv", refuse)
    for use in (
        rl.Checkpoint(f"{server.url}/busy").steps,
        lambda: rl.load(f"{server.url}/busy/x.npy"),
    ):
        with pytest.raises(UnavailableError, match="425"):
            use()


@pytest.mark.parametrize("server", ["sftp"], indirect=True)
def test_a_silent_sftp_server_is_given_up_on_and_no_connection_is_left(server, monkeypatch):
    sftp.FileSystem.clear_instance_cache()
    monkeypatch.setitem(fsspec.config.conf["sftp"], "banner_timeout", 0.2)
    monkeypatch.setattr(sftp, "_SILENCE_SECONDS", 0.2)
    checkpoint = rl.Checkpoint(f"{server.url}/silent")
    eventually(lambda: _succeeds(checkpoint.steps))
    with frozen(server.process.pid), pytest.raises(UnavailableError):
        checkpoint.steps()

    def connections():
        gc.collect()
        found = psutil.Process(server.process.pid).net_connections()
        return [each for each in found if each.status == psutil.CONN_ESTABLISHED]

    eventually(lambda: not connections(), "every connection to be closed")


def _succeeds(call):
    with contextlib.suppress(UnavailableError):
        call()
        return True
    return False
