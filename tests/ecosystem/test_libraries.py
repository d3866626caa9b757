import re
import sys

import pytest

from tests.harness.processes import finish, started

# Each pattern, and whether the library computes with the namespace and so leaves its result there.
QUICK = {
    "signal.oaconvolve": True,
    r"ndimage.(gaussian|uniform)_filter\(output": False,
    r"vectorized_filter\(size=3, output": False,
    "GaussianMixture.*reg_covar": True,
    "GaussianMixture of a singular": False,
    r"stats.zscore\(axis=0": True,
    r"fft.rfft\(": True,
    r"PCA\(n_components=2": True,
    "sklearn LinearDiscriminantAnalysis": True,
    r"sklearn Ridge\(": True,
    r"pairwise_distances\(n_jobs": True,
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "device"),
    [([], "/job:worker/"), (["--shards", 3], "CUSTOM")],
)
def test_scipy_and_scikit_learn_compute_on_the_workers(flags, device):
    with started([sys.executable, "-m", "tests.ecosystem", "--verbose", *flags, *QUICK]) as program:
        report = finish(program).splitlines()
    for pattern, stays in QUICK.items():
        assert (lines := [line for line in report if re.search(pattern, line)])
        assert all(line.startswith("passed") for line in lines), lines
        assert not stays or all(device in line for line in lines), lines
