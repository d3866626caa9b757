import sys
from pathlib import Path

from tests.harness.processes import finish, started


def test_scipy_and_scikit_learn_compute_on_a_worker(monkeypatch):
    # SciPy reads this once, when it is imported.
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    with started([sys.executable, "-P", Path(__file__).with_name("ecosystem.py")]) as program:
        places = dict(line.split(" on ") for line in finish(program).splitlines())
    assert all("/job:worker/" in places[name] for name in ("zscore", "fft", "pca", "lda", "ridge"))
