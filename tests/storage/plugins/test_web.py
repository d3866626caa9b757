"""http://, against servers that fail or bend the rules."""

import contextlib
import gzip
import http.server
import io
import re
import socket
import threading

import numpy as np
import pytest

import ringleader as rl
from ringleader import errors

# The plugin leaves its session open for the life of the process.
pytestmark = pytest.mark.filterwarnings("ignore")
DATA = np.arange(4000.0)
np.save(_file := io.BytesIO(), DATA)
FILE = _file.getvalue()


class Handler(http.server.BaseHTTPRequestHandler):
    """The first part of the path says how to behave."""

    def do_GET(self):
        way, data, status = self.path.split("/")[1], FILE, 200
        headers = {}
        if way == "hangs-up":
            return
        if way.isdecimal() or (way.startswith("later-") and "Range" in self.headers):
            self.send_error(int(way[-3:]))
            return
        if way == "compresses" and "gzip" in self.headers["Accept-Encoding"]:
            data, headers = gzip.compress(data), {"Content-Encoding": "gzip"}
        if "Range" in self.headers and way != "ignores-ranges":
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            data, status = data[first : None if way == "ignores-ends" else last + 1], 206
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data[: len(data) // 2] if way == "cuts" else data)

    do_HEAD = do_GET

    def log_message(self, *words):
        pass


@contextlib.contextmanager
def serving(host, family):
    kind = type("Server", (http.server.HTTPServer,), {"address_family": family})
    with kind((host, 0), Handler) as server:
        (thread := threading.Thread(target=server.serve_forever, args=(0.01,))).start()
        try:
            yield server.server_port
        finally:
            server.shutdown(), thread.join()


@pytest.fixture(scope="module")
def web():
    with serving("127.0.0.1", socket.AF_INET) as port:
        yield f"http://127.0.0.1:{port}"


@pytest.mark.parametrize("when", ["", "later-"])
@pytest.mark.parametrize(
    ("status", "kind"),
    [
        (400, errors.FailedPreconditionError),
        (401, errors.PermissionDeniedError),
        (403, errors.PermissionDeniedError),
        (404, errors.NotFoundError),
        (410, errors.NotFoundError),
        (429, errors.UnavailableError),
        (500, errors.UnavailableError),
        (503, errors.UnavailableError),
    ],
)
def test_a_status_gives_its_own_error(web, when, status, kind):
    with pytest.raises(kind, match="" if status == 404 else f"answers {status}") as raised:
        rl.load(f"{web}/{when}{status}/x.npy?signature=hunter2")
    assert "hunter2" not in str(raised.value)


def test_a_server_that_is_down_or_breaks_off_is_unavailable(web):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = f"http://127.0.0.1:{closed.getsockname()[1]}"
        for url in (down, f"{web}/hangs-up", f"{web}/cuts"):
            with pytest.raises(errors.UnavailableError):
                rl.load(f"{url}/x.npy")


@pytest.mark.parametrize("way", ["ignores-ranges", "ignores-ends", "compresses", "a::b"])
def test_the_right_bytes_are_read(web, way):
    assert np.array_equal(rl.load(f"{web}/{way}/x.npy"), DATA)
    assert np.array_equal(rl.load(f"{web}/{way}/x.npy", shard=(1, 4)), np.split(DATA, 4)[1])


def test_an_ipv6_address():
    with contextlib.ExitStack() as running:
        try:
            port = running.enter_context(serving("::1", socket.AF_INET6))
        except OSError:
            pytest.skip("there is no IPv6")
        assert np.array_equal(rl.load(f"http://[::1]:{port}/x.npy"), DATA)


@pytest.mark.parametrize("server", ["", "127.0.0.1:port", "127.0.0.1:99999", "[::1"])
def test_a_bad_address_is_not_a_missing_file(server):
    with pytest.raises(errors.InvalidArgumentError, match="host or its port"):
        rl.load(f"http://{server}/x.npy")


def test_nothing_is_written_or_listed(web):
    for use in (lambda url: rl.save(url, 1), lambda url: rl.Checkpoint(url).steps()):
        with pytest.raises(errors.UnimplementedError, match="HTTP"):
            use(f"{web}/404/run")
