import subprocess
import sys

import pytest

import ringleader as rl
from tests.harness.processes import frozen, is_gone, python, started
from tests.harness.waiting import PATIENCE, eventually


def test_jobs_kill_restart_and_close():
    with rl.LocalCluster({"worker": 2, "ps": 1}) as cluster:
        assert cluster.spec.tasks[0] == "/job:ps/replica:0/task:0"
        before = cluster.pids
        cluster.kill("/job:ps")
        assert [is_gone(pid) for pid in before] == [True, False, False]
        cluster.restart(0)
        after = cluster.pids
        assert after[0] != before[0] and after[1:] == before[1:]
        with pytest.raises(rl.errors.UnauthenticatedError):
            rl.connect(cluster.spec)
        assert cluster.token not in repr(cluster)
        with pytest.raises(ProcessLookupError), frozen(after[1]):
            cluster.close()
    assert all(map(is_gone, after))


def test_workers_do_not_outlive_a_killed_parent():
    source = "import ringleader as rl; cluster = rl.LocalCluster(2); print(*cluster.pids); input()"
    with started(python(source)) as parent:
        pids = [int(pid) for pid in parent.stdout.readline().split()]
        assert len(pids) == 2
        parent.kill()
        eventually(lambda: all(map(is_gone, pids)))


def test_nothing_outlives_a_killed_parent_while_a_worker_hangs_as_it_starts(tmp_path):
    (tmp_path / "hangs.py").write_text("""
import os, signal, subprocess
print(os.getpid(), subprocess.Popen(["sleep", "99"]).pid)
signal.pause()
""")
    source = f"import ringleader as rl; rl.LocalCluster(1, imports=['{tmp_path}/hangs.py'])"
    with started(python(source)) as parent:
        worker, helper = map(int, parent.stdout.readline().split())
        parent.kill()
        eventually(lambda: is_gone(worker) and is_gone(helper))


@pytest.mark.parametrize("workers", [0, -1, 1.5, 10**6, {}, {"a b": 1}])
def test_a_bad_size_is_refused(workers):
    with pytest.raises(rl.errors.InvalidArgumentError):
        rl.LocalCluster(workers)


OPS = """
import ringleader as rl, factors
scale = rl.register_op("scale", lambda x: x * {} * factors.FACTOR)
"""
PROGRAM = """
import os, sys, ringleader as rl
sys.path.insert(0, "../elsewhere")
import other_ops
sys.path.pop(0)
import my_ops
try:
    rl.LocalCluster(1, imports=["my_ops.py"])
except ValueError as error:
    print("to this program, my_ops is" in str(error))
with rl.LocalCluster(1, imports=["my_ops", "other_ops", "only_here"]) as cluster:
    os.chdir("/")
    cluster.restart(0)
    with rl.connect(cluster) as ctx, ctx.device(ctx.tasks[0]):
        print(float(my_ops.scale(1.0)), float(other_ops.shift(1.0)))
"""


def test_workers_import_the_files_that_the_program_did(tmp_path):
    shift = "import ringleader as rl; shift = rl.register_op('shift', lambda x: x + {})"
    for name, text in {
        "project/main.py": PROGRAM,
        "project/my_ops.py": OPS.format(2),
        "project/factors.py": "FACTOR = 10",
        "elsewhere/other_ops.py": shift.format(5),
        "current/my_ops.py": OPS.format(3),
        "current/factors.py": "FACTOR = 100",
        "current/other_ops.py": shift.format(7),
        "current/only_here.py": "",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    command = [sys.executable, tmp_path / "project/main.py"]
    printed = subprocess.check_output(command, cwd=tmp_path / "current", timeout=2 * PATIENCE)
    assert printed.split() == [b"True", b"20.0", b"6.0"]
