"""A namespace as an operator prepares it, and the overlays that go in it."""

import json
import secrets
import shutil
from pathlib import Path

import trustme

DEPLOY = Path(__file__).parents[2] / "deploy"
OVERLAYS = sorted(path.name for path in (DEPLOY / "overlays").iterdir())


class Tenant:
    """A new namespace that enforces the restricted level, with its own copy of deploy/."""

    def __init__(self, plane, folder):
        self.plane, self.name = plane, f"test-{secrets.token_hex(4)}"
        self.deploy = shutil.copytree(DEPLOY, folder / self.name)
        plane.kubectl("create", "namespace", self.name)
        self.kubectl("label", "ns", self.name, "pod-security.kubernetes.io/enforce=restricted")

    def kubectl(self, *args, input=None):
        return self.plane.kubectl(f"--namespace={self.name}", *args, input=input)

    def get(self, *args):
        return self.plane.get(f"--namespace={self.name}", *args)

    def add_secrets(self):
        authority = trustme.CA()
        leaf = authority.issue_cert("ringleader")
        files = {"ca.crt": authority.cert_pem, "tls.key": leaf.private_key_pem}
        files["tls.crt"] = leaf.cert_chain_pems[0]
        self._add_secret("ringleader-tls", {k: pem.bytes().decode() for k, pem in files.items()})
        # With the newline that `openssl rand` writes.
        self._add_secret("ringleader-token", {"token": secrets.token_hex(32) + "\n"})

    def add_volume(self):
        """Stand in for a storage class, and return the folder that the checkpoints go to."""
        folder = self.deploy / "volume"
        folder.mkdir()
        folder.chmod(0o777)
        spec = {"accessModes": ["ReadWriteMany"], "capacity": {"storage": "1Gi"}}
        spec["hostPath"] = {"path": str(folder)}
        spec["claimRef"] = {"namespace": self.name, "name": "ringleader-checkpoints"}
        volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": self.name}}
        self.kubectl("create", "--filename=-", input=json.dumps(volume | {"spec": spec}))
        return folder

    def edit(self, path, old, new):
        text = (self.deploy / path).read_text()
        assert text.count(old) == 1
        (self.deploy / path).write_text(text.replace(old, new))

    def apply(self, overlay, *flags):
        """Apply an overlay, and return its objects by kind, as the server has them."""
        folder = self.deploy / "overlays" / overlay
        flags = ["--warnings-as-errors", "--validate=strict", "--output=json", *flags]
        made = json.loads(self.kubectl("apply", "--kustomize", folder, *flags))
        return {item["kind"]: item for item in made["items"]}

    def resize_training(self, count):
        patch = {"spec": {"completions": count, "parallelism": count}}
        self.kubectl("patch", "job/ringleader-training", f"--patch={json.dumps(patch)}")

    def _add_secret(self, name, data):
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}
        self.kubectl("create", "--filename=-", input=json.dumps(secret | {"stringData": data}))
