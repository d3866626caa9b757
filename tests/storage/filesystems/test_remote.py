"""A user's fsspec plugin, which counts requests and can misbehave."""

import sys
from typing import ClassVar

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import ringleader as rl
from ringleader.storage.files import own_files
from ringleader.storage.urls import Url
from tests.harness.processes import finish, python, started

DATA = np.arange(400_000.0).reshape(-1, 8)


class Counting(MemoryFileSystem):
    protocol, cachable = "counting", False
    requests: ClassVar = []
    tamper = staticmethod(lambda data: data)

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("counting://"))

    def info(self, path, **options):
        self.requests.append(0)
        return super().info(path, **options)

    def cat_file(self, path, start=None, end=None):
        data = self.tamper(super().cat_file(path, start, end))
        self.requests.append(len(data))
        return data


@pytest.fixture(autouse=True)
def plugin(monkeypatch):
    fsspec.register_implementation("counting", Counting, clobber=True)
    monkeypatch.setenv("RINGLEADER_CACHE_BLOCK_SIZE", "256K")
    own_files.cache_clear()
    rl.save("counting://data.npy", DATA)
    Counting.requests.clear()
    yield
    Counting.store.clear()
    own_files().cache.close()
    own_files.cache_clear()


def test_a_shard_reads_only_its_own_bytes_and_a_second_read_none():
    for expected in (DATA.nbytes // 4 + 128, 0):
        Counting.requests.clear()
        assert np.array_equal(rl.load("counting://data.npy", shard=(1, 4)), np.split(DATA, 4)[1])
        assert sum(Counting.requests) == expected
    rl.load("counting://data.npy")
    Counting.requests.clear()
    assert np.array_equal(rl.load("counting://data.npy", shard=(5, 7)), np.array_split(DATA, 7)[5])
    assert not sum(Counting.requests)


def test_a_change_is_seen_at_once_and_by_a_traced_load():
    traced = rl.function(lambda: rl.load("counting://data.npy"))
    for factor in (2, 3, 4):
        with Counting().open("data.npy", "wb") as file:
            np.save(file, DATA * factor)
        assert np.array_equal(traced(), DATA * factor)
        assert np.array_equal(rl.load("counting://data.npy"), DATA * factor)


def test_a_trusted_file_costs_no_request_until_our_own_save(monkeypatch):
    monkeypatch.setenv("RINGLEADER_CACHE_TRUST", "1000")
    own_files.cache_clear()
    rl.load("counting://data.npy")
    Counting.requests.clear()
    assert np.array_equal(rl.load("counting://data.npy"), DATA) and not Counting.requests
    rl.save("counting://data.npy", -DATA)
    assert np.array_equal(rl.load("counting://data.npy"), -DATA)


def test_a_shard_of_a_stored_npz_reads_little_more_than_its_own_bytes():
    rl.save("counting://data.npz", {"a": DATA, "b": -DATA})
    Counting.requests.clear()
    shard = rl.load("counting://data.npz", key="b", shard=(1, 4))
    assert np.array_equal(shard, -np.split(DATA, 4)[1])
    assert sum(Counting.requests) < DATA.nbytes // 4 + 50_000


def test_short_reads_are_continued_and_wrong_ones_refused(monkeypatch):
    for tamper in (lambda data: b"", lambda data: data + b"!"):
        monkeypatch.setattr(Counting, "tamper", staticmethod(tamper))
        with pytest.raises(rl.errors.DataLossError, match="data.npy"):
            rl.load("counting://data.npy")
    monkeypatch.setattr(Counting, "tamper", staticmethod(lambda data: data[:100_000]))
    assert np.array_equal(rl.load("counting://data.npy"), DATA)


def test_a_file_that_changes_while_it_is_read_is_refused(monkeypatch):
    def replace(data):
        if len(data) > 128:
            Counting().copy("other.npy", "data.npy")
        return data

    rl.save("counting://other.npy", -DATA)
    monkeypatch.setattr(Counting, "tamper", staticmethod(replace))
    with pytest.raises(rl.errors.AbortedError, match="changed while it was read"):
        rl.load("counting://data.npy")


def test_a_missing_plugin_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.setattr(fsspec, "get_filesystem_class", lambda _: __import__("s3fs"))
    monkeypatch.setattr(fsspec.core, "get_filesystem_class", lambda _: __import__("s3fs"))
    with pytest.raises(RuntimeError, match="pip install s3fs") as raised:
        rl.load("s3://me:hunter2@bucket/x.npy?signature=hunter2")
    assert "hunter2" not in str(raised.value)
    with pytest.raises(ValueError, match="no fsspec plugin is installed for nope://"):
        rl.load("nope://x.npy")


@pytest.mark.parametrize(
    ("source", "cause"),
    [("import its_dependency", "its_dependency"), ("raise AttributeError('too old')", "too old")],
)
def test_a_plugin_that_is_there_and_broken_says_why(tmp_path, source, cause):
    (tmp_path / "gcsfs.py").write_text(source)
    program = f"""
        import sys, ringleader as rl
        sys.path.insert(0, {str(tmp_path)!r})
        try:
            rl.load("gs://bucket/x.npy")
        except rl.errors.FailedPreconditionError as error:
            print(error)
    """
    with started(python(program)) as process:
        message = finish(process)
    assert cause in message and "pip install" not in message


@pytest.mark.parametrize("name", ["a[1]", "a?", "*", "a#b", "a::b", "a%41", "n" * 250])
def test_a_name_is_never_a_pattern(name):
    for other in ("a1", "ab"):
        rl.save(f"counting://{other}/{other}.npy", 0)
    for value in (1, 2):
        rl.save(f"counting://{name}/{name}.npy", value)
        assert int(rl.load(f"counting://{name}/{name}.npy")) == value
    expected = {"data.npy", "a1/a1.npy", "ab/ab.npy", f"{name}/{name}.npy"}
    assert {path.lstrip("/") for path in Counting.store} == expected


@pytest.mark.parametrize("url", ["zip://x.npy::memory://a.zip", "zip://x.npy::a.zip"])
def test_a_chained_url_is_refused(url):
    with pytest.raises(rl.errors.InvalidArgumentError, match="chained"):
        rl.load(url)


def test_a_folder_is_not_replaced_by_a_file():
    rl.save("counting://folder/x.npy", 1)
    for name in ("folder", "folder/"):
        with pytest.raises(rl.errors.InvalidArgumentError, match="a folder"):
            rl.save(f"counting://{name}", 1)
    assert set(Counting.store) == {"/data.npy", "/folder/x.npy"}


def test_a_listing_that_fails_at_any_depth_is_an_error(monkeypatch):
    def ls(self, path, **options):
        if path.count("/") == depth:
            raise OSError("the disk is on fire")
        return MemoryFileSystem.ls(self, path, **options)

    checkpoint = rl.Checkpoint("counting://run")
    checkpoint.save(1, {"x": DATA[0]})
    monkeypatch.setattr(Counting, "ls", ls)
    for depth in (1, 2, 3):  # noqa: B007
        with pytest.raises(rl.errors.UnavailableError, match="on fire"):
            checkpoint.steps()


def test_a_write_that_fails_leaves_the_old_file():
    with pytest.raises(rl.errors.UnavailableError):
        own_files().write(Url.parse("counting://data.npy"), [b"half"], lambda size: 1 / 0)
    assert np.array_equal(rl.load("counting://data.npy"), DATA) and len(Counting.store) == 1
