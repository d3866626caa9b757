"""A real S3 server and a GCS emulator on loopback, and a proxy that makes either unreliable."""

import contextlib
import http.client
import http.server
import itertools
import json
import secrets
import socket
import sys
import threading
from pathlib import Path

from ringleader.launch.processes import reserve_port
from tests.deploy.programs import daemon, until

BUCKET = "data"


def _listens(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


@contextlib.contextmanager
def s3(folder):
    """Give the port, and a function from an endpoint to a client's environment."""
    key, secret = secrets.token_hex(8), secrets.token_hex(16)
    identity = {"name": "test", "credentials": [{"accessKey": key, "secretKey": secret}]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity | {"actions": ["Admin"]}]}))
    with contextlib.ExitStack() as running:
        names = [
            f"{part}.port{kind}"
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        ]
        ports = {name: reserve_port(running) for name in names}
        command = ["weed", "server", "-ip=127.0.0.1", "-s3", f"-dir={folder}", "-s3.port.iceberg=0"]
        command += [
            f"-s3.config={folder / 's3.json'}",
            "-master.telemetry=false",
            "-volume.max=100",
        ]
        command += ["-master.volumeSizeLimitMB=64", "-volume.minFreeSpace=0"]
        command += [f"-{part}.localSocket={folder / part}.sock" for part in ("filer", "s3")]
        # No flag moves these sockets.
        for name, port in ports.items():
            if name.endswith(".grpc"):
                stray = Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock")
                running.callback(stray.unlink, missing_ok=True)
        running.enter_context(
            daemon(command + [f"-{n}={port}" for n, port in ports.items()], folder)
        )
        until(lambda: _listens(ports["s3.port"]), "SeaweedFS")
        yield (
            ports["s3.port"],
            lambda endpoint: {
                "AWS_ENDPOINT_URL": endpoint,
                "AWS_ACCESS_KEY_ID": key,
                "AWS_SECRET_ACCESS_KEY": secret,
                "AWS_DEFAULT_REGION": "us-east-1",
                "AWS_EC2_METADATA_DISABLED": "true",
            },
        )


@contextlib.contextmanager
def gs(folder):
    """Like `s3`."""
    with contextlib.ExitStack() as running:
        port = reserve_port(running)
        arguments = ["start", "--host=127.0.0.1", f"--port={port}", "--no-store-on-disk"]
        python = [sys.executable, "-m"]
        running.enter_context(daemon(["gcp_storage_emulator", *arguments], folder, prefix=python))
        until(lambda: _listens(port), "the GCS emulator")
        yield (
            port,
            lambda endpoint: {
                "STORAGE_EMULATOR_HOST": endpoint,
                "FSSPEC_GS": json.dumps({"token": "anon", "project": "test"}),
                "FSSPEC_GCS": json.dumps({"token": "anon", "project": "test"}),
                # Or gcsfs would ask Google's own gRPC service what kind of bucket it is.
                "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            },
        )


class Proxy(http.server.ThreadingHTTPServer):
    """Counts requests. Each ranged read meets the next of `faults`: "busy", "cut" or None.

    While there is a `refusal`, every request is answered with that status.
    """

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.upstream, self.requests, self.faults = port, [], itertools.repeat(None)
        self.refusal = None
        self.endpoint = f"http://127.0.0.1:{self.server_port}"

    @contextlib.contextmanager
    def serving(self):
        (thread := threading.Thread(target=self.serve_forever, args=(0.01,))).start()
        try:
            yield self
        finally:
            self.shutdown(), thread.join(), self.server_close()


class _Forwarder(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # S3's clients wait for "100 Continue".

    def forward(self):
        fault = next(self.server.faults) if "Range" in self.headers else None
        self.server.requests.append((self.command, self.path, fault))
        if fault == "busy":
            self.send_error(503)
            return
        if self.command == "DELETE" and "upload_id" in self.path:
            self.send_error(499)  # How GCS confirms a cancelled upload, which the emulator cannot.
            return
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.refusal:
            self.send_error(self.server.refusal)
            return
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        ) as upstream:
            # The GCS emulator cannot move an object.
            path = self.path.replace("/moveTo/", f"/copyTo/b/{BUCKET}/")
            upstream.request(self.command, path, body, dict(self.headers))
            reply = upstream.getresponse()
            data = reply.read()
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() not in ("connection", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if fault == "cut" else data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def handle(self):
        with contextlib.suppress(ConnectionError):  # Some clients are killed.
            super().handle()

    def log_message(self, *words):
        pass
