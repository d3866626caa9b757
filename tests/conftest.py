import atexit
import fcntl
import gc
import importlib.util
import os
import shutil
import signal
import site
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest

import ringleader as rl
from ringleader.client.tensors.tensor import apply
from ringleader.core import cuda
from ringleader.core.ops import OPS, define

pytest.register_assert_rewrite("tests.harness")

from tests.harness.waiting import PATIENCE, eventually  # noqa: E402

# The tests themselves may be running under a launcher.
_PREFIXES = ("RINGLEADER_", "SLURM_", "OMPI_", "PRTE_", "PMI", "MPI_", "MV2_", "PALS_", "MASTER_")
_NAMES = ("TF_CONFIG", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "JOB_COMPLETION_INDEX")
_NAMES += ("LOCAL_RANK", "TORCHELASTIC_RUN_ID")
for _name in [name for name in os.environ if name.startswith(_PREFIXES) or name in _NAMES]:
    del os.environ[_name]
# A worker with no token keeps a secret in the home folder. pip and the like keep their own files.
os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
for _kind, _folder in {"CONFIG": ".config", "CACHE": ".cache", "DATA": ".local/share"}.items():
    os.environ.setdefault(f"XDG_{_kind}_HOME", os.path.expanduser(f"~/{_folder}"))
os.environ["HOME"] = tempfile.mkdtemp(prefix="ringleader-home-")
atexit.register(shutil.rmtree, os.environ["HOME"], ignore_errors=True)
# Otherwise BLAS's threads spin for a tenth of a second in every process that a test starts.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A shell's background job ignores Ctrl-C, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Likewise nohup and a hang-up.
signal.signal(signal.SIGHUP, signal.SIG_DFL)

# The workers of `cluster`, which alone may outlast a module.
_shared_pids = set()


def pytest_addoption(parser):
    parser.addoption("--gpu", choices=["real", "fake"], help="the GPU for tests marked `gpu`")


def pytest_configure(config):
    """Give this process, and those that it starts, the GPUs that were asked for and no others."""
    if (kind := config.getoption("gpu")) is None:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif kind == "fake":
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        sys.path.insert(0, fake := str(Path(__file__).parent / "harness" / "fake_gpu"))
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [fake, os.getenv("PYTHONPATH")]))
    else:
        # Tests hold one stream up and watch others go on, which those that share a queue cannot.
        os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
        if not cuda.count():
            raise pytest.UsageError("there is no GPU here, or CuPy cannot use it")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Do only once what would take seconds in each run, or in each garbage collection."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "dont_write_bytecode", False)
        collected = yield
    gc.collect()
    gc.freeze()
    return collected


@pytest.fixture(scope="session")
def cupy():
    """CuPy, or with `--gpu fake` the fake one, which has `IS_FAKE`."""
    assert cuda.count(), "pass --gpu real or --gpu fake"
    return cuda.cupy()


@pytest.fixture(scope="session")
def torch_cuda(cupy, tmp_path_factory):
    """The variables with which a launcher's ranks have CUDA tensors in torch."""
    root = Path(importlib.util.find_spec("torch").origin).parent
    has_cuda = any(root.glob("lib/*torch_cuda.*"))
    if not getattr(cupy, "IS_FAKE", False):
        assert has_cuda, "this build of torch has no CUDA: install one that has"
        return {}
    if has_cuda:
        pytest.skip("the fake can stand in only where torch has no CUDA of its own")
    fake = Path(__file__).parent / "harness" / "fake_torch_cuda"
    # It takes seconds to build, so xdist's workers share one.
    folder = tmp_path_factory.getbasetemp()
    library = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "torch_cuda.so"
    compiler = ["c++", "-std=c++20", "-shared", "-fPIC", f"-I{root}/include", "-o", library]
    linked = [f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-lc10", "-ltorch_cpu"]
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            subprocess.run([*compiler, fake / "cuda.cpp", *linked], check=True)
    path = os.pathsep.join([str(fake), os.environ["PYTHONPATH"]])
    return {"FAKE_TORCH_CUDA": str(library), "PYTHONPATH": path}


@pytest.fixture(autouse=True, scope="module")
def nothing_is_left_behind():
    yield
    gc.collect()
    assert not [p for p in psutil.Process().children(recursive=True) if p.pid not in _shared_pids]

    # The event loop, its resolver and gRPC's poller last as long as the process.
    def extra_threads():
        names = [thread.name for thread in threading.enumerate()]
        return [name for name in names if name.startswith(("ringleader-", "ThreadPool"))]

    eventually(lambda: not extra_threads(), f"threads {extra_threads()} to end")


@pytest.fixture
def own_temporary_folder(tmp_path, monkeypatch):
    """For programs that do not clear up after themselves, such as torchrun."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))


@pytest.fixture(scope="session")
def cluster():
    """Three worker processes with two devices each. Tests must leave them as they found them."""
    with rl.LocalCluster(3, cpus_per_task=2) as shared:
        _shared_pids.update(shared.pids)
        yield shared


@pytest.fixture
def ctx(cluster):
    with rl.connect(cluster) as context:
        yield context


@pytest.fixture(params=["/job:worker/task:0", "/job:localhost"])
def home(ctx, request):
    """A worker's device, and then the local one."""
    return request.param


class Gate:
    """An op that runs until the test opens it. Only workers in this process have it."""

    def __init__(self):
        self._entered, self._opened = threading.Semaphore(0), threading.Event()
        self.op = define("gate", self._kernel, lambda x: x, scales_down=False)

    def _kernel(self, x):
        self._entered.release()
        assert self._opened.wait(PATIENCE)
        if self._error:
            raise self._error
        return x

    def block(self, device):
        """Start the op on a device, and return its output once it is running."""
        output = apply(self.op, np.ones(1), device=device)
        assert self._entered.acquire(timeout=PATIENCE)
        return output

    def open(self, error=None):
        self._error = error
        self._opened.set()


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.open()
    del OPS["gate"]
