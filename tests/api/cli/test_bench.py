import json

import numpy as np
import pytest

from ringleader.cli.bench import measure
from tests.harness.dtypes import BFLOAT16
from tests.harness.groups import ranks_of
from tests.harness.processes import RINGLEADER, cli, run_of_ports


def test_alone_it_starts_its_own_ranks_and_prints_json():
    result = cli("bench", "-n", 3, "--min-bytes", "1k", "--max-bytes", "5KiB", "--json")
    assert (result.returncode, result.stderr) == (0, "")
    report = json.loads(result.stdout)
    assert (report["ranks"], report["transport"]) == (3, "shm")
    assert [(row["bytes"], row["wrong"]) for row in report["results"]] == [
        (1024, 0),
        (4096, 0),
        (5120, 0),
    ]
    for row in report["results"]:
        assert row["algorithm_gb_per_s"] == pytest.approx(row["bytes"] / row["latency_us"] / 1000)
        assert row["bus_gb_per_s"] == pytest.approx(row["algorithm_gb_per_s"] * 4 / 3)


def test_its_own_ranks_do_not_share_a_metrics_port():
    with run_of_ports(2) as port:
        result = cli("bench", "--max-bytes", 4, RINGLEADER_METRICS_PORT=str(port))
    assert result.returncode == 0, result.stderr


def test_under_a_launcher_rank_0_reports(tmp_path):
    options = ["--max-bytes", 4, "--transport", "tcp", "--output", tmp_path / "out.json"]
    result = cli("run", "-n", 3, *RINGLEADER, "bench", *options)
    assert result.returncode == 0
    assert result.stdout.startswith("[0] all_reduce of float32 on 3 ranks over tcp\n")
    assert "[1]" not in result.stdout and "busbw" in result.stdout
    assert json.loads((tmp_path / "out.json").read_text())["ranks"] == 3


@pytest.mark.peers
def test_it_draws_a_plot(tmp_path):
    assert cli("bench", "--max-bytes", 16, "--plot", tmp_path / "plot.png").returncode == 0
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("option", ["--max-bytes=lots", "--min-bytes=1G", "--output=/absent/x"])
def test_a_bad_option_is_refused_before_any_work(option):
    result = cli("bench", option)
    assert result.returncode == 2 and option.partition("=")[0] in result.stderr


def test_every_collective_is_checked_and_a_wrong_result_is_counted(monkeypatch):
    monkeypatch.setattr(measure, "_SECONDS_PER_SIZE", 0)
    with ranks_of(3) as ranks:
        for name in measure.BUS_FACTORS:
            rows = ranks.results(lambda g, name=name: measure.measure(g, name, BFLOAT16, 600))
            assert [row.wrong for row in rows] == [0, 0, 0]
        real = ranks.groups[1].all_gather
        ranks.groups[1].all_gather = lambda x: real(x) + (np.arange(150) == 7)
        assert (
            ranks.results(lambda g: measure.measure(g, "all_gather", np.dtype("f4"), 600))[0].wrong
            == 3
        )
