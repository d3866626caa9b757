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
ON_SHARDS = {p: stays for p, stays in QUICK.items() if re.match("stats|PCA|sklearn", p)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "cases", "device"),
    [([], QUICK, "/job:worker/"), (["--shards", 3], ON_SHARDS, "CUSTOM")],
)
def test_scipy_and_scikit_learn_compute_on_the_workers(flags, cases, device):
    with started([sys.executable, "-m", "tests.ecosystem", "--verbose", *flags, *cases]) as program:
        report = finish(program).splitlines()
    for pattern, stays in cases.items():
        assert (lines := [line for line in report if re.search(pattern, line)])
        assert all(line.startswith("passed") for line in lines), lines
        assert not stays or all(device in line for line in lines), lines
