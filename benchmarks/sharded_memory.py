"""scikit-learn and SciPy on a sharded array that no one worker's memory limit admits.

The client is a process of its own, so that its peak is known. Afterwards it fetches the array,
and checks the results against NumPy's.
"""

import argparse
import concurrent.futures
import itertools
import multiprocessing
import os
import unittest.mock
from pathlib import Path
from typing import Any

import numpy as np
import scipy.stats
import sklearn
from sklearn import metrics
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

import ringleader as rl
import ringleader.array as xp
from benchmarks import tables
from benchmarks.tables import MIB

WORKERS, COLUMNS, SHARD_BYTES = 8, 32, 64 * MIB
# The limit is above the target, so that a miss is measured, but below the whole array.
LIMIT_SHARDS, MOST_SHARDS, MOST_CLIENT_BYTES = 7, 5, 200 * MIB


def _scores(x: Any, y: Any, labels: Any) -> list[Any]:
    guesses = x[:, 0] > 0
    return [
        metrics.r2_score(y, x[:, 0]),
        metrics.mean_squared_error(y, x[:, 0]),
        metrics.accuracy_score(labels > 0, guesses),
        metrics.f1_score(labels > 0, guesses),
    ]


# Each returns small results, given rows, a number for each, and a class for each.
WORKLOADS = {
    "StandardScaler": lambda x, y, labels: [StandardScaler().fit_transform(x)[:9]],
    "PCA, by SVD": lambda x, y, labels: [PCA(4, svd_solver="full").fit_transform(x)[:9]],
    "PCA, by covariance": lambda x, y, labels: [
        PCA(4, svd_solver="covariance_eigh").fit_transform(x)[:9]
    ],
    "Ridge": lambda x, y, labels: [Ridge(solver="svd").fit(x, y).score(x, y)],
    "LinearDiscriminantAnalysis": lambda x, y, labels: [
        LinearDiscriminantAnalysis().fit(x, labels).predict_proba(x)[:9]
    ],
    "LogisticRegression": lambda x, y, labels: [
        LogisticRegression().fit(x, labels).predict_proba(x)[:9]
    ],
    "metrics": _scores,
    "scipy.stats.zscore": lambda x, y, labels: [scipy.stats.zscore(x)[:9]],
    "scipy.stats.describe": lambda x, y, labels: scipy.stats.describe(x)[2:],
    "scipy.stats.ttest_1samp": lambda x, y, labels: scipy.stats.ttest_1samp(x, 0.0),
    "scipy.stats.pearsonr": lambda x, y, labels: scipy.stats.pearsonr(x[:, 0], y),
}


def run(options: argparse.Namespace) -> None:
    """Print each workload's peaks."""
    limit = str(LIMIT_SHARDS * SHARD_BYTES)
    with (
        unittest.mock.patch.dict(os.environ, SCIPY_ARRAY_API="1", RINGLEADER_MEMORY_LIMIT=limit),
        rl.LocalCluster(WORKERS) as cluster,
        concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        arguments = cluster.spec.as_dict(), cluster.token, cluster.pids
        figures, client = pool.submit(_client, *arguments).result()
    tables.show(
        f"{tables.size(WORKERS * SHARD_BYTES)} on {WORKERS} workers: the highest peak, in shards",
        ["", "tensors", "resident"],
        ([name, *map(tables.figures, row)] for name, row in figures.items()),
    )
    print()
    worst = max(map(max, figures.values()))
    tables.verdict(f"no worker passes {MOST_SHARDS} shards", f"{worst:.2f}", worst <= MOST_SHARDS)
    claim = f"the client stays under {tables.size(MOST_CLIENT_BYTES)}"
    tables.verdict(claim, f"{client / MIB:.0f} MiB", client < MOST_CLIENT_BYTES)


def _client(spec: Any, token: str, pids: list[int]) -> tuple[dict[str, list[float]], int]:
    sklearn.set_config(array_api_dispatch=True)
    idle, figures, found = [_peak(pid) for pid in pids], {}, {}
    for name, workload in WORKLOADS.items():
        with rl.connect(spec, token=token) as ctx:
            data = _data(ctx)
            ctx.wait()
            for pid in pids:
                Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the peak.
            found[name] = [*map(np.asarray, workload(*data))]
            figures[name] = [
                max(ctx.memory_usage(task).peak for task in ctx.tasks) / SHARD_BYTES,
                max(_peak(pid) - own for pid, own in zip(pids, idle, strict=True)) / SHARD_BYTES,
            ]
    client = _peak(os.getpid())
    with rl.connect(spec, token=token) as ctx:
        arrays = [each.numpy() for each in _data(ctx)]
    for name, workload in WORKLOADS.items():
        for ours, expected in zip(found[name], workload(*arrays), strict=True):
            np.testing.assert_allclose(ours, expected, rtol=1e-6, atol=1e-9, err_msg=name)
    return figures, client


def _data(ctx: rl.Context) -> list[rl.Tensor]:
    def normal(*row: int) -> rl.Tensor:
        shape = SHARD_BYTES // (8 * COLUMNS), *row
        parts = [xp.random.normal(shape, seed=next(seeds), device=task) for task in ctx.tasks]
        return rl.ShardedDevice(ctx.tasks).from_shards(parts)

    seeds = itertools.count()
    x = normal(COLUMNS) * np.linspace(1, 2, COLUMNS)
    y = x @ np.linspace(1, -1, COLUMNS) + 3 * normal()
    return [x, y, xp.astype(y > 0, xp.int64)]


def _peak(pid: int) -> int:
    """Return the most bytes that a process has had resident."""
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) << 10
