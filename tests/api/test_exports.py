import sys

import ringleader as rl
from tests.harness.processes import finish, started


def test_every_public_name_loads():
    assert all(getattr(rl, name).__doc__ for name in rl.__all__) and set(rl.__all__) <= set(dir(rl))


def test_importing_loads_no_extra():
    extras = "{'fsspec', 'kubernetes', 'ml_dtypes', 'rich', 'safetensors', 'torch'}"
    program = f"import sys; from ringleader import *; print({extras} & set(sys.modules))"
    with started([sys.executable, "-P", "-c", program]) as process:
        assert finish(process) == "set()"


def test_importing_loads_nothing_for_sharded_arrays():
    program = "import sys, ringleader; print([name for name in sys.modules if 'sharded' in name])"
    with started([sys.executable, "-P", "-c", program]) as process:
        assert finish(process) == "[]"
