import pytest

import ringleader as rl
from tests.harness.processes import frozen, is_gone, python, started
from tests.harness.waiting import eventually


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


@pytest.mark.parametrize("workers", [0, -1, 1.5, 10**6, {}, {"a b": 1}])
def test_a_bad_size_is_refused(workers):
    with pytest.raises(rl.errors.InvalidArgumentError):
        rl.LocalCluster(workers)
