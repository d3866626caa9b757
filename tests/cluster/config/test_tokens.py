import os
import random

import pytest

import ringleader as rl
from ringleader.cluster.config import tokens
from ringleader.errors import InvalidArgumentError, UnauthenticatedError
from tests.harness.processes import servers


@pytest.fixture
def from_file(tmp_path, monkeypatch):
    monkeypatch.setenv("RINGLEADER_TOKEN_FILE", str(tmp_path / "token"))

    def read(data):
        (tmp_path / "token").write_bytes(data)
        return tokens.resolve(None)

    return read


@pytest.mark.parametrize("token", ["secret", "sécret token", "two\nlines"])
@pytest.mark.parametrize("end", ["", "\n", "\r\n", " \n\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_a_file_as_people_save_it_is_the_token_that_they_type(from_file, token, end, encoding):
    saved = token.replace("\n", "\r\n") if end == "\r\n" else token
    assert from_file((saved + end).encode(encoding)) == tokens.resolve(token) == token


def test_files_with_other_bytes_are_other_tokens(from_file):
    middles = [bytes([byte]) for byte in range(256)] + ["é".encode(), "\xa0".encode()]
    files = [b"a" + middle + b"z" for middle in middles]
    noise = random.Random(0).randbytes(32)
    files += [noise, noise + b"\n", b" " + noise, "az".encode("utf-16-le"), b"az"]
    assert len({from_file(data) for data in files}) == len(files)


def test_bytes_are_the_same_in_a_file_and_in_the_variable(from_file, monkeypatch):
    token = from_file(b"\xff\x81 ")
    monkeypatch.setitem(os.environb, b"RINGLEADER_TOKEN", b"\xff\x81 ")
    assert tokens.resolve(None) == token


def test_the_limit_is_on_the_bytes(from_file):
    assert from_file(b"a" * 1024 + b"\r\n") and from_file(bytes(1024))
    for data in (b"a" * 1025, bytes(1025)):
        with pytest.raises(InvalidArgumentError, match="TOKEN_FILE: .* longer than 1024 bytes"):
            from_file(data)


def test_a_random_file_reaches_child_processes(from_file):
    from_file(b"\0\x81 \xff")
    with rl.LocalCluster(1) as cluster:
        rl.connect(cluster.spec).close()
    with servers(1) as (spec, _):
        from_file(b"\0\x8d \xff")
        with pytest.raises(UnauthenticatedError, match="wrong token"):
            rl.connect(spec)
