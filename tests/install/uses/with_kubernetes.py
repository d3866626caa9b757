"""A request for a Lease carries the token, and is given up on if nobody answers."""

import json
import os
import socket
from pathlib import Path

from ringleader.cluster.election.lease_store import LeaseStore
from ringleader.errors import UnavailableError

with socket.create_server(("127.0.0.1", 0)) as silent:
    server = {"server": f"http://127.0.0.1:{silent.getsockname()[1]}"}
    config = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": "the-token"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    Path("kubeconfig").write_text(json.dumps(config))
    os.environ["KUBECONFIG"] = "kubeconfig"
    try:
        LeaseStore("lease").read()
    except UnavailableError as error:
        assert "Timeout" in str(error), error
    silent.settimeout(0)
    assert b"Bearer the-token" in silent.accept()[0].recv(1 << 16)
