"""A file that is replaced on a real HTTP or FTP server, by one of the same size."""

import email.utils
import hashlib
import http.server
import io
import os
import re
import threading
import time

import numpy as np
import pytest

import ringleader as rl
from ringleader.storage.files import own_files
from ringleader.storage.plugins import versions
from tests.storage.file_servers import FileServer

# The plugins leave their connections open for the life of the process.
pytestmark = pytest.mark.filterwarnings("ignore")
LONG_AGO = 1_000_000_000


def npy(value):
    np.save(file := io.BytesIO(), np.full(100, value))
    return file.getvalue()


def dated(when):
    return {"Last-Modified": email.utils.formatdate(when, usegmt=True)}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self, data=None, status=200):
        self.send_response(status)
        length = len(self.server.data if data is None else data)
        for name, value in (self.server.version | {"Content-Length": length}).items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.server.downloads += 1
        data = self.server.data
        if self.server.ranges:
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            data = data[first : last + 1]
        self.do_HEAD(data, 206 if self.server.ranges else 200)
        self.wfile.write(data)

    def log_message(self, *words):
        pass


@pytest.fixture(autouse=True)
def empty_cache():
    yield
    own_files().cache.close()
    own_files.cache_clear()


@pytest.fixture
def web():
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.ranges = f"http://127.0.0.1:{server.server_port}/x.npy", True
        (thread := threading.Thread(target=server.serve_forever, args=(0.01,))).start()
        yield server
        server.shutdown(), thread.join()


@pytest.mark.parametrize(
    ("version", "cached"),
    [
        (lambda n, now: {"ETag": hashlib.md5(npy(n)).hexdigest()} | dated(now), True),
        (lambda n, now: dated(LONG_AGO + n), True),
        (lambda n, now: {}, False),
        (lambda n, now: {"ETag": 'W/"same"'}, False),
        (lambda n, now: dated(now), False),
        (lambda n, now: {"ETag": f'"{now:x}-3a0"'} | dated(now), False),
    ],
    ids=["tag", "old time", "nothing", "weak tag", "same second", "same second on nginx"],
)
def test_over_http(web, version, cached):
    # Ahead, so that it is still recent however slowly this runs.
    now = int(time.time()) + 600
    for value in (1, 2):
        web.data, web.version = npy(value), version(value, now)
        for _ in range(2):
            web.downloads = 0
            assert rl.load(web.url).numpy().tolist() == [value] * 100
        assert (web.downloads == 0) == cached


def test_a_server_that_ignores_ranges(web):
    web.data, web.version, web.ranges, web.downloads = npy(3), {}, False, 0
    assert rl.load(web.url, shard=(1, 4)).numpy().tolist() == [3] * 25
    assert web.downloads == 2


def test_over_ftp(tmp_path):
    now = time.time() + 600
    with FileServer("ftp", tmp_path) as server:
        for value, when in enumerate([LONG_AGO, LONG_AGO + 1, now, now]):
            (tmp_path / "x.npy").write_bytes(npy(value))
            os.utime(tmp_path / "x.npy", (when, when))
            assert rl.load(f"{server.url}/x.npy").numpy().tolist() == [value] * 100
        assert own_files().cache.misses == 4


@pytest.mark.parametrize("name", ["Last-Modified", "modify", "mtime", "updated"])
def test_a_time_in_whole_seconds_is_conclusive_only_once_it_is_past(name, monkeypatch):
    value = {
        **dated(LONG_AGO),
        "modify": "20010909014640",
        "mtime": LONG_AGO,
        "updated": "2001-09-09T01:46:40Z",
    }[name]
    for age, conclusive in [(-5, False), (0.9, False), (3, True)]:
        monkeypatch.setattr(time, "time", lambda age=age: LONG_AGO + age)
        assert versions.are_conclusive({name: value}) == conclusive
    assert not versions.are_conclusive({name: "Sep 09 01:46"})
