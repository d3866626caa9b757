import os
import traceback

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


@pytest.mark.parametrize("data", [b"hunter2\xe9z", b"hunter2\x01", b"\xff\xfehunter2"])
def test_a_file_that_is_not_text_is_named_and_not_shown(from_file, data):
    with pytest.raises(InvalidArgumentError, match=r"TOKEN_FILE: .*/token: .*not .*text") as raised:
        from_file(data)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_a_variable_that_is_not_text_is_named(monkeypatch):
    monkeypatch.setitem(os.environb, b"RINGLEADER_TOKEN", b"\xff\x81")
    with pytest.raises(InvalidArgumentError, match="^RINGLEADER_TOKEN: the token is not text"):
        tokens.resolve(None)


def test_the_limit_is_on_the_bytes(from_file):
    assert from_file(b"a" * 1024 + b"\r\n")
    with pytest.raises(InvalidArgumentError, match="TOKEN_FILE: .* longer than 1024 bytes"):
        from_file("é".encode() * 513)


def test_a_file_reaches_child_processes(from_file):
    from_file("sécret".encode("utf-16"))
    with rl.LocalCluster(1) as cluster:
        rl.connect(cluster.spec).close()
    with servers(1) as (spec, _):
        from_file("sècret".encode("utf-16"))
        with pytest.raises(UnauthenticatedError, match="wrong token"):
            rl.connect(spec)
