"""A real etcd and kube-apiserver, which need no root."""

import contextlib
import json
import secrets
import subprocess
from dataclasses import dataclass
from pathlib import Path

import trustme

from ringleader.launch.processes import reserve_port
from tests.deploy.programs import daemon, run, until

SERVICE_RANGE, API_SERVICE = "10.96.0.0/24", "10.96.0.1"


@dataclass
class ControlPlane:
    folder: Path
    kubeconfig: Path
    apiserver: subprocess.Popen

    def kubectl(self, *args, input=None):
        """Run kubectl as the administrator. Returns its output, or raises `Failed`."""
        cache = f"--cache-dir={self.folder / 'cache'}"
        return run("kubectl", f"--kubeconfig={self.kubeconfig}", cache, *args, input=input)

    def get(self, *args):
        return json.loads(self.kubectl("get", *args, "--output=json"))


@contextlib.contextmanager
def control_plane(folder, host="127.0.0.1"):
    """Serve the API on `host`, with RBAC. Keys, data and logs go in `folder`."""
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    with contextlib.ExitStack() as running:
        store, peers = (f"http://127.0.0.1:{reserve_port(running)}" for _ in range(2))
        port = reserve_port(running)
        kubeconfig = _write_credentials(folder, host, port)
        etcd = [
            "etcd",
            f"--data-dir={folder / 'etcd'}",
            f"--listen-client-urls={store}",
            f"--advertise-client-urls={store}",
            f"--listen-peer-urls={peers}",
        ]
        apiserver = [
            "kube-apiserver",
            f"--etcd-servers={store}",
            f"--bind-address={host}",
            f"--advertise-address={host}",
            f"--secure-port={port}",
            f"--tls-cert-file={folder / 'server.pem'}",
            f"--tls-private-key-file={folder / 'server.pem'}",
            f"--token-auth-file={folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=kubernetes",
            f"--service-account-key-file={folder / 'accounts.key'}",
            f"--service-account-signing-key-file={folder / 'accounts.key'}",
            f"--service-cluster-ip-range={SERVICE_RANGE}",
            "--kubelet-preferred-address-types=InternalIP",
        ]
        if host == "127.0.0.1":  # A Service cannot lead to loopback.
            apiserver.append("--endpoint-reconciler-type=none")
        running.enter_context(daemon(etcd, folder))
        plane = ControlPlane(folder, kubeconfig, running.enter_context(daemon(apiserver, folder)))

        def is_ready():
            assert plane.apiserver.poll() is None, (folder / "kube-apiserver.log").read_text()
            return plane.kubectl("get", "--raw=/readyz") and plane.get("namespace", "default")

        until(is_ready, "the API server")
        yield plane


def _write_credentials(folder, host, port):
    authority, token = trustme.CA(), secrets.token_hex(16)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    server = authority.issue_cert(host, API_SERVICE)
    server.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    trustme.CA().private_key_pem.write_to_path(folder / "accounts.key")
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    cluster = {"server": f"https://{host}:{port}", "certificate-authority": str(folder / "ca.pem")}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    return folder / "kubeconfig"
