"""Builds deploy/Dockerfile from what the Makefile has fetched, and gives it to containerd."""

import tempfile
from pathlib import Path

from tests.deploy.programs import run

ROOT = Path(__file__).parents[2]
FETCHED = ROOT / "build/images"
IMAGE, PAUSE = "localhost/ringleader:dev", "localhost/pause:dev"


def build():
    _buildah(
        "build",
        "--pull-never",
        "--network=none",
        f"--volume={FETCHED / 'wheels'}:/wheels:ro",
        f"--build-arg=BASE={_from_archive('base.tar', 'localhost/base:dev')}",
        f"--build-arg=BUILDER={_from_archive('builder.tar', 'localhost/builder:dev')}",
        "--build-arg=PIP_NO_INDEX=1",
        "--build-arg=PIP_FIND_LINKS=/wheels",
        f"--file={ROOT / 'deploy/Dockerfile'}",
        f"--tag={IMAGE}",
        ROOT,
    )
    _load(IMAGE)
    # What holds a pod's namespaces open only has to stay alive.
    pause = _buildah("from", "--pull-never", "localhost/base:dev")
    _buildah("config", '--entrypoint=["sleep", "infinity"]', pause)
    _buildah("commit", "--rm", pause, PAUSE)
    _load(PAUSE)


def _buildah(*args):
    return run("buildah", "--storage-driver=overlay", *args, timeout=600).strip()


def _from_archive(archive, name):
    container = _buildah("from", "scratch")
    _buildah("add", container, FETCHED / archive, "/")
    _buildah("config", "--env=PATH=/usr/sbin:/usr/bin", container)
    _buildah("commit", "--rm", container, name)
    return name


def _load(name):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        _buildah("push", name, f"docker-archive:{folder}/image.tar:{name}")
        run("ctr", "--namespace=k8s.io", "images", "import", f"{folder}/image.tar")
