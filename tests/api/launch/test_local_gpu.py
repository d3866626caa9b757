import pytest

from ringleader.core import cuda
from tests.harness.gpus import need_two_gpus
from tests.harness.processes import cli, finish, python, started

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("cupy")]


def test_ranks_take_the_gpus_in_turn_and_a_restart_keeps_its_own():
    source = """
        import os, cupy, ringleader as rl
        if (os.environ["RANK"], os.environ["RINGLEADER_RESTART_COUNT"]) == ("1", "0"):
            os._exit(1)
        with rl.init() as world:
            print(world.all_gather_object(cupy.ones(1).device.id))
    """
    launcher = cli("run", "-n", 3, "--min-size", 3, "--max-restarts", 1, *python(source))
    gpus = [rank % cuda.count() for rank in range(3)]
    assert (launcher.returncode, launcher.stdout.count(str(gpus))) == (0, 3), launcher.stderr


@pytest.mark.parametrize("before", ["cupy.cuda.Device(0).use()", "x = cupy.ones(1)"])
def test_a_program_that_has_a_gpu_keeps_it(before):
    need_two_gpus()
    source = f"import cupy, ringleader as rl; {before}; rl.init(); print(cupy.cuda.Device().id)"
    with started(python(source), LOCAL_RANK="1") as rank:
        assert finish(rank) == "0"


def test_a_program_on_the_cpu_does_not_load_cupy():
    source = "import sys, ringleader as rl; rl.init().all_reduce(1); print('cupy' in sys.modules)"
    with started(python(source), LOCAL_RANK="1") as rank:
        assert finish(rank) == "False"
