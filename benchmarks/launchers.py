"""Starts each library's ranks, and brings back what a function returned on them."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ringleader.cluster.config.address import hold_port

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
# MPICH and Open MPI install files of the same names, so MPICH has its own environment.
MPICH_BIN = ROOT / "build/mpich/bin"
TITLES = {
    "shm": "ours, shm",
    "mpi-shm": "Open MPI, shm",
    "mpich-shm": "MPICH, shm",
    "tcp": "ours, tcp",
    "mpi-tcp": "Open MPI, tcp",
    "mpich-tcp": "MPICH, tcp",
    "gloo": "Gloo",
}


def launch(
    name: str,
    ranks: int,
    function: Callable[..., Any],
    *arguments: Any,
    overrides: dict[str, int] | None = None,
) -> list[Any]:
    """Return each rank's `function(library, *arguments)`. Both ways, values travel as JSON."""
    job = [function.__module__, function.__name__, arguments, overrides]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as held:
        Path(folder, "job.json").write_text(json.dumps(job))
        command = [*_python(name, ranks), "-m", "benchmarks.rank", name, folder]
        # Otherwise BLAS's idle threads spin through every library's first cases.
        env = os.environ | {"OMP_NUM_THREADS": "1"}
        if name.startswith("mpi-"):  # ringleader may run in the same processes
            env["RINGLEADER_RENDEZVOUS"] = f"127.0.0.1:{hold_port(held)}"
        subprocess.run(command, check=True, cwd=ROOT, env=env, stdin=subprocess.DEVNULL)
        return [json.loads(Path(folder, f"{rank}.json").read_text()) for rank in range(ranks)]


def _python(name: str, ranks: int) -> list[str | Path]:
    """Return the command that runs Python on every rank."""
    crowded = ranks > len(os.sched_getaffinity(0))
    if name.startswith("mpich-"):
        # Its UCX module cannot use loopback. It yields by itself, and its "heavy yield" is slower.
        settings = ["MPIR_CVAR_CH4_NETMOD=ofi", "FI_PROVIDER=tcp", "FI_TCP_IFACE=lo"]
        if name == "mpich-tcp":
            settings.append("MPIR_CVAR_NOLOCAL=1")
        options = ["-hosts", "127.0.0.1", "-iface", "lo", "-bind-to", "none" if crowded else "core"]
        launcher = ["env", *settings, MPICH_BIN / "mpiexec", *options]
        return [*launcher, "-n", str(ranks), MPICH_BIN / "python"]
    if name.startswith("mpi-"):
        wire = {"mpi-shm": "sm,self", "mpi-tcp": "tcp,self"}[name]
        launcher = [BIN / "mpirun", "--mca", "pml", "ob1", "--mca", "btl", wire]
        launcher += ["--mca", "btl_tcp_if_include", "lo"]
        if crowded:
            # Open MPI counts the machine's cores, which may be more than we are allowed.
            launcher += ["--oversubscribe", "--mca", "mpi_yield_when_idle", "1"]
        if os.geteuid() == 0:
            launcher.append("--allow-run-as-root")
    else:
        launcher = ["env", "GLOO_SOCKET_IFNAME=lo", BIN / "ringleader", "run"]
    return [*launcher, "-n", str(ranks), sys.executable]
