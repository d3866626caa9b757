"""What TLS costs an all-reduce over TCP. Shared memory is not encrypted, and pays nothing."""

import argparse
import os
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import trustme

from benchmarks import rounds, tables
from benchmarks.tables import KIB, MIB
from benchmarks.workloads import Case

SIZES = [4, 8 * KIB, MIB, 16 * MIB, 128 * MIB]


def run(options: argparse.Namespace) -> None:
    """Print times on two ranks, with and without."""
    sizes = options.sizes or SIZES
    cases = [Case("all-reduce", nbytes) for nbytes in sizes]
    times: dict[bool, list[list[float]]] = {False: [], True: []}
    with tempfile.TemporaryDirectory() as folder:
        variables = _issue(Path(folder))
        for secure in [False, True] * options.rounds:
            with mock.patch.dict(os.environ, variables if secure else {}):
                times[secure] += rounds.measure(["tcp"], 2, cases, 1, options.seconds)["tcp"]
    plain, encrypted = (np.median(times[secure], axis=0) for secure in (False, True))
    tables.show(
        "All-reduce on 2 ranks over TCP, in microseconds",
        ["size", "plain", "TLS", "times slower"],
        (
            [tables.size(nbytes), *map(tables.microseconds, (a, b)), tables.figures(b / a)]
            for nbytes, a, b in zip(sizes, plain, encrypted, strict=True)
        ),
    )


def _issue(folder: Path) -> dict[str, str]:
    authority = trustme.CA()
    leaf = authority.issue_cert("127.0.0.1")
    blobs = {"CA": authority.cert_pem, "CERT": leaf.cert_chain_pems[0], "KEY": leaf.private_key_pem}
    for name, blob in blobs.items():
        blob.write_to_path(str(folder / name))
    return {f"RINGLEADER_TLS_{name}": str(folder / name) for name in blobs}
